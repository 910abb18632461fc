"""What is particular to Microsoft's Java worker: its JVM's options, its own logs, its stacks."""

import re
from collections.abc import Mapping

from funcyard_host.options import Options

# A pattern for `grep -E`: the worker prints this for each call, and for each jar that it loads.
OWN_OUTPUT = r"^LanguageWorkerConsoleLog\[INFO\]"
# How the line ends that the worker adds, as the function's own, to each call that succeeds.
CALL_LOG_END = ") invoked by Java Worker"

_WORKER_FRAME = "\tat com.microsoft.azure.functions.worker."
_REFLECTION_FRAME = re.compile(r"\tat (java\.base/)?(jdk\.internal|java\.lang|sun)\.reflect\.")
_WRAPPER = "java.lang.reflect.InvocationTargetException\n"


def jvm_options(instance: Options, environment: Mapping[str, str]) -> list[str]:
    """Defaults that go first on the command line, so that the app's own options win."""
    # A JVM that cannot start would say why on standard output, of which no last words are kept.
    always = ["-XX:+DisplayVMOutputToStderr"]
    if instance.shares_machine or not instance.address:  # `check` has no address
        return always
    in_a_pod = {
        # The heaps get half of the pod, and leave the rest for the JVMs' own memory and the host.
        # By itself a JVM takes a quarter of its limit or, if it cannot find that, of the node.
        "-XX:MaxRAM": instance.memory_bytes // instance.workers,
        "-XX:MaxRAMPercentage": 50,
        # Java 11 and 17 ignore HOME, and give a user who is not in /etc/passwd the home `?`.
        "-Duser.home": "/home",
    }
    # The command line would win over these two.
    given = " ".join(environment.get(n, "") for n in ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS"))
    return always + [
        f"{name}={value}" for name, value in in_a_pod.items() if f"{name}=" not in given
    ]


def apps_stack(stack: str) -> str:
    """A stack without the 20 frames by which the worker calls a function. Others are unchanged."""
    if _WORKER_FRAME not in stack:
        return stack
    if stack.startswith(_WRAPPER):
        stack = stack.partition("\nCaused by: ")[2] or stack
    kept: list[str] = []
    in_worker = False
    for line in stack.splitlines():
        if line.startswith(_WORKER_FRAME) and not in_worker:
            in_worker = True
            while kept and _REFLECTION_FRAME.match(kept[-1]):
                kept.pop()
        elif not line.startswith(("\tat ", "\t... ")):
            in_worker = False
        if not in_worker:
            kept.append(line)
    return "\n".join(kept)
