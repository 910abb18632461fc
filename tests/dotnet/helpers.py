"""What the tests of several .NET apps do."""

import base64
import contextlib
import json
import socket

from azure.core.exceptions import ResourceExistsError
from azure.storage.queue import QueueClient


def queue(account, name):
    client = QueueClient.from_connection_string(account, name)
    with contextlib.suppress(ResourceExistsError):
        client.create_queue()
    return client


def send(account, name, body):
    data = body if isinstance(body, bytes) else body.encode()
    return queue(account, name).send_message(base64.b64encode(data).decode())


def queued(account, name):
    messages = queue(account, name).peek_messages(32)
    return [json.loads(base64.b64decode(message.content)) for message in messages]


def post_json(run, path, document):
    return run.post(path, json.dumps(document), headers={"Content-Type": "application/json"})


def fields(reply):
    """A JSON answer with lower-case names: ASP.NET Core and the worker spell them differently."""
    assert reply.status == 200, reply.text
    return {name.lower(): value for name, value in reply.json().items()}


@contextlib.contextmanager
def hanging_up(run, path):
    """Sends a request, and leaves without its answer when the block ends."""
    with socket.create_connection(("127.0.0.1", run.port)) as client:
        client.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        yield
