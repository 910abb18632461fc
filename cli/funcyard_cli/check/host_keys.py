"""The keys of host.json that have no effect here, and what to do instead."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from funcyard_bindings import registry
from funcyard_bindings.contract import HostKeys

_TELEMETRY = "Logs go to standard output, metrics to Prometheus and traces to OTLP; collect those."
_SCALING = "Scaling follows the FunctionApp's `scale` and the triggers' batch sizes; set those."
_FILES = "Logs go to standard output; read them with `funcyard logs`."
_WATCHING = "`funcyard start` watches code files itself, and a cluster reloads on publish."
_UNSUPPORTED = "Its bindings are not supported, so it can go."
_UNSUPPORTED_SECTIONS = (
    *("dapr", "kusto", "mySql", "openAI", "sendGrid", "signalR", "sql", "twilio", "webPubSub"),
)
_OVERRIDE = "AzureFunctionsJobHost"

_KNOWN: HostKeys = {
    "$schema": True,
    "version": True,
    "extensionBundle": True,
    "functions": True,
    "functionTimeout": True,
    "retry": True,
    "languageWorkers": True,
    "customHandler": {
        "description": True,
        "enableForwardingHttpRequest": True,
        "enableProxyingHttpRequest": True,
        "port": True,
        "http": {"routes": True, "defaultAuthorizationLevel": True},
        "initializationTimeout": True,
        "type": "A custom handler is always a web server, so it can go.",
    },
    "configurationProfile": True,
    "httpWorker": "It is the old name of customHandler. Rename it.",
    "logging": {
        "logLevel": True,
        "applicationInsights": _TELEMETRY,
        "console": _FILES,
        "fileLoggingMode": _FILES,
        "OpenTelemetry": _TELEMETRY,
    },
    "extensions": {
        "http": {
            "routePrefix": True,
            "maxConcurrentRequests": True,
            "maxOutstandingRequests": True,
            "customHeaders": True,
            "dynamicThrottlesEnabled": "Limit load with maxOutstandingRequests.",
            "hsts": True,
        },
        **dict.fromkeys(_UNSUPPORTED_SECTIONS, _UNSUPPORTED),
        **registry.host_keys(),
    },
    "aggregator": _TELEMETRY,
    "telemetryMode": _TELEMETRY,
    "concurrency": _SCALING,
    "healthMonitor": "Workers and hosts that fail are restarted anyway, so it can go.",
    "singleton": "The controller gives each timer's tick to one instance, so it can go.",
    "managedDependency": {"enabled": True},
    "watchDirectories": _WATCHING,
    "watchFiles": _WATCHING,
    "fileWatchingEnabled": _WATCHING,
    "scale": _SCALING,
    "metadataProviderTimeout": "An app always has 10 minutes to load, so it can go.",
    "sendCanceledInvocationsToWorker": "A call that is cancelled before it starts never runs.",
    "sequentialRestart": "In a rollout, a new instance starts before the old one has gone.",
    "isDefaultHostConfig": "It only marks a host.json that Azure wrote, so it can go.",
}


def without_effect(document: dict[str, Any]) -> Iterator[str]:
    return (f"host.json: {text}" for text in _findings(document, _KNOWN, ""))


def overrides_without_effect(settings: Mapping[str, str]) -> Iterator[str]:
    """The same for the app settings that stand for a key of host.json."""
    for name in settings:
        start, *keys = name.replace("__", ":").split(":")
        if keys and start.lower() == _OVERRIDE.lower():
            document: Any = None
            for key in reversed(keys):
                document = {key: document}
            yield from (f"{name}: {text}" for text in _findings(document, _KNOWN, ""))


def _findings(document: dict[str, Any], known: HostKeys, at: str) -> Iterator[str]:
    spellings = {key.lower(): key for key in known}
    for key, value in document.items():
        fate = known.get(spellings.get(key.lower(), ""))
        if isinstance(fate, str):
            yield f"{at}{key} is ignored. {fate}"
        elif isinstance(fate, dict) and isinstance(value, dict):
            yield from _findings(value, fate, f"{at}{key}.")
        elif fate is None:
            yield f"{at}{key} is unknown, and has no effect. {_hint(key, known)}"


def _hint(key: str, known: HostKeys) -> str:
    # Version 1 of the host had the extensions' sections at the top.
    extensions = known.get("extensions")
    if isinstance(extensions, dict) and key.lower() in map(str.lower, extensions):
        return "Move it under `extensions`."
    near = difflib.get_close_matches(key, known, n=1)
    return f"Did you mean {near[0]}?" if near else "Remove it."
