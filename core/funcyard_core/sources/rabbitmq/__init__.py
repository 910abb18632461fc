"""The `rabbitMQTrigger` binding and the `rabbitMQ` output."""

from funcyard_core.sources.rabbitmq.bindings import RabbitOutput, RabbitTrigger

__all__ = ["RabbitOutput", "RabbitTrigger"]
