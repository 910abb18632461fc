"""A secret is planted in each place that a message may quote, and looked for in each way out."""

import base64
import json
import random

import pytest

from tests.support.local import funcyard, user_environment, write_files

_random = random.Random(7)
PLANTED = {}  # by place


def plant(place, form="{}"):
    PLANTED[place] = base64.b64encode(_random.randbytes(30), b"9z").decode()
    return form.format(PLANTED[place])


FORMS = (
    "{}",
    "AccountName=shop;AccountKey={};QueueEndpoint=http://127.0.0.1:1/shop",
    "amqp://shop:{}@127.0.0.1:1/",
    "http://127.0.0.1:1/shop?sv=1&sig={}%2Bx%3D",
)
HTTP = {"type": "httpTrigger", "name": "req", "direction": "in", "authLevel": "anonymous"}
BINDINGS = (
    {"type": "queueTrigger", "queueName": "jobs", "connection": "Storage"},
    {"type": "blobTrigger", "path": "in/{name}", "connection": "Storage"},
    {"type": "rabbitMQTrigger", "queueName": "", "connectionStringSetting": "Unset"},
    {"type": "redisListTrigger", "key": "", "connection": "Unset"},
    {"type": "timerTrigger", "schedule": ""},
    {"type": "httpTrigger", "route": "", "authLevel": "anonymous"},
)
SETTINGS = {
    "Storage": plant("a connection", FORMS[1]),
    "PASSWORD": "made-up-sesame",
    "Vendor": plant("a setting of any name"),
}
PLANTED["a password of words"] = SETTINGS["PASSWORD"]
KEYS = {"host.master": plant("the master key")}
FILES = {}


def add_function(name, binding, code="def main(req): ..."):
    FILES[f"{name}/function.json"] = {"bindings": [{"name": "req", "direction": "in"} | binding]}
    FILES[f"{name}/__init__.py"] = code


for binding in BINDINGS:
    for key in binding:
        for how in ("pasted", "resolved", "between"):
            name = f"{binding['type']}-{key}-{how}"
            text = SETTINGS[name] = plant(name, _random.choice(FORMS))
            if how != "resolved":
                del SETTINGS[name]
            written = {"pasted": text, "resolved": f"%{name}%", "between": f"%{text}%"}[how]
            if key == "path":
                written = f"!{written}"  # so that no listener starts
            add_function(name, binding | {key: written})
add_function("imports", HTTP, "import os\nint(os.environ['PASSWORD'])")
add_function("raises", HTTP, "import os\ndef main(req): int(os.environ['Vendor'])")
add_function("quotes", HTTP, "def main(req): raise ValueError(req.headers['x-functions-key'])")
add_function("prints", HTTP, "import os\ndef main(req): print(os.environ['Shown'])")
add_function("echoed", BINDINGS[0] | {"connection": "%Storage%"})
SETTINGS["Shown"] = "Zx81kQp02LmVb7Rt"
FILES["host.json"] = {"version": "2.0", plant("a key of host.json", FORMS[2]): 1}


def shown_in(text):
    text = text.lower()
    return [
        place
        for place, secret in PLANTED.items()
        if any(secret[at : at + 12].lower() in text for at in range(len(secret) - 11))
    ]


@pytest.fixture(scope="module")
def run(start_app):
    return start_app(FILES, settings=SETTINGS, keys=KEYS)


def test_a_run_shows_none_in_its_logs_answers_status_or_admin_api(run):
    master = {"x-functions-key": KEYS["host.master"]}
    answers = [run.get(f"/api/{name}", headers=master) for name in ("imports", "raises", "quotes")]
    assert [answer.status for answer in answers] == [500] * 3
    run.wait_for_log(r"ValueError: \[hidden: host.master\]")
    run.wait_for_log(r"invalid literal .* '\[hidden: Vendor\]'")
    run.wait_for_log(reason="FunctionsBroken")
    for name in ("", "/imports/status", "/echoed"):
        answers.append(run.get(f"/admin/functions{name}", headers=master))
    assert shown_in("".join(answer.text for answer in answers)) == []
    assert shown_in(json.dumps(run.snapshot())) == []
    assert shown_in(json.dumps(run.logs)) == []


def test_what_a_function_prints_is_its_own_business(run):
    run.get("/api/prints")
    run.wait_for_log(SETTINGS["Shown"], function="prints")


def test_check_shows_none_and_says_what_to_do(tmp_path):
    settings = {"local.settings.json": {"Values": SETTINGS}}
    apps = {
        "bindings": FILES,
        "import": {"function_app.py": "import os\nint(os.environ['PASSWORD'])"},
    }
    folders = [write_files(tmp_path / name, files | settings) for name, files in apps.items()]
    done = funcyard("check", *folders, env=user_environment(tmp_path))
    assert shown_in(done.stdout + done.stderr) == []
    assert "echoed: `connection` takes a setting's name" in done.stdout
    assert "base 10: '[hidden: PASSWORD]' (function_app.py, line 2)" in done.stdout


def test_an_app_that_cannot_load_shows_none_in_its_conditions(start_app):
    files = {"function_app.py": "import os\nint(os.environ['PASSWORD'])"}
    with start_app(files, settings=SETTINGS, ready=False) as run:
        assert "[hidden: PASSWORD]" in run.wait_for_condition("Ready", "False")["message"]
        run.wait_for_log(reason="ImportError")
        assert shown_in(json.dumps([run.snapshot(), run.logs])) == []
