"""Blob triggers under test, and what other hosts leave for them in Storage."""

import asyncio
import base64
import contextlib
import json

from azure.core.exceptions import ResourceExistsError
from azure.storage.blob import BlobServiceClient
from azure.storage.queue import QueueClient

from tests.support.sources import until

ONE_AT_A_TIME = {"blobs": {"maxDegreeOfParallelism": 1}}


def trigger(container, pattern="{name}", **more):
    return {"type": "blobTrigger", "path": f"{container.container_name}/{pattern}", **more}


def names(*hosts):
    return sorted(event.metadata["name"] for host in hosts for event in host.events)


def blob_names(*hosts):
    paths = (event.metadata["BlobTrigger"] for host in hosts for event in host.events)
    return sorted(path.partition("/")[2] for path in paths)


def upload(container, *names):
    """Returns each blob's ETag."""
    return {name: container.get_blob_client(name).upload_blob(b"")["etag"] for name in names}


async def until_idle(watch):
    """Wait until the controller sees no work."""

    async def is_idle():
        return await watch.backlog() == 0

    await until(is_idle)


async def begin(instance, binding, settings=None):
    """Run a host until it has stored its bookmark."""
    host = instance(settings).listen(binding)
    await until_idle(instance(settings, instance="").monitor(binding))
    await host.stop()


async def finish(instance, host, count, binding, settings=None):
    """Wait for that many calls, and for any that should not come."""
    await until(lambda: len(host.events) >= count, 20)
    await until_idle(instance(settings, instance="").monitor(binding))
    await host.stop()


async def leave_backlog(instance, binding, count, settings=None):
    """Run a host that queues that many blobs, and stops after it has run one."""
    gate = asyncio.Event()
    host = instance(settings, extensions=ONE_AT_A_TIME).listen(binding, lambda _: gate.wait())
    watch = instance(settings, instance="").monitor(binding)

    async def is_queued():
        return host.events and await watch.backlog() == count

    await until(is_queued)
    host.stopping.set()
    gate.set()
    await host.stop()
    return host


class HostStorage:
    """AzureWebJobsStorage, written to with Microsoft's SDK."""

    def __init__(self, connection_string):
        self._connection_string = connection_string
        service = BlobServiceClient.from_connection_string(connection_string)
        self.hosts = service.get_container_client("azure-webjobs-hosts")
        with contextlib.suppress(ResourceExistsError):
            self.hosts.create_container()

    def put(self, path, content=None, **metadata):
        data = b"" if content is None else json.dumps(content)
        return self.hosts.upload_blob(path, data, metadata=metadata, overwrite=True)

    def receipt(self, host_id, container, name, etag, **metadata):
        folder = f"blobreceipts/{host_id}/Host.Functions.work/{etag}/{container.container_name}"
        return self.put(f"{folder}/{name}", **metadata)

    def queue(self, name):
        return QueueClient.from_connection_string(self._connection_string, name)

    def send(self, queue, content):
        """Returns the message's id."""
        with self.queue(queue) as client:
            with contextlib.suppress(ResourceExistsError):
                client.create_queue()
            return client.send_message(base64.b64encode(json.dumps(content).encode()).decode()).id
