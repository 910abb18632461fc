"""status and ps on a cluster, with and without the right to reach the operator."""

import json
import re

from tests.cluster.test_publish import User
from tests.support.cluster import ROOT, App, name_of
from tests.support.local import funcyard


def test_an_observer_sees_processes_and_an_editor_sees_status(namespace, tmp_path):
    namespace.kubectl("apply", "-f", ROOT / "examples/scaling.yaml")
    app = App(namespace, "greeter").wait_ready()
    pod = app.get("/api/hello").text.split()[-1]
    assert pod in map(name_of, app.pods())

    result = funcyard("ps", "greeter", "--cluster", "-n", namespace.name, "-o", "json")
    assert result.returncode == 0, result.stderr
    [instance] = [each for each in json.loads(result.stdout) if each["name"] == pod]
    assert [process["name"] for process in instance["processes"]] == ["host", "worker-0"]
    everywhere = funcyard("status", "--cluster", "-A").stdout
    assert re.search(rf"^{namespace.name}/premium +ElasticPremium +\d/4 ", everywhere, re.M)

    editor = User(namespace, tmp_path)
    assert re.search(
        r"^greeter +premium +(Running|Sleeping) ", editor.run("status", "--cluster"), re.M
    )
    assert "funcyard-observer" in editor.run("ps", "--cluster", code=1)
