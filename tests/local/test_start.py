"""One run of an app folder, as a developer uses it."""

import os
import signal
import socket
import subprocess
import sys
import urllib.request

import pytest

from tests.support.local import funcyard, write_files
from tests.support.local_apps import PROBE


@pytest.fixture(scope="module")
def run(start_paths, tmp_path_factory):
    settings = {"Values": {"GREETING": "hello"}, "Host": {"CORS": "http://ui.example"}}
    files = {"function_app.py": PROBE, "local.settings.json": settings}
    folder = write_files(tmp_path_factory.mktemp("start") / "Orders", files)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / ".venv"], check=True)
    return start_paths(folder)


def edit(run, name, old, new):
    """Returns where in the logs its effects begin."""
    path, since = run.folder / name, len(run.logs)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return since


def test_a_request_sent_at_once_is_held_and_answered(run):
    assert run.get("/api/version").text == "one"


def test_functions_are_listed_with_their_urls(run):
    assert f"http://localhost:{run.port}/api/version" in run.wait_for_log("Functions:")["message"]


def test_the_apps_own_environment_runs_it(run):
    assert run.get("/api/prefix").text == str(run.folder.resolve() / ".venv")


def test_local_settings_apply(run):
    reply = run.get("/api/env/GREETING", headers={"Origin": "http://ui.example"})
    assert reply.text == "hello"
    assert reply.headers["Access-Control-Allow-Origin"] == "http://ui.example"


def test_loopback_needs_no_key(run):
    assert run.get("/api/secret").text == "secret"


@pytest.mark.parametrize("host", ["orders.default.localhost", "anything.example"])
def test_a_lone_app_answers_under_any_name(run, host):
    assert run.get("/api/secret", host=host).status == 200


def test_every_address_of_localhost_answers(run):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for family, *_, (address, *_) in socket.getaddrinfo("localhost", 0, type=socket.SOCK_STREAM):
        host = f"[{address}]" if family == socket.AF_INET6 else address
        assert direct.open(f"http://{host}:{run.port}/api/secret").read() == b"secret"


def test_a_port_in_use_is_a_clear_error(run):
    result = funcyard("start", run.folder, "--port", run.port)
    assert result.returncode == 1
    assert f"Port {run.port} is in use" in result.stderr


def test_a_killed_frontend_comes_back_and_the_port_never_refuses(run):
    os.kill(run.frontend_pid(), signal.SIGKILL)
    run.wait_for_log("The FrontEnd got signal 9")
    assert run.get("/api/secret").status == 200


def test_a_killed_host_comes_back_as_the_same_instance(run):
    instance = run.get("/api/env/WEBSITE_INSTANCE_ID").text
    [host] = run.pids("host")
    os.kill(host, signal.SIGKILL)
    run.wait_for_log("The host got signal 9")
    assert run.get("/api/env/WEBSITE_INSTANCE_ID").text == instance
    assert run.pids("host") != [host]


def test_an_error_is_shown_and_the_next_edit_recovers(run):
    run.wait_ready()
    since = edit(run, "function_app.py", '"one"', "undefined")
    run.wait_for_log(r"(?s)(?=.*NameError)(?=.*function_app\.py)(?=.*\b5\b)", since)
    assert run.get("/api/version").text == "one"
    edit(run, "function_app.py", "undefined", '"two"')
    run.wait(lambda: run.get("/api/version").text == "two", "the edit")
    run.wait_for_log("Reloaded", since)


def test_broken_settings_are_shown_and_mended_ones_apply(run):
    since = edit(run, "local.settings.json", '"hello"', '"bye')
    run.wait_for_log("local.settings.json is not valid JSON", since, level="Error")
    edit(run, "local.settings.json", '"bye', '"bye"')
    run.wait_for_log("valid again", since)
    run.wait(lambda: run.get("/api/env/GREETING").text == "bye", "the new setting")
    run.wait_for_log("Reloaded", since)  # or the next test would count it


def test_code_in_a_new_folder_is_watched_and_data_is_not(run):
    since = len(run.logs)
    write_files(run.folder, {"data/rows.json": [], "__pycache__/x.pyc": b"", ".venv/x.py": ""})
    for count in (1, 2):
        (run.folder / "draft").write_text(f"# {count}")
        (run.folder / "draft").rename(run.folder / "data/helper.py")
        run.wait(lambda: len(run.find_logs("Reloaded", since)) == count, "a reload")  # noqa: B023
    assert len(run.find_logs("has changed", since)) == 2
