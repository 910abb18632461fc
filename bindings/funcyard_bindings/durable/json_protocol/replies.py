"""What an orchestrator or an entity replies."""

from enum import IntEnum
from typing import Generic, TypeVar

import msgspec
from msgspec import Raw

from funcyard_bindings.contract import Outcome
from funcyard_bindings.durable.adapter import BadReply
from funcyard_bindings.durable.json_protocol.values import NULL, encode
from funcyard_bindings.payloads import lenient_json

T = TypeVar("T")
_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class Kind(IntEnum):
    """An action's `actionType`."""

    ACTIVITY = 0
    ACTIVITY_WITH_RETRY = 1
    SUB_ORCHESTRATOR = 2
    SUB_ORCHESTRATOR_WITH_RETRY = 3
    CONTINUE_AS_NEW = 4
    TIMER = 5
    WAIT_FOR_EVENT = 6
    CALL_ENTITY = 7
    HTTP = 8
    SIGNAL_ENTITY = 9
    WHEN_ANY = 11
    WHEN_ALL = 12
    LOCK = 13
    RELEASE = 14


class _Part(msgspec.Struct, rename="camel", gc=False):
    pass


class Retry(_Part):
    first_retry_interval_in_milliseconds: float
    max_number_of_attempts: float | None  # JavaScript writes Infinity as null
    backoff_coefficient: float | None = None
    max_retry_interval_in_milliseconds: float | None = None
    retry_timeout_in_milliseconds: float | None = None


class EntityId(_Part):
    name: str
    key: str


class Action(_Part):
    action_type: Kind
    function_name: str = ""
    input: Raw = NULL
    retry_options: Retry | None = None
    instance_id: str | None = None
    version: str | None = None
    fire_at: str | None = None
    is_canceled: bool = False
    external_event_name: str = ""
    operation: str = ""
    http_request: Raw = NULL
    compound_actions: list[Raw] = []
    lock_set: list[EntityId] = []


class OrchestratorReply(_Part):
    """Its actions stay unread, since most of them were in the reply before."""

    is_done: bool
    actions: list[list[Raw]]
    output: Raw = NULL
    custom_status: Raw = NULL
    error: Raw = NULL
    failure_details: Raw = NULL
    schema_version: Raw = NULL  # of PowerShell's two libraries, only the separate SDK gives one


class OperationResult(_Part):
    is_error: bool
    result: str | None = None


class EntitySignal(_Part):
    target: EntityId
    name: str
    input: str | None = None


class EntityReply(_Part):
    results: list[OperationResult]
    entity_exists: bool = False
    entity_state: str | None = None
    signals: list[EntitySignal] = []


class Reader(Generic[T]):
    def __init__(self, type: type[T]) -> None:
        self._decode = msgspec.json.Decoder(type).decode

    def read(self, data: bytes | Raw, *, capitalized: bool = False) -> T:
        """Raises BadReply. PowerShell's keys are `capitalized`."""
        try:
            try:
                return self._read(data, capitalized)
            except msgspec.ValidationError:
                raise
            except msgspec.DecodeError:  # the libraries write NaN, and half a surrogate pair
                return self._read(encode(lenient_json(bytes(data))), capitalized)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BadReply(
                f"The function's reply is not that of a Durable Functions library: {error}. Make "
                "the function with the library, and check the arguments of its calls."
            ) from None

    def _read(self, data: bytes | Raw, capitalized: bool) -> T:
        if capitalized:
            data = encode({key[:1].lower() + key[1:]: raw for key, raw in _fields(data).items()})
        return self._decode(data)


ACTION, ORCHESTRATOR, ENTITY = Reader(Action), Reader(OrchestratorReply), Reader(EntityReply)


def returned(outcome: Outcome) -> bytes:
    return outcome.returned.data if outcome.returned is not None else b"null"
