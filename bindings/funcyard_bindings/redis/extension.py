"""Which class serves each of Redis's binding types."""

from funcyard_bindings.contract import Binding, Extension, Input, Output
from funcyard_bindings.options import type_of
from funcyard_bindings.redis.claiming import ClaimingTrigger
from funcyard_bindings.redis.commands import RedisInput, RedisOutput
from funcyard_bindings.redis.lists import ListTrigger
from funcyard_bindings.redis.pubsub import PubSubTrigger
from funcyard_bindings.redis.streams import StreamTrigger


class RedisExtension(Extension):
    def trigger(self, function: str, binding: Binding) -> ClaimingTrigger | PubSubTrigger:
        if type_of(binding) == "redisstreamtrigger":
            return StreamTrigger(function, binding, self.context)
        if type_of(binding) == "redislisttrigger":
            return ListTrigger(function, binding, self.context)
        return PubSubTrigger(function, binding, self.context)

    monitor = trigger

    def input(self, binding: Binding) -> Input:
        return RedisInput(binding, self.context)

    def output(self, binding: Binding) -> Output:
        return RedisOutput(binding, self.context)


EXTENSION = RedisExtension
