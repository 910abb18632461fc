"""The trigger, its monitor and the output, as the registry opens them."""

import asyncio

from pamqp.commands import Basic

from funcyard_bindings import network
from funcyard_bindings.contract import Binding, BindingContext, Expand, Invoker, Reading, Trigger
from funcyard_bindings.options import HostOptions, required, shared
from funcyard_bindings.payloads import items
from funcyard_bindings.rabbitmq.broker import Broker
from funcyard_bindings.rabbitmq.properties import PERSISTENT
from funcyard_bindings.rabbitmq.source import RabbitSource
from funcyard_core.values import Value


def _prefetch(context: BindingContext) -> int:
    return HostOptions(context, "rabbitMQ").number("prefetchCount", 30, 1, 65535)


class RabbitTrigger(Trigger):
    def __init__(self, binding: Binding, context: BindingContext) -> None:
        # Each listener makes its own connections. These two lines only check the binding.
        Broker(binding, context)
        required(binding, "queueName")
        self._binding, self._context, self._prefetch = binding, context, _prefetch(context)

    async def listen(self, invoker: Invoker) -> None:
        await RabbitSource(self._binding, self._context, self._prefetch, invoker).listen()


class RabbitMonitor:
    def __init__(self, binding: Binding, context: BindingContext) -> None:
        self._broker = Broker(binding, context)
        self._queue = required(binding, "queueName")
        self._target = _prefetch(context)

    async def read(self) -> Reading:
        async def ready() -> int:
            async with self._broker.using(self._queue, network.CONNECT_S):
                channel = await self._broker.channel()
                return (await channel.queue_declare(self._queue, passive=True)).message_count or 0

        # AMQP tells only how many messages are ready.
        return Reading(await network.measure(ready), self._target, counts_running=False)

    async def aclose(self) -> None:
        await self._broker.aclose()


class RabbitOutput:
    def __init__(self, binding: Binding, context: BindingContext) -> None:
        # Not the trigger's connection: a broker short of memory stops reading from publishers,
        # and the acknowledgements that would free it must still get through.
        broker = Broker(binding, context)
        self._broker = shared(context, broker.key, lambda: broker)
        default = HostOptions(context, "rabbitMQ").get("queueName", "")
        self._queue = str(binding.get("queuename") or default or required(binding, "queueName"))

    async def write(self, value: Value, expand: Expand) -> None:
        queue, bodies = expand(self._queue), items(value)
        for start in range(0, len(bodies), 100):
            await asyncio.gather(
                *(
                    self._broker.publish(queue, body, Basic.Properties(delivery_mode=PERSISTENT))
                    for body in bodies[start : start + 100]
                )
            )
