import pytest

from funcyard_bindings.storage.blobs import inherited_queues, monitor, scan, scanner
from tests.support.sources import unique


@pytest.fixture(autouse=True)
def quick_passes(request, monkeypatch):
    if "clock" in request.fixturenames:
        return
    for name in ("_SHORTEST_REST_S", "_HURRIED_REST_S", "_STANDBY_REST_S"):
        monkeypatch.setattr(scanner, name, 0.03)
    monkeypatch.setattr(scan, "PAGE_REST_S", 0)
    monkeypatch.setattr(monitor, "_SHORTEST_REST_S", 0)
    monkeypatch.setattr(inherited_queues, "LOOK_EVERY_S", 0)


@pytest.fixture
def name():
    """The app's, which is new so that no test finds another's queues and bookmarks."""
    return unique("app")


@pytest.fixture
def instance(app, azurite, name):
    def make(settings=None, **options):
        settings = {"AzureWebJobsStorage": azurite.connection_string} | (settings or {})
        return app(settings, **{"name": f"default/{name}"} | options)

    return make
