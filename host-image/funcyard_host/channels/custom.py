"""Custom handlers: a web server of the app's own, which is posted one JSON document per call."""

import base64
import binascii
import contextlib
import re
import socket
import uuid
from pathlib import Path
from time import time
from typing import Any

import msgspec
from aiohttp import hdrs
from multidict import istr

from funcyard_core.config import is_true
from funcyard_core.errors import AppConfigError
from funcyard_core.service import timestamp
from funcyard_core.values import Value
from funcyard_core.wire import worker as wire
from funcyard_core.wire.channel import Receiver
from funcyard_host.channels import command, proxy
from funcyard_host.channels.adapter import (
    HOST_VERSION,
    Adapter,
    Call,
    CallFailed,
    is_binary,
    unless,
)
from funcyard_host.channels.base import AppContext, WorkerChannel
from funcyard_host.logs import INFORMATION
from funcyard_host.slot import Slot

_encode = msgspec.json.encode
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)?")
# Handlers look headers up as Azure's server spells the well-known ones.
_SPELLINGS = {name.lower(): str(name) for name in vars(hdrs).values() if isinstance(name, istr)}


class CustomHandlerConnector:
    needs_app = True

    async def connect(self, slot: Slot, app: AppContext | None, receive: Receiver) -> WorkerChannel:
        assert app is not None
        section = app.host_json.get("customhandler")
        description = section.get("description") if isinstance(section, dict) else None
        if not isinstance(description, dict) or not description.get("defaultexecutablepath"):
            raise AppConfigError(
                "host.json names no custom handler. Set "
                "customHandler.description.defaultExecutablePath to the program to run."
            )
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        environment = app.environment | {
            "FUNCTIONS_CUSTOMHANDLER_PORT": str(port),
            "FUNCTIONS_HTTPWORKER_PORT": str(port),
            "FUNCTIONS_CUSTOMHANDLER_WORKER_ID": str(uuid.uuid4()),
            "FUNCTIONS_APP_ROOT_PATH": str(app.directory),
        }
        line, cwd = _command_line(description, app.directory, environment)
        assert isinstance(section, dict)
        forwards = any(
            is_true(section.get(f"enable{way}httprequest")) for way in ("forwarding", "proxying")
        )
        channel = _Channel(slot, receive, port, forwards)
        try:
            slot.start(line, environment, cwd)
            await channel.ready()
        except BaseException:
            channel.close("did not start")
            raise
        return channel


def _command_line(
    description: dict[str, Any], app_directory: Path, environment: dict[str, str]
) -> tuple[str, Path]:
    def text(key: str) -> str:
        return command.expand(str(description.get(key) or ""), environment).replace("\\", "/")

    program = text("defaultexecutablepath")
    path = app_directory / text("workerdirectory") / program
    if not program.startswith("/") and path.is_file():
        command.make_runnable(path)
        program = str(path)
    elif not program.startswith(("/", "%")) and ("/" in program or program.endswith(".exe")):
        raise AppConfigError(
            f"The custom handler {description['defaultexecutablepath']!r} is not in the app. Build "
            "it for Linux, and name it in host.json's defaultExecutablePath."
        )
    cwd = app_directory / text("workingdirectory")
    if not cwd.is_dir():
        raise AppConfigError("host.json's customHandler workingDirectory is not a folder.")
    worker = text("defaultworkerpath")
    words = [
        command.shell_word(program),
        *command.shell_arguments(description.get("arguments"), environment, "arguments"),
        *([command.shell_word(worker)] if worker else []),
        *command.shell_arguments(
            description.get("workerarguments"), environment, "workerArguments"
        ),
    ]
    return " ".join(words), cwd


class _Channel(Adapter):
    def __init__(self, slot: Slot, receive: Receiver, port: int, forwards: bool) -> None:
        super().__init__(slot, receive)
        self._proxy = proxy.Proxy(port)
        self._forwards = forwards
        self._bindings: dict[str, list[dict[str, Any]]] = {}

    async def ready(self) -> None:
        if not await self._proxy.listens_soon():
            raise AppConfigError(
                f"The custom handler did not listen within {proxy.READY_TIMEOUT_S} s. It must "
                "serve HTTP on 127.0.0.1, at the port in FUNCTIONS_CUSTOMHANDLER_PORT."
            )

    async def release(self) -> None:
        await self._proxy.close()

    async def load(self, load: wire.Load) -> wire.Loaded:
        self._bindings = {function.name: function.bindings for function in load.functions}
        return wire.Loaded(load.functions)

    async def run(self, call: Call) -> None:
        # A handler cannot be asked to stop, so a cancelled call still waits for its answer. The
        # host restarts a handler that is past its timeout.
        bindings = self._bindings[call.function]
        headers = {
            "x-azure-functions-invocationid": call.invocation_id,
            "x-azure-functions-hostversion": HOST_VERSION,
        }
        types = sorted(str(binding.get("type")).lower() for binding in bindings)
        if self._forwards and call.http and types == ["http", "httptrigger"]:
            await self._forward(call, headers)
        else:
            await self._post(call, bindings, headers)

    async def _forward(self, call: Call, headers: dict[str, str]) -> None:
        async with await self._proxy.forward(call, headers) as response:
            status, fields = response.status, proxy.response_headers(response)
            if proxy.is_small(response):
                call.succeed({}, status, fields, await proxy.read(response))
                return
            call.succeed({}, status, fields, more=True)
            await unless(call.cancelled, call.stream(proxy.parts(response)))
            call.end()

    async def _post(
        self, call: Call, bindings: list[dict[str, Any]], headers: dict[str, str]
    ) -> None:
        payload = _encode(_request(call, bindings, await call.whole_body()))
        headers["content-type"] = "application/json; charset=utf-8"
        async with await self._proxy.request(
            "POST", f"/{call.function}", headers, payload
        ) as response:
            body = await proxy.read(response)
        if not 200 <= response.status < 300:
            raise CallFailed(
                f"The custom handler answered {response.status} to POST /{call.function}."
            )
        reply = _parse_reply(body)
        for line in reply.logs or []:
            self.reply(wire.Log(call.id, call.function, INFORMATION, str(line)))
        given = (reply.outputs or {}) | {wire.RETURN: reply.returnvalue}
        outputs = {}
        if reply.returnvalue is not None:
            outputs[wire.RETURN] = _output(reply.returnvalue, {"dataType": "binary"})
        for binding in bindings:
            value = given.get(binding["name"])
            if binding["direction"] != "in" and value is not None:
                outputs[binding["name"]] = _output(value, binding)
        call.succeed(outputs)


class _Reply(msgspec.Struct):
    outputs: dict[str, Any] | None = None
    logs: list[Any] | None = None
    returnvalue: Any = None


def _parse_reply(body: bytes) -> _Reply:
    try:
        fields = msgspec.json.decode(body or b"{}", type=dict[str, Any] | None) or {}
        return msgspec.convert({name.lower(): value for name, value in fields.items()}, _Reply)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise CallFailed(
            'The custom handler must answer with JSON such as {"Outputs": {}, "Logs": [], '
            '"ReturnValue": null}. For plain HTTP, set enableForwardingHttpRequest in host.json.'
        ) from None


def _request(call: Call, bindings: list[dict[str, Any]], body: bytes) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for binding in bindings:
        name = binding["name"]
        if call.http and str(binding["type"]).lower() == "httptrigger":
            data[name] = _http_input(call.http, body)
        elif binding["direction"] != "out":
            data[name] = _input(call.inputs.get(name))
    metadata = {
        name: _as_azure_sends(value)
        for name, value in call.metadata(body).items()
        if value is not None and not name.lower().endswith("trigger")
    }
    if call.http:
        metadata["Headers"] = {_SPELLINGS.get(k, k): v for k, v in call.http.headers.items()}
    metadata["sys"] = {
        "MethodName": call.function,
        "UtcNow": timestamp(time()),
        "RandGuid": uuid.uuid4(),
    }
    if (retry := call.invocation).max_retry_count:
        metadata["RetryContext"] = {
            "RetryCount": retry.retry_count,
            "MaxRetryCount": retry.max_retry_count,
            "Exception": {"Message": retry.retry_error} if retry.retry_error else None,
        }
    return {"Data": data, "Metadata": metadata}


def _http_input(http: wire.InvokeHttp, body: bytes) -> dict[str, Any]:
    request = {
        "Url": http.url,
        "Method": http.method,
        "Query": http.query,
        "Headers": {_SPELLINGS.get(name, name): [value] for name, value in http.headers.items()},
        "Params": http.params,
        "Identities": [],
    }
    if body:
        return request | {"Body": body if is_binary(http) else body.decode(errors="replace")}
    return request


def _input(value: Value | None) -> Any:
    if value is None or value.kind == "bytes":
        return value.data if value else "null"  # bytes become base64
    if value.kind == "json":
        return _as_azure_sends(msgspec.json.decode(value.data))
    return _encode(value.data.decode(errors="replace")).decode()


def _as_azure_sends(value: Any) -> Any:
    """All but objects and times are JSON inside a JSON string, and handlers undo that."""
    if isinstance(value, dict) or (isinstance(value, str) and _TIME.fullmatch(value)):
        return value
    return _encode(value).decode()


def _output(value: Any, binding: dict[str, Any]) -> Value:
    if str(binding.get("type")).lower() == "http" and binding["name"] != wire.RETURN:
        # Here a response needs no body to be one.
        with contextlib.suppress(msgspec.DecodeError):
            value = msgspec.json.decode(value) if isinstance(value, str) else value
        if not isinstance(value, dict):
            raise CallFailed(
                f"The output {binding['name']!r} must be an object of statusCode, headers and body."
            )
        given = {name.lower(): field for name, field in value.items() if field is not None}
        return Value("json", _encode({"body": None} | given))
    if not isinstance(value, str):
        return Value("json", _encode(value))
    if binding.get("dataType") != "binary":
        # JSON has no other way to carry bytes, so Azure takes any valid base64 for them.
        with contextlib.suppress(binascii.Error, ValueError):
            return Value("bytes", base64.b64decode(value, validate=True))
    return Value("string", value.encode())
