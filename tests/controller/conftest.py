import logging

import pytest

from funcyard_monitor import polling
from tests.controller.world import World


@pytest.fixture
def seed():
    return 0


@pytest.fixture
async def world(virtual_time, seed, monkeypatch, caplog):
    """A running controller and the plan "premium". Every test must keep the world's rules."""

    async def preloaded(types):
        pass

    world = World(seed)
    monkeypatch.setattr(polling, "preload", preloaded)
    monkeypatch.setattr(
        polling.registry.Extensions, "monitor", lambda *given: world.open_monitor(*given)
    )
    world.plan()
    world.start()
    yield world
    await world.close()
    errors = [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR]
    assert not errors
    assert not world.violations
