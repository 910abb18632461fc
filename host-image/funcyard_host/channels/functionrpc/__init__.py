"""Drives any of Microsoft's language workers, over their gRPC protocol, FunctionRpc."""

from funcyard_core.wire.channel import Receiver
from funcyard_host.channels.base import AppContext, WorkerChannel
from funcyard_host.channels.functionrpc.channel import FunctionRpcChannel
from funcyard_host.channels.functionrpc.launch import read_launch
from funcyard_host.channels.functionrpc.output import output_filter
from funcyard_host.launcher import Launcher


class FunctionRpcConnector:
    """Starts a gRPC server and one of Microsoft's workers, and waits for the worker to dial in."""

    # A JVM or CLR that is given its settings after it has started misses some of them.
    needs_app = True

    def __init__(self, stack: str) -> None:
        self._stack = stack

    async def connect(
        self, launcher: Launcher, app: AppContext | None, receive: Receiver
    ) -> WorkerChannel:
        assert app is not None
        launch = read_launch(self._stack, launcher.directory, app)
        channel = FunctionRpcChannel(launcher, receive, app, launch, self._stack)
        try:
            arguments = await channel.stream.listen()
            command = f"{launch.command} {arguments}"
            preamble = output_filter(self._stack, app)
            launcher.start(
                command, launch.environment, app.directory, keep_last_words=True, preamble=preamble
            )
            await channel.stream.opened.wait()
        except BaseException:
            channel.close("did not start")
            raise
        return channel
