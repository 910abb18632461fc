"""Which module serves which binding type. A module is imported only when an app uses it."""

import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any, cast

from funcyard_core.config import Settings, could_name_a_setting, lower_keys
from funcyard_core.errors import AppConfigError
from funcyard_core.sources.base import Binding, Input, Output, SourceContext, Trigger
from funcyard_core.sources.options import connection_names, connection_string

# (type in lower case, direction): (module, class)
_SOURCES = {
    ("queuetrigger", "in"): ("storage.queues", "QueueTrigger"),
    ("queue", "out"): ("storage.queues", "QueueOutput"),
    ("blobtrigger", "in"): ("storage.blob_trigger", "BlobTrigger"),
    ("blob", "in"): ("storage.blobs", "BlobInput"),
    ("blob", "out"): ("storage.blobs", "BlobOutput"),
    ("table", "in"): ("storage.tables", "TableInput"),
    ("table", "out"): ("storage.tables", "TableOutput"),
    ("rabbitmqtrigger", "in"): ("rabbitmq", "RabbitTrigger"),
    ("rabbitmq", "out"): ("rabbitmq", "RabbitOutput"),
    ("redisstreamtrigger", "in"): ("redis.streams", "StreamTrigger"),
    ("redislisttrigger", "in"): ("redis.lists", "ListTrigger"),
    ("redispubsubtrigger", "in"): ("redis.pubsub", "PubSubTrigger"),
    ("redis", "in"): ("redis.commands", "RedisInput"),
    ("redis", "out"): ("redis.commands", "RedisOutput"),
}

_USE_A_QUEUE = "Move its messages to a Storage queue, RabbitMQ or Redis"
_USE_A_STREAM = "Move its events to a Redis stream or RabbitMQ"
_USE_THE_SDK = "Call the service through its SDK from a function with another trigger"
_USE_STEPS = "Chain its steps through queues"
_USE_A_WEBHOOK = "Deliver its events to an HTTP trigger as a webhook"
# How a type starts: (product, remedy)
_UNSUPPORTED = {
    ("servicebus",): ("Service Bus", _USE_A_QUEUE),
    ("eventhub",): ("Event Hubs", _USE_A_STREAM),
    ("kafka",): ("Kafka", _USE_A_STREAM),
    ("cosmosdb", "documentdb"): ("Cosmos DB", _USE_THE_SDK),
    ("orchestration", "activity", "entity", "durable"): ("Durable Functions", _USE_STEPS),
    ("eventgrid",): ("Event Grid", _USE_A_WEBHOOK),
    ("signalr",): ("SignalR Service", _USE_THE_SDK),
    ("webpubsub",): ("Web PubSub", _USE_THE_SDK),
    ("sql",): ("Azure SQL", _USE_THE_SDK),
    ("mysql",): ("Azure Database for MySQL", _USE_THE_SDK),
    ("kusto",): ("Azure Data Explorer", _USE_THE_SDK),
    ("sendgrid",): ("SendGrid", _USE_THE_SDK),
    ("twilio",): ("Twilio", _USE_THE_SDK),
    ("dapr",): ("Dapr", _USE_THE_SDK),
    ("mcp",): ("Model Context Protocol", "Serve its tools from an HTTP trigger"),
    ("assistant", "textcompletion", "embeddings", "semanticsearch"): ("Azure OpenAI", _USE_THE_SDK),
}


def supports(type: str, direction: str) -> bool:
    return (type.lower(), direction.lower()) in _SOURCES


def unsupported(type: str) -> str:
    """Why a binding that `supports` refused cannot run, and what to do about it."""
    for starts, (product, remedy) in _UNSUPPORTED.items():
        if type.lower().startswith(starts):
            return (
                f"{product} bindings ({type}) are not supported. "
                f"{remedy}, or leave this function on Azure."
            )
    if directions := [direction for known, direction in _SOURCES if known == type.lower()]:
        return f"A {type} binding's direction must be {' or '.join(map(repr, directions))}."
    return (
        f"The binding type {type!r} is not supported. Check its spelling: there are bindings for "
        "HTTP, timers, Storage queues, blobs and tables, RabbitMQ and Redis."
    )


def preload(types: Iterable[str]) -> None:
    """Import what these binding types need. Call it in a thread, to spare the event loop."""
    wanted = {type.lower() for type in types}
    for (type, _), (module, _) in _SOURCES.items():
        if type in wanted:
            _import(module)


def open_trigger(function: str, binding: Binding, context: SourceContext) -> Trigger:
    return cast(Trigger, _find(binding, "in")(function, _resolve(binding, context), context))


def open_input(binding: Binding, context: SourceContext) -> Input:
    return cast(Input, _find(binding, "in")(_resolve(binding, context), context))


def open_output(binding: Binding, context: SourceContext) -> Output:
    return cast(Output, _find(binding, "out")(_resolve(binding, context), context))


async def close_shared(context: SourceContext) -> None:
    while context.shared:
        _, client = context.shared.popitem()
        if hasattr(client, "aclose"):
            await client.aclose()


def _import(module: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{module}")


def _find(binding: Binding, direction: str) -> Any:
    type = str(binding.get("type", ""))
    if not supports(type, direction):
        raise AppConfigError(unsupported(type))
    module, name = _SOURCES[type.lower(), direction]
    return getattr(_import(module), name)


def _resolve(binding: Binding, context: SourceContext) -> Binding:
    written = lower_keys(dict(binding))
    for name in ("connection", "connectionStringSetting"):
        _check_connection(name, str(written.get(name.lower()) or "").strip(), context.settings)
    # The programming models write null for what the user left out.
    return {
        key: context.settings.resolve(value) if isinstance(value, str) else value
        for key, value in written.items()
        if value is not None
    }


def _check_connection(name: str, given: str, settings: Settings) -> None:
    """Refuse a connection string, pasted or read from a `%setting%`, where a name belongs."""
    if could_name_a_setting(given.replace("%", "")):
        given = settings.resolve(given)
    is_set = any(connection_string(settings, each) for each in connection_names(given))
    if given and not is_set and not could_name_a_setting(given):
        raise AppConfigError(
            f"`{name}` takes a setting's name, not its value. Put the connection string in an app "
            "setting, and write that setting's name there, with no % signs."
        )
