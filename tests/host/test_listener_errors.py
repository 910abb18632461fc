"""What the app's status says of a listener that is stopped and started again."""

import asyncio
from types import SimpleNamespace

from funcyard_host.triggers import Triggers
from tests.support.sources import until


async def test_an_earlier_listeners_trouble_neither_stays_nor_hides_its_successors():
    listeners = []

    async def listen(listener):
        listeners.append(listener)
        await listener.stopping.wait()

    function = SimpleNamespace(name="work", error="", trigger=SimpleNamespace(listen=listen))
    triggers = Triggers(SimpleNamespace(draining=asyncio.Event()), [function], lambda: None)
    triggers.listen()
    await until(lambda: listeners)
    listeners[0].report("A lease was lost.")
    triggers.pause()
    triggers.listen()
    assert triggers.errors == {}
    await until(lambda: len(listeners) == 2)
    listeners[1].report("The queue is away.")
    listeners[0].report("")
    assert triggers.errors == {"work": "The queue is away."}
    triggers.pause()
    await asyncio.wait(triggers.tasks)
