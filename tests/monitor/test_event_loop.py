"""What a library does on an app's behalf counts against that app's share of the monitor."""

import asyncio
import contextlib
import socket
import threading

import pytest

from funcyard_core import cpu_budget
from funcyard_monitor.event_loop import LOOKUPS_PER_APP, THREADS, AppShare, EventLoop


@pytest.fixture
def loop():
    with contextlib.closing(EventLoop()) as loop:
        yield loop
        loop.run_until_complete(loop.shutdown_default_executor())


def test_one_apps_slow_names_leave_threads_for_anothers(loop, monkeypatch):
    answered, asked = threading.Event(), []

    def getaddrinfo(name, *_):
        asked.append(name)
        return name == "quick" or answered.wait(60)

    async def give_up_on_many():
        for _ in range(2 * THREADS):
            with contextlib.suppress(TimeoutError):  # which does not free the thread
                async with asyncio.timeout(0):
                    await loop.getaddrinfo("slow", 80)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    try:
        loop.run_until_complete(AppShare(float).run(give_up_on_many()))
        assert loop.run_until_complete(AppShare(float).run(loop.getaddrinfo("quick", 80)))
    finally:
        answered.set()
    loop.run_until_complete(asyncio.wait(asyncio.all_tasks(loop)))
    assert asked.count("slow") == LOOKUPS_PER_APP


def test_a_librarys_own_task_pauses_when_its_app_has_spent_its_cpu_time(loop):
    steps = []

    async def costly_reader():
        while True:
            steps.append(cpu_budget.BURST_S * 10)
            await asyncio.sleep(0)

    async def connect():
        return asyncio.create_task(costly_reader())

    async def another_app():
        for _ in range(100):
            await asyncio.sleep(0)

    reader = loop.run_until_complete(AppShare(lambda: sum(steps)).run(connect()))
    loop.run_until_complete(AppShare(float).run(another_app()))
    assert len(steps) == 1
    reader.cancel()
    with pytest.raises(asyncio.CancelledError):
        loop.run_until_complete(reader)
