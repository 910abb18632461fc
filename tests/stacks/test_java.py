"""Java apps, with no Java: on a worker that echoes, and on one that the test plays."""

import asyncio
import sys
import zipfile
from types import SimpleNamespace

import pytest

from funcyard_core.errors import CannotRun
from funcyard_core.wire.worker import FunctionMetadata
from funcyard_host import last_words
from funcyard_host.channels.functionrpc import functions, java, java_loading, log_lines, results
from funcyard_host.channels.functionrpc.messages import rpc
from funcyard_host.logs import DEBUG, INFORMATION
from tests.stacks.projects import http_function, rpc_worker
from tests.support.local import write_files

CALLED_BY = """\
\tat java.base/jdk.internal.reflect.NativeMethodAccessorImpl.invoke0(Native Method)
\tat java.base/java.lang.reflect.Method.invoke(Method.java:569)
\tat com.microsoft.azure.functions.worker.broker.Broker.invoke(Broker.java:22)
\tat java.base/java.lang.Thread.run(Thread.java:840)
"""
THROWN = "a.Wrong: two\nlines\n\tat a.B.c(B.java:5)\n"
CAUSE = "Caused by: java.io.IOException: inner\n\tat a.B.d(B.java:9)\n\t... 5 more"


def test_the_jvm_gets_options_first_and_its_traces_are_not_logged(start_app, tmp_path):
    jvm = write_files(tmp_path, {"java": '#!/bin/sh\necho "Given $1 $2"\nshift 2\nexec "$@"'})
    (jvm / "java").chmod(0o755)
    settings = rpc_worker(
        tmp_path / "worker",
        "echo_worker.py",
        jvm / "java",
        language="java",
        arguments=["%JAVA_OPTS%", sys.executable],
    ) | {
        "FUNCTIONS_WORKER_RUNTIME": "java",
        "languageWorkers__java__workerDirectory": str(tmp_path / "worker"),
        "JAVA_OPTS": "-Xmx1g",
    }
    with start_app({"print/function.json": http_function()}, settings=settings) as run:
        lines = ["LanguageWorkerConsoleLog[INFO] {A.b}: Received", "The app's own"]
        assert run.post("/api/print", "\n".join(lines)).status == 204
        run.wait_for_log("The app's own")
        assert run.find_logs(r"Given -XX:\+DisplayVMOutputToStderr -Xmx1g")
        assert not run.find_logs("Received")


def test_in_a_pod_the_heaps_share_half_of_its_memory():
    pod = SimpleNamespace(shares_machine=False, address="10.0.0.1", memory_bytes=3000, workers=3)
    wanted = {"-XX:MaxRAM=1000", "-XX:MaxRAMPercentage=50", "-Duser.home=/home"}
    assert wanted < set(java.jvm_options(pod, {}))
    own = java.jvm_options(pod, {"JAVA_TOOL_OPTIONS": "-XX:MaxRAMPercentage=70"})
    assert wanted - set(own) == {"-XX:MaxRAMPercentage=50"}


def test_a_jvm_that_cannot_start_says_why_first():
    warning = "OpenJDK 64-Bit Server VM warning: Options -Xverify:none and -noverify are old.\n"
    assert last_words.cause(f"{warning}Too small maximum heap\n") == "Too small maximum heap"


def test_a_failures_stack_begins_with_the_apps_exception():
    wrapper = f"java.lang.reflect.InvocationTargetException\n{CALLED_BY}"
    stack = f"{wrapper}Caused by: {THROWN}{CALLED_BY}{CAUSE}"
    result = rpc.StatusResult(exception={"message": "IOException: inner", "stack_trace": stack})
    assert results.failure(result) == ("IOException: inner", THROWN + CAUSE)


def test_a_logged_exception_is_given_once_and_without_the_workers_frames():
    stack = "a.Wrong: why\n\tat a.B.c(B.java:5)"
    exception = {"message": "why", "stack_trace": f"{stack}\n{CALLED_BY}"}
    line = log_lines.log(rpc.RpcLog(message="Oh", exception=exception), INFORMATION, 0, "")
    assert line.message == f"Oh\n{stack}"


def test_the_workers_line_for_each_call_is_for_debugging():
    said = ['Function "a" (Id: 1) invoked by Java Worker', "The app's own"]
    lines = [rpc.RpcLog(level=INFORMATION, message=text) for text in said]
    assert list(map(log_lines.level_of, lines)) == [DEBUG, INFORMATION]


class Load:
    """The load of the functions `good` and `silent`, on Java 17."""

    def __init__(self, jar, built_for):
        with zipfile.ZipFile(jar, "w") as archive:
            archive.writestr("A.class", b"\xca\xfe\xba\xbe\0\0\0" + bytes([44 + built_for]))
        declared = [FunctionMetadata(n, [], str(jar), f"A.{n}") for n in ("good", "silent")]
        self.good, self.silent = found = functions.from_files(jar.parent, declared)
        self.sent = asyncio.Queue()
        stream = SimpleNamespace(send=lambda **message: self.sent.put_nowait(message))
        app = SimpleNamespace(directory=jar.parent)
        self.loader = java_loading.JavaLoader(stream, app, None)
        self.loader.runtime_version = "17.0.15"
        answers = {
            each.id: self.loader._expect("function_load_response", each.id) for each in found
        }
        self.ended = asyncio.create_task(self.loader.await_loads(found, answers))

    def answer(self, function_id, status="Success"):
        response = rpc.FunctionLoadResponse(function_id=function_id, result={"status": status})
        self.loader.hear("function_load_response", response)

    async def probe(self):
        return (await self.sent.get())["function_load_request"]["function_id"]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(java_loading, "SLOW_S", 0)
    monkeypatch.setattr(java_loading, "SILENCE_S", 0)
    return lambda built_for=17: Load(tmp_path / "app.jar", built_for)


async def test_a_function_that_the_worker_passes_over_in_silence_fails_alone(load):
    loading = load()
    loading.answer(loading.good.id)
    loading.answer(await loading.probe(), "Failure")
    await loading.ended
    assert loading.good.declared.error == ""
    assert "did not load A.silent, and gave no reason" in loading.silent.declared.error


async def test_an_app_that_is_slow_to_start_is_waited_for(load):
    loading = load()
    await loading.probe()
    assert not (await asyncio.wait([loading.ended], timeout=0.05))[0]
    loading.answer(loading.good.id)
    loading.answer(loading.silent.id)
    await loading.ended
    assert loading.good.declared.error == loading.silent.declared.error == ""


async def test_an_app_for_a_later_java_cannot_run(load):
    with pytest.raises(CannotRun, match="built for Java 21, and cannot run on 17"):
        await load(21).ended
