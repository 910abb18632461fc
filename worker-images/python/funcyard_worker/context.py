"""What a function's `context` and `Out` parameters hold."""

import functools
import os
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any

from funcyard_worker.call import Call, origin


class Out:
    """An output parameter, like `azure.functions.Out`."""

    _value: Any = None

    def set(self, val: Any) -> None:
        self._value = val

    def get(self) -> Any:
        return self._value


@dataclass(frozen=True)
class TraceContext:
    trace_parent: str
    trace_state: str
    attributes: dict[str, str] = field(default_factory=dict)

    # Azure's older spellings.
    Traceparent = property(lambda self: self.trace_parent)
    Tracestate = property(lambda self: self.trace_state)
    Attributes = property(lambda self: self.attributes)


@dataclass(frozen=True)
class RpcException:
    message: str
    source: str = ""
    stack_trace: str = ""


@dataclass(frozen=True)
class RetryContext:
    retry_count: int
    max_retry_count: int
    rpc_exception: RpcException

    exception = property(lambda self: self.rpc_exception)


class _ThreadLocalStorage(threading.local):
    """`context.thread_local_storage`. A thread sets its `invocation_id` to log under a call."""

    @property
    def invocation_id(self) -> str | None:
        call_id = origin.get()[0]
        return _invocation_id(call_id) if call_id else None

    @invocation_id.setter
    def invocation_id(self, value: str | None) -> None:
        context = _contexts.get(value or "")
        origin.set((context._id, context.function_name) if context else (0, ""))


_storage = _ThreadLocalStorage()
_contexts: "weakref.WeakValueDictionary[str, Context]" = weakref.WeakValueDictionary()
invocation_prefix = ""


def _invocation_id(call_id: int) -> str:
    return f"{invocation_prefix}{call_id:012x}"


class Context:
    """A function's `context` parameter, like `azure.functions.Context`."""

    def __init__(self, call: Call) -> None:
        self.function_name = call.function.name
        self.function_directory = call.function.directory
        self._id = call.id
        self._invocation = call.invocation or {}
        self._headers = call.request[5] if call.request else {}

    @property
    def invocation_id(self) -> str:
        return _invocation_id(self._id)

    @property
    def thread_local_storage(self) -> threading.local:
        _contexts[self.invocation_id] = self
        return _storage

    @functools.cached_property
    def trace_context(self) -> TraceContext:
        source = self._invocation if self._invocation.get("traceparent") else self._headers
        # A new trace is marked as sampled, or the app's own exporter would record none of it.
        parent = source.get("traceparent") or f"00-{os.urandom(16).hex()}-{os.urandom(8).hex()}-01"
        return TraceContext(parent, source.get("tracestate", ""))

    @property
    def retry_context(self) -> RetryContext:
        get = self._invocation.get
        error = RpcException(get("retryError", ""))
        return RetryContext(get("retryCount", 0), get("maxRetryCount", 0), error)
