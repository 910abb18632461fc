"""How Event Grid delivers to a webhook. The Event Grid trigger and the blob trigger both use it.

The query's `functionName` picks the function. A new subscription first proves that the endpoint
wants its events, by one of two handshakes: a POST with a validation code to echo (the Event Grid
schema), or an OPTIONS request (CloudEvents). Events then come in POSTs, alone or in an array.

The status decides an event's fate. Event Grid sends it again after 404 and 5xx, and gives it up
after 400, 401, 403 and 413. So those are only for requests that can never succeed.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from funcyard_bindings.contract import WebhookRequest, WebhookResponse
from funcyard_bindings.payloads import items, json_value, lenient_json
from funcyard_core.errors import SourceUnavailable
from funcyard_core.values import Value

# Twice the 1 MB that Event Grid allows an event or a batch, since it adds fields of its own.
MAX_DELIVERY_BYTES = 2 << 20
MAX_EVENTS = 5000  # the largest batch that a subscription can ask for
FUNCTION_NAME = "functionName"

_PUBLIC_CLOUD = "eventgrid.azure.net"
_NATIONAL_CLOUDS = (
    "eventgrid.azure.cn",
    "eventgrid.azure.us",
    "eventgrid.azure.eaglex.ic.gov",
    "eventgrid.azure.microsoft.scloud",
)


class GridEvent(NamedTuple):
    """One event, in either schema."""

    text: bytes  # its JSON as it came, so that numbers keep their digits
    fields: dict[str, Any]


class BadDelivery(ValueError):
    """A request that would fail however often it was sent."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


# Takes one delivery's events, and says whether all of them are dealt with. It may raise
# BadDelivery or SourceUnavailable.
Receiver = Callable[[Sequence[GridEvent]], Awaitable[bool]]


def parse_events(body: bytes) -> list[GridEvent]:
    document = lenient_json(body)
    events = document if isinstance(document, list) else [document]
    if len(events) > MAX_EVENTS:
        raise BadDelivery(f"A delivery may have {MAX_EVENTS:,} events. Send smaller batches.", 413)
    if not all(isinstance(event, dict) for event in events):
        raise BadDelivery("It must be an event, which is a JSON object, or an array of events.")
    return list(map(GridEvent, items(Value("json", body)), events))


class EventGridWebhook:
    """A webhook that answers Event Grid's handshakes, and hands events to a function's receiver."""

    anonymous = False

    def __init__(self, receivers: Mapping[str, Receiver]) -> None:
        """`receivers` has each `functionName` that a subscription may give, in any case."""
        self._receivers = {name.lower(): receiver for name, receiver in receivers.items()}

    async def handle(self, request: WebhookRequest) -> WebhookResponse:
        name = next((v for k, v in request.query.items() if k.lower() == FUNCTION_NAME.lower()), "")
        if (receiver := self._receivers.get(name.lower())) is None:
            return _text(404, f"{FUNCTION_NAME} must name an enabled function of this webhook.")
        if request.method == "OPTIONS":
            asking = request.headers.get("webhook-request-origin")
            origin = asking if asking in _NATIONAL_CLOUDS else _PUBLIC_CLOUD
            return WebhookResponse(200, [("WebHook-Allowed-Origin", origin)])
        try:
            return await _answer(request, receiver)
        except BadDelivery as error:
            return _text(error.status, f"The request cannot be taken. {error}")
        except SourceUnavailable as error:
            return _text(503, f"The events could not be stored. {error}")


async def _answer(request: WebhookRequest, receiver: Receiver) -> WebhookResponse:
    match request.headers.get("aeg-event-type", "").lower():
        case "notification":
            events = parse_events(request.body)
            if events and not await receiver(events):
                return _text(500, "The function failed. The app's logs say why.")
            return WebhookResponse(202)
        case "subscriptionvalidation":
            answer = json_value({"validationResponse": _validation_code(request.body)})
            return WebhookResponse(200, [("Content-Type", "application/json")], answer.data)
        case "unsubscribe":
            return WebhookResponse(202)
    raise BadDelivery("Its header aeg-event-type must be Notification or SubscriptionValidation.")


def _validation_code(body: bytes) -> str:
    for event in parse_events(body)[:1]:
        data = event.fields.get("data")
        if isinstance(data, str):  # in a CloudEvent, it is JSON within a string
            data = lenient_json(data.encode())
        if isinstance(data, dict) and isinstance(code := data.get("validationCode"), str):
            return code
    raise BadDelivery("A SubscriptionValidation event needs data.validationCode.")


def _text(status: int, text: str) -> WebhookResponse:
    headers = [("Content-Type", "text/plain; charset=utf-8")]
    return WebhookResponse(status, headers, f"{text}\n".encode())
