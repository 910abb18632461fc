"""The `redisPubSubTrigger` binding. Redis keeps no message, so none is tried twice."""

import sys

import msgspec

from funcyard_core.config import is_true
from funcyard_core.sources.base import Binding, Event, Listener, SourceContext
from funcyard_core.sources.listening import Running
from funcyard_core.sources.options import required
from funcyard_core.sources.payloads import is_binary, payload
from funcyard_core.sources.redis.client import open_client


class PubSubTrigger:
    counts_running = True
    target = sys.maxsize  # every instance gets every message, so a second one would not help

    def __init__(self, function: str, binding: Binding, context: SourceContext) -> None:
        self._client = open_client(binding, context)
        self._channel = required(binding, "channel")
        self._command = "PSUBSCRIBE" if is_true(binding.get("pattern")) else "SUBSCRIBE"
        self._binary = is_binary(binding)

    async def backlog(self) -> int:
        return 1

    async def listen(self, listener: Listener) -> None:
        running = Running(listener)
        await running.repeat(lambda: self._subscribe(running))

    async def _subscribe(self, running: Running) -> None:
        listener, leaving = running.listener, False
        async with self._client.connection(timeout_s=None) as connection:
            await connection.send_command(self._command, self._channel)
            while True:
                if listener.stopping.is_set() and not leaving:
                    # What was published before this is ours alone, and is still run.
                    leaving = True
                    await connection.send_command(self._command.replace("SUB", "UNSUB"))
                reply = await connection.read_response(timeout=2 if leaving else 0.25)
                if reply and reply[0] in (b"message", b"pmessage"):
                    await listener.run(self._event(*reply[-2:]))
                elif leaving and (reply is None or reply[0].endswith(b"unsubscribe")):
                    await connection.disconnect(nowait=True)
                    return
                elif reply:
                    running.report("")

    def _event(self, channel: bytes, message: bytes) -> Event:
        fields = {
            "SubscriptionChannel": self._channel,
            "Channel": channel.decode(errors="replace"),
            "Message": message.decode(errors="replace"),
        }
        return Event(payload(msgspec.json.encode(fields), self._binary), fields)

    async def aclose(self) -> None:
        pass
