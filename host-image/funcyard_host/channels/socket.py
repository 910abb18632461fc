"""The fast socket, which our Python and Node workers speak."""

import asyncio
from typing import Any

from funcyard_core import spool
from funcyard_core.wire import worker as wire
from funcyard_core.wire.channel import Channel, ProtocolError, Receiver
from funcyard_host.channels.base import AppContext, WorkerChannel
from funcyard_host.slot import Slot

_PING_ID = -1


class SocketConnector:
    needs_app = False

    async def connect(self, slot: Slot, app: AppContext | None, receive: Receiver) -> WorkerChannel:
        loop = asyncio.get_running_loop()
        greeted: asyncio.Future[WorkerChannel] = loop.create_future()

        def accept() -> Channel:
            def greet(message: Any, _: bytes) -> None:
                if not isinstance(message, wire.Hello) or greeted.done():
                    raise ProtocolError("expected one Hello")
                channel.receive = receive
                greeted.set_result(channel if message.version else _VersionZero(channel))

            channel = Channel(wire.from_worker, greet, max_frame_bytes=wire.MAX_FRAME_BYTES)
            return channel

        path = slot.directory / "socket"
        path.unlink(missing_ok=True)
        server = await loop.create_unix_server(accept, str(path))
        try:
            # A worker that died may have left outputs here.
            outputs = spool.empty_folder(spool.directory / slot.name)
            ours = {"FUNCYARD_SOCKET": str(path), "FUNCYARD_SPOOL_DIR": str(outputs)}
            environment = (app.environment if app else {}) | ours
            # The launcher's own arguments are the program and the worker's script.
            arguments = environment.get("FUNCYARD_NODE_ARGUMENTS")
            command = f'"$1" {arguments} "$2"' if arguments else None
            slot.start(command, environment, app.directory if app else None)
            return await greeted
        finally:
            server.close()


class _VersionZero:
    """The channel to a worker that knows neither Ping nor files."""

    def __init__(self, channel: Channel) -> None:
        self.closed, self.abort = channel.closed, channel.abort
        self._channel, self._deliver = channel, channel.receive
        channel.receive = self._receive

    def send(self, message: wire.ToWorker, blob: bytes = b"") -> None:
        if isinstance(message, wire.Ping):
            # Its event loop refuses a call of a function that does not exist.
            message = wire.Invoke(_PING_ID, "", wire.Invocation())
        elif (invocation := getattr(message, "invocation", None)) and invocation.files:
            values, body = wire.unpack(invocation.inputs, blob, invocation.files)
            invocation.inputs, blob = wire.pack((n, v.loaded()) for n, v in values.items())
            invocation.files, blob = [], blob + body
        self._channel.send(message, blob)

    def _receive(self, message: Any, blob: bytes) -> None:
        is_pong = type(message) is wire.Failed and message.id == _PING_ID
        self._deliver(wire.Pong() if is_pong else message, blob)
