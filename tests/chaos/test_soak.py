"""The soak under `funcyard start`. That of a cluster is in tests/cluster/test_chaos_soak.py."""

import contextlib
import http.client
import urllib.request

import psutil
import pytest

from tests.support.ledger import APP, Ledger, Witness, long_only
from tests.support.ledger_soak import SOAK_S, measure, soak
from tests.support.local import LocalRun, resource, write_files, write_manifest


def metrics_of(pid):
    listeners = [each for each in psutil.Process(pid).net_connections() if each.status == "LISTEN"]
    for listener in listeners:
        with (
            contextlib.suppress(OSError, http.client.HTTPException),
            urllib.request.urlopen(f"http://127.0.0.1:{listener.laddr.port}/metrics") as response,
        ):
            return response.read().decode()
    raise AssertionError(f"Process {pid} serves no metrics")


@long_only
@pytest.mark.timeout(SOAK_S + 300)
def test_a_local_run_stays_flat(tmp_path, storage):
    write_files(tmp_path / "code", APP | {"host.json": {"version": "2.0"}})
    with Witness("127.0.0.1", storage) as steady, Witness("127.0.0.1", storage) as passing:

        def app(name, witness, **scale):
            spec = {"runtime": {"stack": "python"}, "package": {"path": "code"}}
            spec |= {"settings": witness.settings, "scale": {"maximumInstances": 1} | scale}
            return resource("FunctionApp", name, spec=spec)

        lasting = app("steady", steady, alwaysReadyInstances=1)
        # Never one app alone, which would answer under the next one's name.
        manifest = write_manifest(tmp_path / "apps.yaml", lasting, app("first", passing))
        with LocalRun(tmp_path, manifest) as run:
            run.wait_ready()
            pids = {"FrontEnd": run.frontend_pid(), "host": run.pids("host", "steady")[0]}
            [worker] = run.pids("worker-0", "steady")

            def churn(number):
                write_manifest(manifest, lasting, app(f"passing-{number}", passing))
                host = f"passing-{number}.default.localhost"
                run.wait(lambda: run.get("/api/run/a-0", host=host).status == 200, host, 120, 0.5)

            def sample():
                figures = {name: measure(pid, metrics_of(pid)) for name, pid in pids.items()}
                return figures | {"worker": measure(worker), "controller": measure(run.process.pid)}

            frontends = [("127.0.0.1", run.port)]
            with Ledger(steady, "steady.default.localhost", frontends, clients=2) as ledger:
                soak(churn, sample)
            ledger.check()
