"""The `redisPubSubTrigger` binding. Redis keeps no message, so none is tried twice."""

import asyncio
import sys
from collections import deque
from collections.abc import Callable

import msgspec

from funcyard_bindings.contract import Binding, BindingContext, Event, Invoker, Reading, Trigger
from funcyard_bindings.delivery.running import Running
from funcyard_bindings.options import required
from funcyard_bindings.payloads import is_binary, payload, text_of
from funcyard_bindings.redis.client import open_client
from funcyard_bindings.redis.text import original_bytes
from funcyard_core.config import is_true

# How much may wait here to be run. More is left with Redis, which has a limit of its own.
_WAITING_BYTES = 64 << 20
_OVERHEAD_BYTES = 200  # of each message that waits


class _Inbox:
    """The messages that wait to run, in order. Redis drops a subscriber that leaves them unread."""

    def __init__(self, running: Running, event: Callable[[bytes, bytes], Event]) -> None:
        self._running, self._event = running, event
        self._waiting: deque[tuple[bytes, bytes]] = deque()
        self._bytes = 0
        self._shrank = asyncio.Event()

    async def put(self, channel: bytes, message: bytes) -> None:
        if not self._waiting:
            self._running.start(self._run())
        self._waiting.append((channel, message))
        self._bytes += len(message) + _OVERHEAD_BYTES
        while self._bytes > _WAITING_BYTES:
            self._running.warn("Messages come faster than they run, and Redis may drop some.")
            self._shrank.clear()
            await self._shrank.wait()

    async def _run(self) -> None:
        while self._waiting:
            await self._running.invoker.run(self._event(*self._waiting[0]))
            self._bytes -= len(self._waiting.popleft()[1]) + _OVERHEAD_BYTES
            self._shrank.set()


class PubSubMonitor:
    """Keeps exactly one instance awake: a channel has no backlog, and each instance gets it all."""

    async def read(self) -> Reading:
        return Reading(1, target=sys.maxsize, max_instances=1)

    async def aclose(self) -> None:
        pass


class PubSubTrigger(Trigger):
    def __init__(self, binding: Binding, context: BindingContext) -> None:
        self._client = open_client(binding, context)
        self._channel = required(binding, "channel")
        self._command = "PSUBSCRIBE" if is_true(binding.get("pattern")) else "SUBSCRIBE"
        self._binary = is_binary(binding)

    async def listen(self, invoker: Invoker) -> None:
        running = Running(invoker)
        inbox = _Inbox(running, self._event)
        await running.repeat(lambda: self._subscribe(running, inbox))

    async def _subscribe(self, running: Running, inbox: _Inbox) -> None:
        invoker, leaving = running.invoker, False
        async with self._client.connection(timeout_s=None) as connection:
            await connection.send_command(self._command, self._channel)
            while True:
                if invoker.stopping.is_set() and not leaving:
                    # Redis will not send again what it has sent so far, so that is still run.
                    leaving = True
                    await connection.send_command(self._command.replace("SUB", "UNSUB"))
                reply = await connection.read_response(timeout=2 if leaving else 0.25)
                if reply and reply[0] in (b"message", b"pmessage"):
                    await inbox.put(*reply[-2:])
                elif leaving and (reply is None or reply[0].endswith(b"unsubscribe")):
                    await connection.disconnect(nowait=True)
                    return
                elif reply:
                    running.report("")

    def _event(self, channel: bytes, message: bytes) -> Event:
        fields = {
            "SubscriptionChannel": self._channel,
            "Channel": channel.decode(errors="replace"),
            "Message": message.decode(errors="replace"),
        }
        lost = original_bytes(self._channel, message) if text_of(message) is None else {}
        return Event(payload(msgspec.json.encode(fields), self._binary), fields | lost)
