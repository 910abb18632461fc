"""The JSON-RPC messages that clients send, and the errors that they are answered with."""

from typing import Any, Literal

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType, field

from funcyard_core.config import MAX_DEPTH

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
# MCP's own, from version 2026-07-28.
HEADER_MISMATCH = -32020
UNSUPPORTED_VERSION = -32022

Id = int | str

TOO_DEEP = f"the JSON nests deeper than {MAX_DEPTH} levels"
_MAX_QUOTED_CHARS = 200


class RpcError(Exception):
    """An error for the client to read, so its text holds nothing of the function's."""

    def __init__(self, code: int, message: str, *, status: int = 200, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status  # of the HTTP response
        self.data = data

    def answer(self, id: Id | None) -> dict[str, Any]:
        error = {"code": self.code, "message": str(self)}
        data = {} if self.data is None else {"data": self.data}
        return {"jsonrpc": "2.0", "id": id, "error": error | data}


class Meta(Struct):
    """What a request says of its client, in the protocol versions that have no handshake."""

    version: str | None = field(default=None, name="io.modelcontextprotocol/protocolVersion")
    client: dict[str, Any] | None = field(default=None, name="io.modelcontextprotocol/clientInfo")
    capabilities: dict[str, Raw] | None = field(
        default=None, name="io.modelcontextprotocol/clientCapabilities"
    )


class Params(Struct, rename="camel"):
    """The parameters of all the methods that are served."""

    name: str | None = None
    uri: str | None = None
    arguments: dict[str, Raw] | None = None  # raw, so that a number keeps all its digits
    protocol_version: str | None = None
    meta: Meta | None = field(default=None, name="_meta")


class Message(Struct):
    """A request, a notification (which has no id) or a response (which has no method)."""

    jsonrpc: Literal["2.0"]
    id: Id | UnsetType = UNSET
    method: str | None = None
    params: Raw = Raw(b"null")
    result: Raw = Raw()
    error: Raw = Raw()


class _OnlyId(Struct):
    id: Id | None = None


_message = msgspec.json.Decoder(Message)
_params = msgspec.json.Decoder(Params | None)
_batch = msgspec.json.Decoder(list[Raw])
NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def read_message(text: bytes | Raw) -> Message:
    try:
        message = _message.decode(text)
    except msgspec.ValidationError as error:
        raise invalid_request(f"This is not a JSON-RPC 2.0 message: {_clipped(error)}.") from None
    except NOT_JSON:
        raise _parse_error() from None
    if message.method is None and not (message.result or message.error):
        raise invalid_request("The message has no method.")
    return message


def read_batch(text: bytes) -> list[Raw]:
    try:
        return _batch.decode(text)
    except NOT_JSON:
        raise _parse_error() from None


def read_params(message: Message) -> Params:
    try:
        params = _params.decode(message.params) or Params()
    except NOT_JSON as error:
        raise _unreadable_params(error) from None
    if params.meta and nests_too_deep(params.meta.client):
        raise _unreadable_params(TOO_DEEP)
    return params


def read_arguments(params: Params) -> dict[str, Any]:
    try:
        given = params.arguments or {}
        arguments = {name: msgspec.json.decode(text) for name, text in given.items()}
    except NOT_JSON as error:
        raise _unreadable_params(error) from None
    if nests_too_deep(arguments):
        raise _unreadable_params(TOO_DEEP)
    return arguments


def nests_too_deep(document: Any) -> bool:
    """JSON just within the parser's reach may be beyond that of the next code to encode it."""
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        containers = [each for each in level if type(each) in (dict, list)]
        if not containers:
            return False
        level = [x for each in containers for x in (each.values() if type(each) is dict else each)]
    return True


def id_of_invalid(text: bytes | Raw) -> Id | None:
    """The id of a message that `read_message` refused, so that its sender stops waiting."""
    try:
        return msgspec.json.decode(text, type=_OnlyId).id
    except NOT_JSON:
        return None


def invalid_request(why: str, status: int = 400) -> RpcError:
    return RpcError(INVALID_REQUEST, why, status=status)


def _unreadable_params(cause: object) -> RpcError:
    return RpcError(INVALID_PARAMS, f"The params cannot be read: {_clipped(cause)}.")


def quoted(text: str) -> str:
    """A client's text, short enough for an error."""
    return repr(_clipped(text))


def _clipped(text: object) -> str:
    return str(text)[:_MAX_QUOTED_CHARS]


def _parse_error() -> RpcError:
    return RpcError(PARSE_ERROR, "The body is not valid JSON in UTF-8.", status=400)
