"""One revision is one version of the code, even where the package's name does not say which."""

import asyncio
import gzip
import json
from dataclasses import replace

import pytest

from funcyard_controller import stored_revisions
from tests.controller.peers import http, queue

URL = {"url": "https://example.com/app.zip"}
IMAGE = {"image": "registry/app:latest"}


def versions(world):
    """Of the instances that have loaded."""
    return {(p.instance.revision, p.zip or p.image) for p in world.of() if p.host and p.host.info}


@pytest.mark.parametrize("burst", [20, 1])
async def test_a_changed_zip_wakes_the_app_as_a_new_revision(world, burst):
    world.plan(maximum_burst=burst)
    app = world.app(package=URL, scale={"idle_seconds": 5})
    await world.asleep()
    first, world.zip = world.status().revision, "two"
    await world.restart()
    [request] = world.request(app)
    await world.until(lambda: request.status)
    await world.ready()
    assert (request.status, world.status().previous_revision) == (200, first)
    assert request.revision == world.status().revision
    assert [each.pin for each in world.apps[app].revisions] == ["two", "one"]
    assert any(
        "package.sha256" in text for reason, text in world.events if reason == "PackageChanged"
    )


@pytest.mark.parametrize("package", [URL, IMAGE], ids=["url", "image"])
async def test_instances_that_start_together_never_differ(world, package):
    seen = set()
    world.app(package=package, scale={"always_ready_instances": 4})
    for step in range(400):
        if step < 200:
            world.zip = world.tag = f"v{step}"
        await asyncio.sleep(0.001 if step < 20 else 0.03 if step < 200 else 0.2)
        seen |= versions(world)
    assert len(seen) == len(dict(seen))
    assert len(world.of(phase="ready")) == 4 and len(versions(world)) == 1


async def test_running_instances_serve_on_beside_a_changed_zip_that_cannot_load(world):
    app = world.app(package=URL)
    await world.ready()
    first, world.zip = world.status().revision, "broken"
    await world.traffic(app, 20, for_s=12)
    assert world.says("Ready", "False", "ImportError")
    assert "put the old one back" in world.condition().message
    assert world.says("InstancesHealthy", "False", "PackageChanged")
    assert versions(world) == {(first, "one")} and not world.failed_requests()
    world.zip = "one"
    await world.traffic(app, 20, for_s=30)
    assert world.says("Ready", "True") and len(world.of(phase="ready")) >= 2


async def test_a_moved_tag_changes_nothing_until_the_next_revision(world):
    app = world.app(package=IMAGE)
    await world.ready()
    world.tag = "two"
    await world.restart()
    await world.traffic(app, 40, for_s=10)
    assert versions(world) == {(world.status().revision, "registry/app@sha256:one")}
    assert len(world.of(phase="ready")) >= 3
    world.app(settings={"VERSION": "2"})
    await world.ready()
    assert world.apps[app].revisions[0].pin == "registry/app@sha256:two"


@pytest.mark.parametrize("image_id", ["registry/app@sha256:{}", "sha256:{}"])
async def test_an_image_that_cannot_be_had_again_makes_a_new_revision(world, image_id):
    world.image_id = image_id
    app = world.app(package=IMAGE, scale={"idle_seconds": 5})
    await world.asleep()
    first, world.tag = world.status().revision, "two"
    world.deleted_images = {"registry/app@sha256:one"}
    [request] = world.request(app)
    await world.until(lambda: request.status)
    assert request.status == 200 and request.revision != first


async def test_a_revision_stored_without_a_pin_keeps_its_id_and_gains_one(world):
    app = world.app(package=URL, scale={"idle_seconds": 5})
    await world.asleep()
    await world.stop()
    [stored] = json.loads(gzip.decompress(stored_revisions.encode(world.apps[app].revisions)))
    del stored["pin"]
    unpinned = stored_revisions.decode(gzip.compress(json.dumps([stored]).encode()))
    world.apps[app] = replace(world.apps[app], revisions=unpinned)
    world.start()
    world.request(app)
    await world.until(lambda: world.apps[app].revisions[0].pin == "one")
    assert [each.id for each in world.apps[app].revisions] == [stored["id"]]


async def test_a_changed_zip_that_failed_to_load_is_tried_again_for_an_app_that_is_down(world):
    app = world.app(functions=[queue()], package=URL, scale={"idle_seconds": 5})
    await world.asleep()
    world.zip, world.packages_are_missing = "two", True
    world.queues[app, "work"].waiting.append(1)
    await asyncio.sleep(30)
    world.packages_are_missing = False
    await world.until(lambda: world.queues[app, "work"].done)


async def test_a_changed_zip_need_not_load_every_function_if_nothing_else_can_serve(world):
    app = world.app(functions=[http(), queue()], package=URL, scale={"idle_seconds": 5})
    await world.asleep()
    world.zip, world.unloadable = "two", {"work"}
    [request] = world.request(app)
    await world.until(lambda: request.status)
    assert request.status == 200
