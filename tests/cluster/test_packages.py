"""Each way to give an app its code."""

import functools
import hashlib
import http.server
import threading
import zipfile

import pytest

from tests.support.cluster import PROBE

# Built from tests/cluster/apps/probe by the scripts in .ci.
PROBE_IMAGE = "localhost/funcyard/probe-app:0.1.0"


@pytest.fixture
def serve(cluster, tmp_path):
    """`serve(name, files)` gives the `package` of a zip on this machine."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    server = http.server.ThreadingHTTPServer((cluster.own_address, 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def add(name, files):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for path, text in files.items():
                archive.writestr(path, text)
        return {
            "url": f"http://{cluster.own_address}:{server.server_port}/{name}",
            "sha256": hashlib.sha256((tmp_path / name).read_bytes()).hexdigest(),
        }

    with server:
        yield add
        server.shutdown()


def test_a_zip_runs_and_a_wrong_checksum_is_reported(namespace, serve):
    package = serve("app.zip", {"host.json": "{}", "function_app.py": PROBE})
    good = namespace.app("good", package=package)
    bad = namespace.app("bad", package=package | {"sha256": "a" * 64})
    assert good.wait_ready().get("/api/work").status == 200
    bad.wait_for_fault("checksum|sha256")


def test_an_image_that_holds_nothing_but_the_app_runs(namespace):
    app = namespace.app(package={"image": PROBE_IMAGE})
    assert app.wait_ready().get("/api/work").status == 200


def test_an_image_without_the_app_is_reported(namespace, cluster):
    image = cluster.component("frontend")[0]["spec"]["containers"][0]["image"]
    namespace.app(package={"image": image}).wait_for_fault("must hold the app at /home/site")


def test_requirements_are_installed_or_reported(namespace, serve, tmp_path):
    wheel = {
        "greeting.py": "TEXT = 'installed'",
        "greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
        "greeting-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "greeting-1.0.dist-info/RECORD": "",
    }
    index = serve("greeting-1.0-py3-none-any.whl", wheel)["url"].rpartition("/")[0]
    settings = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": index}
    settings["PIP_TRUSTED_HOST"] = namespace.cluster.own_address
    code = PROBE + "\nimport greeting\nos.environ['VERSION'] = greeting.TEXT\n"
    good, bad = (
        namespace.app(
            name,
            {"function_app.py": code, "requirements.txt": f"azure-functions\n{name}\n"},
            settings=settings,
        )
        for name in ("greeting", "absent-library")
    )
    assert good.wait_ready().get("/api/work").json()["version"] == "installed"
    bad.wait_for_fault("absent-library")
