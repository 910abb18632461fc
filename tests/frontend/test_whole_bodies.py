"""Bodies that the host collects, here for a retry policy, keep to a budget together."""

import asyncio
import errno

import pytest

from funcyard_host.http import whole_body

SIZE = 400_000
HEAD = b"POST /api/f HTTP/1.1\r\nHost: app\r\nContent-Length: %d\r\n\r\n" % SIZE


@pytest.fixture
async def host(frontend, dispatching):
    """Its budget has room for two bodies. When a test is over, all of it must be free."""
    retry = {"strategy": "fixedDelay", "maxRetryCount": 1, "delayInterval": "00:00:00"}
    host = await dispatching(memory_bytes=16 * 2 * SIZE, retry=retry)
    host.room = host.dispatcher._room
    yield host
    await frontend.until(lambda: not host.dispatcher.outstanding)
    assert (host.room.disk_bytes, host.room.memory._claims) == (0, [])


def upload(frontend, fill=b"x"):
    return frontend.send("POST", "/api/f", data=fill * SIZE)


async def finish_next(frontend, host):
    await frontend.until(lambda: host.worker.calls)
    host.worker.finish(next(iter(host.worker.calls)))


async def test_bodies_take_turns_in_memory_and_each_arrives_whole(frontend, host):
    uploads = [upload(frontend, b"%d" % number) for number in range(6)]
    await frontend.until(lambda: len(host.room.memory._claims) == 6 and len(host.worker.calls) > 1)
    assert (len(host.worker.calls), host.dispatcher.outstanding) == (2, 6)
    for _ in uploads:
        await finish_next(frontend, host)
    assert [response.status for response in await asyncio.gather(*uploads)] == [200] * 6
    assert sorted(host.worker.bodies.values()) == [b"%d" % number * SIZE for number in range(6)]


async def test_slow_clients_hold_up_nobody_and_leave_nothing_behind(frontend, host):
    slow = [await frontend.raw(HEAD + bytes(SIZE - 1)) for _ in range(3)]
    await frontend.until(lambda: host.room.disk_bytes == 3 * (SIZE - 1))
    quick = upload(frontend)
    await finish_next(frontend, host)
    assert (await quick).status == 200
    for _, writer in slow:
        writer.close()


async def test_past_the_limit_on_disk_a_client_is_asked_to_try_again(frontend, host, monkeypatch):
    monkeypatch.setattr(whole_body, "MAX_DISK_BYTES", SIZE // 2)
    reader, writer = await frontend.raw(HEAD + bytes(SIZE - 1))  # alone, it may pass the limit
    await frontend.until(lambda: host.room.disk_bytes == SIZE - 1)
    refused = await upload(frontend)
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    writer.write(b"x")
    await finish_next(frontend, host)
    assert b" 200 " in await reader.readline()
    writer.close()


async def test_a_full_disk_is_429_and_a_log(frontend, host, monkeypatch, caplog):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(whole_body, "TemporaryFile", full)
    assert (await upload(frontend)).status == 429
    assert "No space left" in caplog.text
