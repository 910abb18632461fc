"""The fast socket, which our Python and Node workers speak."""

import asyncio
from typing import Any

from funcyard_core.wire import worker as wire
from funcyard_core.wire.channel import Channel, ProtocolError, Receiver
from funcyard_host.channels.base import AppContext, WorkerChannel
from funcyard_host.slot import Slot


class SocketConnector:
    needs_app = False

    async def connect(self, slot: Slot, app: AppContext | None, receive: Receiver) -> WorkerChannel:
        loop = asyncio.get_running_loop()
        greeted: asyncio.Future[Channel] = loop.create_future()

        def accept() -> Channel:
            def greet(message: Any, _: bytes) -> None:
                if not isinstance(message, wire.Hello) or greeted.done():
                    raise ProtocolError("expected one Hello")
                channel.receive = receive
                greeted.set_result(channel)

            channel = Channel(wire.from_worker, greet, max_frame_bytes=wire.MAX_FRAME_BYTES)
            return channel

        path = slot.directory / "socket"
        path.unlink(missing_ok=True)
        server = await loop.create_unix_server(accept, str(path))
        try:
            slot.start(None, {**(app.environment if app else {}), "FUNCYARD_SOCKET": str(path)})
            return await greeted
        finally:
            server.close()
