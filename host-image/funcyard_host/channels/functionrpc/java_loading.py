"""Loading on Microsoft's Java worker, which never answers a request that throws an Error.

NoClassDefFoundError and UnsupportedClassVersionError are such. To tell that silence from an app
that is slow to start, the host asks for a class that does not exist. The worker refuses it only
after the app's middleware has started, and what is then left of a load takes moments.
"""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from funcyard_core.errors import CannotRun
from funcyard_core.java import version_needed
from funcyard_host.channels.functionrpc.functions import RpcFunction
from funcyard_host.channels.functionrpc.loading import Loader
from funcyard_host.channels.functionrpc.messages import rpc

SLOW_S = 2
SILENCE_S = 10
_PROBE = "absent"
_UNANSWERED = (
    "The Java worker did not load {}, and gave no reason. It does so when a class that is named in "
    "that class's methods or supertypes is missing, or is for a later Java. Check that the app's "
    "`lib` folder has every dependency, and that none has the scope `provided`."
)


class JavaLoader(Loader):
    async def await_loads(
        self, found: list[RpcFunction], answers: Mapping[str, asyncio.Future[Any]]
    ) -> None:
        await _wait_for_all(answers, SLOW_S)
        if jars := {each.metadata.script_file for each in found if not answers[each.id].done()}:
            await asyncio.to_thread(_require_java, jars, self.runtime_version)
            ends = (self._probe(min(jars)), asyncio.gather(*answers.values()))
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            await _wait_for_all(answers, SILENCE_S)
        for function in found:
            if not (answer := answers[function.id]).done():
                said = _UNANSWERED.format(function.metadata.entry_point)
                answer.set_result(rpc.FunctionLoadResponse(result={"result": said}))
        await super().await_loads(found, answers)

    def _probe(self, jar: str) -> asyncio.Future[Any]:
        metadata = {"script_file": jar, "entry_point": "Absent.run"}
        self._stream.send(function_load_request={"function_id": _PROBE, "metadata": metadata})
        return self._expect("function_load_response", _PROBE)


async def _wait_for_all(answers: Mapping[str, asyncio.Future[Any]], timeout_s: float) -> None:
    if answers:
        await asyncio.wait(answers.values(), timeout=timeout_s)


def _require_java(jars: set[str], running: str) -> None:
    """`running` is the worker's word for its Java, such as 17.0.15 or 1.8.0_392."""
    needed = max(version_needed(Path(jar)) for jar in jars)
    major = running.removeprefix("1.").partition(".")[0]
    if major.isdecimal() and int(major) < needed:
        raise CannotRun(
            f"The app is built for Java {needed}, and cannot run on {major}. On a cluster, set "
            f"runtime.version to {needed} or later. For a local run, set JAVA_HOME to such a Java "
            "and start again."
        )
