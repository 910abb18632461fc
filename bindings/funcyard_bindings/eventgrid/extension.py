"""Event Grid's binding types, and the webhook that feeds its triggers."""

from collections.abc import Mapping, Sequence
from functools import partial

from funcyard_bindings.contract import (
    Binding,
    BindingContext,
    Extension,
    Invoker,
    Output,
    Trigger,
    Webhook,
)
from funcyard_bindings.event_grid_protocol import FUNCTION_NAME, EventGridWebhook, Receiver
from funcyard_bindings.eventgrid.trigger import EventGridTrigger


class EventGridExtension(Extension):
    def __init__(self, context: BindingContext) -> None:
        super().__init__(context)
        self._triggers: dict[str, EventGridTrigger] = {}

    def trigger(self, function: str, binding: Binding) -> Trigger:
        return self._triggers.setdefault(function, EventGridTrigger(binding))

    def output(self, binding: Binding) -> Output:
        # Here, so that an app with only the trigger does not wait for aiohttp's import.
        from funcyard_bindings.eventgrid.output import EventGridOutput

        return EventGridOutput(binding, self.context)

    def webhook(self, invokers: Sequence[Invoker]) -> Webhook:
        receivers: dict[str, Receiver] = {}
        for invoker in invokers:
            # A function that cannot run has opened no trigger. Its calls fail, so Event Grid keeps
            # its events until it is mended.
            trigger = self._triggers.get(invoker.function) or EventGridTrigger({})
            receivers[invoker.function] = partial(trigger.deliver, invoker)
        return EventGridWebhook(receivers)

    def webhook_query(self, function: str) -> Mapping[str, str]:
        return {FUNCTION_NAME: function}


EXTENSION = EventGridExtension
