"""What `funcyard start` shows as text. Other tests read its JSON, which leaves nothing out."""

import signal
import socket
import subprocess

import pytest

from tests.support.local import FUNCYARD, user_environment, wait_until, write_files

LISTENER = """
import azure.functions as func

app = func.FunctionApp()


@app.queue_trigger("message", queue_name="orders", connection="Orders")
def orders(message):
    pass
"""
FAULTS = {  # the app's code, and a word of its error
    "an app that cannot load": ("import no_such_module", "no_such_module"),
    "a source that cannot be reached": (LISTENER, "connection refused"),
}


@pytest.mark.parametrize("code, error", FAULTS.values(), ids=list(FAULTS))
def test_a_fault_is_shown_as_the_apps_event_and_not_again_as_an_instances_log(
    tmp_path, code, error
):
    output = tmp_path / "output"

    def origins():
        """The third column of each line that has the error: an app's key or an instance's name."""
        entries = output.read_text().replace("\n    ", " ").splitlines()
        return {entry.split()[2] for entry in entries if error in entry}

    with socket.socket() as closed, output.open("w") as file:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}/shop"
        values = {"Orders": f"AccountName=shop;AccountKey=a2V5a2V5;QueueEndpoint={endpoint}"}
        files = {"function_app.py": code, "local.settings.json": {"Values": values}}
        folder = write_files(tmp_path / "app", files | {"host.json": {"version": "2.0"}})
        command = [*FUNCYARD, "start", str(folder), "--port", "0"]
        with subprocess.Popen(command, env=user_environment(tmp_path), stdout=file) as run:
            try:
                wait_until(lambda: "default/app" in origins(), "the event")
            finally:
                run.send_signal(signal.SIGINT)
    assert origins() == {"default/app"}
