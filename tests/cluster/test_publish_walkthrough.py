"""Follows docs/moving-from-azure.md: runs each `$` line, and looks for the output below it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.cluster import ROOT, App, name_of, wait
from tests.support.local import write_files
from tests.support.wheels import write_wheel

CODE = """
import json, logging, os
import azure.functions as func
import pricing

app = func.FunctionApp()

@app.route("orders/{id}", methods=["GET"])
def get_order(req):
    assert os.environ["DB_PASSWORD"] == pricing.PASSWORD
    logging.info("Looking up order %s", req.route_params["id"])
    order = {"id": req.route_params["id"], "currency": os.environ["CURRENCY"]}
    return func.HttpResponse(json.dumps(order), mimetype="application/json")

@app.timer_trigger(arg_name="timer", schedule="0 0 3 1 1 *")
def nightly_report(timer):
    logging.info("The report is written")
"""
SETTINGS = {
    "FUNCTIONS_EXTENSION_VERSION": "~4",
    "FUNCTIONS_WORKER_RUNTIME": "python",
    "WEBSITE_RUN_FROM_PACKAGE": "1",
    "CURRENCY": "EUR",
    "DB_PASSWORD": "@Microsoft.KeyVault(VaultName=shop;SecretName=db)",
}
KEYS = {"masterKey": "master==", "functionKeys": {"default": "host=="}, "systemKeys": {}}
AZ = f"""#!/bin/sh
case "$*" in
  *appsettings*) echo '{json.dumps([{"name": k, "value": v} for k, v in SETTINGS.items()])}' ;;
  *--function-name*) echo '{{"default": "function==", "id": null}}' ;;
  *keys*) echo '{json.dumps(KEYS)}' ;;
esac
"""


def steps(page):
    """Each command, with its continuation lines, and the lines that it should print."""
    for block in re.findall(r"```console\n(.*?)```", page, re.DOTALL):
        for part in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command = re.match(r".*<<END\n(?s:.*)^END|(.*\\\n)*.*", part, re.MULTILINE)[0]
            yield command, part[len(command) :].strip().splitlines()


def test_the_walk_through(namespace, tmp_path):
    write_wheel(tmp_path / "wheels", "pricing", {"pricing.py": "PASSWORD = 'the-real-value'"})
    files = {"function_app.py": CODE, "host.json": {"version": "2.0"}}
    write_files(tmp_path / "orders", files | {"requirements.txt": "pricing"})
    write_files(tmp_path / "bin", {"az": AZ})
    (tmp_path / "bin/az").chmod(0o755)
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(namespace.kubectl("config", "view", "--minify", "--flatten").stdout)
    namespace.cluster.run(
        *("kubectl", "config", "set-context", "--current", "--kubeconfig", kubeconfig),
        f"--namespace={namespace.name}",
    )
    environment = os.environ | {
        "KUBECONFIG": str(kubeconfig),
        "PATH": f"{tmp_path / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(tmp_path / "wheels"),
        "PYTHONPATH": str(tmp_path / "venv"),  # for `check`, which imports the app
    }
    write_files(tmp_path / "venv", {"pricing.py": ""})
    page = (ROOT / "docs/moving-from-azure.md").read_text()
    page = page.replace("orders.default.", f"orders.{namespace.name}.")
    page = page.replace("orders.example.com", f"{namespace.name}.example.com")
    app = App(namespace, "orders")

    def opens(key):
        return app.get("/api/orders/1", headers={"x-functions-key": key}).status == 200

    for command, expected in steps(page):
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=tmp_path / "orders",
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}"
        for line in expected:
            pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
            assert re.search(pattern, " ".join(done.stdout.split())), f"{command}\n{done.stdout}"
        if command == "funcyard invoke orders nightly_report":
            wait(
                lambda: any("is written" in namespace.logs(name_of(p), "host") for p in app.pods())
            )

    app.wait_ready()
    assert all(map(opens, ("master==", "host==", "function=="))) and not opens("other")
