"""Redis: streams, lists and channels as triggers, and commands as inputs and outputs."""

from funcyard_bindings.contract import Declaration

DECLARATION = Declaration(
    product="Redis",
    triggers=("redisStreamTrigger", "redisListTrigger", "redisPubSubTrigger"),
    inputs=("redis",),
    outputs=("redis",),
)
