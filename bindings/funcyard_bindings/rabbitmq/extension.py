"""Which class serves each of RabbitMQ's binding types."""

from funcyard_bindings.contract import Binding, Extension, Output
from funcyard_bindings.rabbitmq.bindings import RabbitOutput, RabbitTrigger


class RabbitExtension(Extension):
    def trigger(self, function: str, binding: Binding) -> RabbitTrigger:
        return RabbitTrigger(function, binding, self.context)

    monitor = trigger

    def output(self, binding: Binding) -> Output:
        return RabbitOutput(binding, self.context)


EXTENSION = RabbitExtension
