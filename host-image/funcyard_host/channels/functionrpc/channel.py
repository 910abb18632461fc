"""Calls on one of Microsoft's workers."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urlsplit

from funcyard_core.errors import AppConfigError
from funcyard_core.values import Value
from funcyard_core.wire import worker as wire
from funcyard_core.wire.channel import Receiver
from funcyard_host.aspnet.claims import HEADER
from funcyard_host.aspnet.responses import Response
from funcyard_host.channels import large_values
from funcyard_host.channels.adapter import Adapter
from funcyard_host.channels.base import AppContext
from funcyard_host.channels.call import Call, CallFailed
from funcyard_host.channels.functionrpc import log_lines, read_ahead, results
from funcyard_host.channels.functionrpc.functions import RpcFunction
from funcyard_host.channels.functionrpc.java_loading import JavaLoader
from funcyard_host.channels.functionrpc.launch import Launch
from funcyard_host.channels.functionrpc.loading import Loader
from funcyard_host.channels.functionrpc.requests import Recipient, invocation_message
from funcyard_host.channels.functionrpc.stream import Stream
from funcyard_host.channels.proxy import Proxy
from funcyard_host.channels.relay import Relay
from funcyard_host.launcher import Launcher

TERMINATE_GRACE_S = 5
# A log may follow its call's response, and then still needs the function's name.
_REMEMBERED_CALLS = 4096
_CANCEL_AGAIN_S = 0.25


class FunctionRpcChannel(Adapter):
    """The channel to a worker that speaks FunctionRpc."""

    def __init__(
        self, launcher: Launcher, receive: Receiver, app: AppContext, launch: Launch, stack: str
    ) -> None:
        super().__init__(launcher, receive, app)
        self.stream = Stream(self._heard, self.close, app.extensions)
        self._loader = (JavaLoader if stack == "java" else Loader)(self.stream, app, launch)
        self._capabilities = self._loader.capabilities
        self._recipient = Recipient(stack, self._capabilities, self.samples)
        self._functions: dict[str, RpcFunction] = {}
        # The calls that the worker has been sent and has not answered, by their invocation ids.
        self._invoked: dict[str, tuple[Call, Relay | None]] = {}
        self._recent: OrderedDict[str, tuple[int, str]] = OrderedDict()
        self._proxy: Proxy | None = None
        self._log_level = 0
        self.exit_grace_s = 0

    def ask_to_exit(self) -> None:
        for invocation_id in self._invoked:
            self._ask_to_cancel(invocation_id)
        if "HandlesWorkerTerminateMessage" in self._capabilities:
            self.exit_grace_s = TERMINATE_GRACE_S
            self.stream.send(worker_terminate={"grace_period": {"seconds": self.exit_grace_s}})
        else:
            super().ask_to_exit()

    async def release(self) -> None:
        if self._proxy is not None:
            self._proxy.close()
        await self.stream.stop(self.exit_grace_s)

    async def load(self, load: wire.Load) -> wire.Loaded:
        self._log_level = load.log_level
        found = await self._loader.load(load)
        self._functions = {function.declared.name: function for function in found}
        if uri := self._capabilities.get("HttpUri"):
            self._proxy = Proxy(_loopback_port(uri))
            # A worker names its HttpUri before its server has started.
            if not await self._proxy.listens_soon():
                raise AppConfigError(
                    "The worker's HTTP server did not start. Its logs may say why."
                )
        return wire.Loaded([function.declared for function in found])

    def _heard(self, kind: str, content: Any) -> None:
        if kind == "invocation_response":
            result = content.result
            if result.logs:
                self._log_all(result)
            if invoked := self._invoked.pop(content.invocation_id, None):
                self._answered(*invoked, content)
        elif kind == "rpc_log":
            self._log(content)
        elif kind == "function_load_response_collection":
            for response in content.function_load_responses:
                self._heard("function_load_response", response)
        elif hasattr(content, "result"):
            self._log_all(content.result)
            self._loader.hear(kind, content)

    def _log_all(self, result: Any) -> None:
        for line in result.logs:
            self._log(line)

    def _log(self, line: Any) -> None:
        if (level := log_lines.level_of(line)) >= self._log_level:
            self.reply(log_lines.log(line, level, *self._recent.get(line.invocation_id, (0, ""))))

    def begin(self, call: Call) -> None:
        if not call.is_at_hand:
            self.go_on(call, self._begin_when_read(call))
            return
        is_relayed = self._proxy is not None and call.http is not None
        body = read_ahead.fields_at_hand(call) if is_relayed else Value("bytes", call.first_part)
        self._invoke(call, self._message(call, body))

    async def _begin_when_read(self, call: Call) -> None:
        if self._proxy is not None and call.http is not None:
            body, parts = await read_ahead.read_ahead(call)
        else:
            body, parts = await call.whole_body(), None
        async with large_values.turn(call, body) as large:
            if large:
                self._invoke(call, await asyncio.to_thread(self._message, call, body), parts)
                await self.stream.flush()
            else:
                self._invoke(call, self._message(call, body), parts)

    def _message(self, call: Call, body: Value) -> Any:
        return invocation_message(call, self._functions[call.function], body, self._recipient)

    def _invoke(self, call: Call, message: Any, parts: AsyncIterator[bytes] | None = None) -> None:
        """`parts` are the request's body, if some of it has been read already."""
        invocation_id, relay = call.invocation_id, None
        if self._proxy is not None and call.http is not None:
            added = {**call.trace_headers(sample=self.samples), "x-ms-invocation-id": invocation_id}
            if HEADER in call.http.headers:
                added |= read_ahead.fitted_principal(call.http.headers)
            relay = Relay(
                call,
                self._proxy,
                self._proxy.forward(call, added, parts),
                awaits_answer=True,
                has_outputs=self._functions[call.function].has_other_outputs,
                cancellable=self._takes_cancellations,
            )
        self.stream.send_message(message)
        self._invoked[invocation_id] = (call, relay)
        self._recent[invocation_id] = (call.id, call.function)
        if len(self._recent) > _REMEMBERED_CALLS:
            self._recent.popitem(last=False)
        if call.cancelled:
            self._ask_to_cancel(invocation_id, again=True)

    def _answered(self, call: Call, relay: Relay | None, answer: Any) -> None:
        try:
            outputs, response = results.outcome(answer)
            if outputs and large_values.any_large(outputs):
                self.go_on(call, self._succeed_when_spooled(call, relay, outputs, response))
            else:
                _succeed(call, relay, outputs, response)
        except Exception as error:
            if relay is not None and isinstance(error, CallFailed):
                relay.answered(error)
            else:
                call.fail(error)

    async def _succeed_when_spooled(
        self, call: Call, relay: Relay | None, outputs: dict[str, Value], response: Response
    ) -> None:
        await large_values.spool_outputs(call, outputs, self._functions[call.function].bindings)
        _succeed(call, relay, outputs, response)

    @property
    def _takes_cancellations(self) -> bool:
        return "HandlesInvocationCancelMessage" in self._capabilities

    def hung_up(self, call_id: int) -> None:
        """Cancel the call, as Azure's host does, if the worker takes cancellations."""
        if self._takes_cancellations and (call := self.calls.get(call_id)):
            call.hung_up = True
            if not call.cancelled:
                self.cancel(call)

    def cancel(self, call: Call) -> None:
        super().cancel(call)
        self._ask_to_cancel(call.invocation_id, again=True)

    def _ask_to_cancel(self, invocation_id: str, again: bool = False) -> None:
        if self._takes_cancellations and invocation_id in self._invoked:
            self.stream.send(invocation_cancel={"invocation_id": invocation_id})
            if again:  # .NET handles messages in parallel, and drops one that overtakes its call
                loop = asyncio.get_running_loop()
                loop.call_later(_CANCEL_AGAIN_S, self._ask_to_cancel, invocation_id)


def _succeed(
    call: Call, relay: Relay | None, outputs: dict[str, Value], response: Response
) -> None:
    if relay is None:
        call.succeed(outputs, *response)
    else:
        relay.answered(outputs)


def _loopback_port(uri: str) -> int:
    try:
        url = urlsplit(uri)
        if url.scheme == "http" and url.hostname in ("localhost", "127.0.0.1") and url.port:
            return url.port
    except ValueError:
        pass
    raise AppConfigError("The worker's HttpUri must be an http address and port on localhost.")
