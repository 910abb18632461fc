"""Worker extensions: hooks that libraries register through `azure.functions.ExtensionMeta`."""

import logging
import os
from contextvars import ContextVar
from typing import Any

from funcyard_worker.call import Call
from funcyard_worker.context import Context
from funcyard_worker.function import Function

_context: ContextVar[Context] = ContextVar("funcyard_context")


def enabled() -> bool:
    value = os.environ.get("PYTHON_ENABLE_WORKER_EXTENSIONS", "")
    return value.strip().lower() in ("1", "true", "t", "yes", "y")


def attach(function: Function, library: Any) -> None:
    """Wrap the function in its hooks, so that apps without any pay nothing."""
    registry, code, arguments_for = library.ExtensionMeta, function.code, function.arguments

    def run(hook_name: str, *values: Any) -> None:
        for_app = hook_name.endswith("_app_level")
        hooks = (
            registry.get_application_hooks()
            if for_app
            else registry.get_function_hooks(function.name)
        )
        for hook in getattr(hooks, hook_name, ()):
            logger = logging.getLogger(f"extension.{hook.ext_name}")
            try:
                hook.ext_impl(*([logger] if "invocation" in hook_name else []), *values)
            except Exception:  # as on Azure, a hook cannot fail the call
                logger.exception("The extension %s failed in %s.", hook.ext_name, hook_name)

    def arguments(call: Call) -> dict[str, Any]:
        made = arguments_for(call)
        given = made.get("context")
        _context.set(given if isinstance(given, Context) else Context(call))
        return made

    def before(values: dict[str, Any]) -> None:
        run("pre_invocation_app_level", _context.get(), values)
        run("pre_invocation", _context.get(), values)

    def after(values: dict[str, Any], returned: Any) -> Any:
        run("post_invocation", _context.get(), values, returned)
        run("post_invocation_app_level", _context.get(), values, returned)
        return returned

    def hooked(**values: Any) -> Any:
        before(values)
        return after(values, code(**values))

    async def hooked_async(**values: Any) -> Any:
        before(values)
        return after(values, await code(**values))

    function.arguments = arguments  # type: ignore[method-assign]
    function.code = hooked_async if function.is_async else hooked
    run("post_function_load", function.name, function.directory)
    run("post_function_load_app_level", function.name, function.directory)
