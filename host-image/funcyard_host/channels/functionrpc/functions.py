"""A function's metadata, between function.json's form and FunctionRpc's."""

import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from funcyard_core.config import lower_keys
from funcyard_core.errors import AppConfigError
from funcyard_core.wire.worker import FunctionMetadata
from funcyard_host.channels.functionrpc.messages import rpc

_DOTNET_METADATA = "functions.metadata"


@dataclass
class RpcFunction:
    """One function's metadata in both forms, with its bindings sorted for each call's use."""

    declared: FunctionMetadata
    metadata: Any  # RpcFunctionMetadata

    def __post_init__(self) -> None:
        self.id = self.metadata.function_id = self.metadata.function_id or str(uuid.uuid4())
        self.bindings: list[dict[str, Any]] = lower_keys(self.declared.bindings)
        for binding in self.bindings:
            for key in ("type", "direction", "datatype"):
                binding[f"lower_{key}"] = str(binding.get(key) or "").lower()
            info = self.metadata.bindings[str(binding.get("name") or "")]
            info.type = str(binding.get("type") or "")
            info.direction = {"out": 1, "inout": 2}.get(binding["lower_direction"], 0)
            info.data_type = {"string": 1, "binary": 2, "stream": 3}.get(
                binding["lower_datatype"], 0
            )
        inputs = [binding for binding in self.bindings if binding["lower_direction"] != "out"]
        self.inputs = sorted(inputs, key=lambda b: not b["lower_type"].endswith("trigger"))
        self.trigger = self.inputs[0] if self.inputs else {}
        self.has_other_outputs = any(
            binding["lower_direction"] in ("out", "inout") and binding["lower_type"] != "http"
            for binding in self.bindings
        )


def from_worker(metadata: Any) -> RpcFunction:
    declared = FunctionMetadata(metadata.name, [], metadata.script_file, metadata.entry_point)
    try:
        declared.bindings = [
            msgspec.json.decode(text, type=dict[str, Any]) for text in metadata.raw_bindings
        ]
    except (msgspec.DecodeError, RecursionError):
        declared.error = "The worker gave a binding that is not a JSON object."
    if metadata.HasField("retry_options"):
        options = metadata.retry_options
        fixed = options.retry_strategy == options.fixed_delay
        declared.retry = {
            "strategy": "fixedDelay" if fixed else "exponentialBackoff",
            "maxRetryCount": options.max_retry_count,
        }
        for name in ("delay", "minimum", "maximum"):
            if options.HasField(f"{name}_interval"):
                declared.retry[f"{name}Interval"] = _time_span(getattr(options, f"{name}_interval"))
    metadata.ClearField("bindings")
    return RpcFunction(declared, metadata)


def from_files(app_directory: Path, folders: list[FunctionMetadata]) -> list[RpcFunction]:
    """From function.json files or, for a .NET app that does not index itself, its one file."""
    functions = []
    for declared in _read_dotnet_metadata(app_directory) or folders:
        metadata = rpc.RpcFunctionMetadata(
            name=declared.name,
            directory=str(app_directory / declared.name),
            script_file=declared.script_file and os.path.normpath(declared.script_file),
            entry_point=declared.entry_point,
        )
        functions.append(RpcFunction(msgspec.structs.replace(declared), metadata))
    return functions


def _read_dotnet_metadata(app_directory: Path) -> list[FunctionMetadata]:
    path = app_directory / _DOTNET_METADATA
    if not path.exists():
        return []
    try:
        text = path.read_text(encoding="utf-8-sig")
        return msgspec.json.decode(text, type=list[FunctionMetadata])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise AppConfigError(
            f"{_DOTNET_METADATA} is damaged ({error}). Build the app again."
        ) from None


def _time_span(duration: Any) -> str:
    minutes, seconds = divmod(duration.seconds, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days}.{hours:02}:{minutes:02}:{seconds:02}.{duration.nanos // 1_000_000:03}"
