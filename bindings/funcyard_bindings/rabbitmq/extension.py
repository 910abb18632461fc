"""Which class serves each of RabbitMQ's binding types."""

from funcyard_bindings.contract import Binding, Extension, Monitor, Output, Trigger
from funcyard_bindings.rabbitmq.bindings import RabbitMonitor, RabbitOutput, RabbitTrigger


class RabbitExtension(Extension):
    def trigger(self, function: str, binding: Binding) -> Trigger:
        return RabbitTrigger(binding, self.context)

    def monitor(self, function: str, binding: Binding) -> Monitor:
        return RabbitMonitor(binding, self.context)

    def output(self, binding: Binding) -> Output:
        return RabbitOutput(binding, self.context)


EXTENSION = RabbitExtension
