"""The `redisListTrigger` binding. An item that is running waits under a lease in keys of ours."""

import uuid
from typing import Any

from funcyard_core.errors import AppConfigError
from funcyard_core.sources.base import Binding, Event, SourceContext
from funcyard_core.sources.payloads import payload
from funcyard_core.sources.redis.claiming import TURN, ClaimingTrigger
from funcyard_core.sources.redis.client import Script

_BACKLOG = Script("return redis.call('LLEN', KEYS[1]) + redis.call('ZCARD', KEYS[2])")

_TURN = Script(
    TURN
    + """
local list, leases, items, retries, poison = unpack(KEYS)
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local deadline = string.format('%d', now + turn.lease_ms)
local function forget(...)
  redis.call('ZREM', leases, ...)
  redis.call('HDEL', items, ...)
  redis.call('HDEL', retries, ...)
end

if #turn.done > 0 then forget(unpack(turn.done)) end
for _, id in ipairs(turn.held) do redis.call('ZADD', leases, 'XX', deadline, id) end
for _, id in ipairs(turn.failed) do redis.call('ZADD', leases, 'XX', 0, id) end
if room == 0 then return claimed end

for _, id in ipairs(redis.call('ZRANGEBYSCORE', leases, 0, now, 'LIMIT', 0, room)) do
  local item = redis.call('HGET', items, id)
  if not item then
    forget(id)
  elseif redis.call('HINCRBY', retries, id, 1) >= turn.attempts then
    redis.call('RPUSH', poison, item)
    forget(id)
    claimed[1] = claimed[1] + 1
  else
    redis.call('ZADD', leases, deadline, id)
    claim(id, item)
  end
end

local fresh, deadlines = {}, {}
for index, item in ipairs(room > 0 and redis.call(ARGV[2], list, room) or {}) do
  local id = ARGV[3] .. index
  fresh[2 * index - 1], fresh[2 * index] = id, item
  deadlines[2 * index - 1], deadlines[2 * index] = deadline, id
  claim(id, item)
end
if #fresh > 0 then
  redis.call('HSET', items, unpack(fresh))
  redis.call('ZADD', leases, unpack(deadlines))
end
return claimed
"""
)
# .NET writes the enumeration as a name or as a number.
_POPS = {"left": "LPOP", "0": "LPOP", "right": "RPOP", "1": "RPOP"}


class ListTrigger(ClaimingTrigger):
    def __init__(self, function: str, binding: Binding, context: SourceContext) -> None:
        super().__init__(function, binding, context)
        if (direction := str(binding.get("listdirection", "left")).lower()) not in _POPS:
            raise AppConfigError("A redisListTrigger's listDirection must be LEFT or RIGHT.")
        self._pop = _POPS[direction]
        ours = (self.beside(f":funcyard:v1:{name}") for name in ("leases", "items", "retries"))
        self._keys = [self.key, *ours, self.beside("-poison")]
        self._name, self._turns = uuid.uuid4().hex[:16], 0

    async def backlog(self) -> int:
        return await self.count(_BACKLOG, self._keys[:2], [])

    async def take_turn(self, turn: bytes) -> list[Any]:
        self._turns += 1
        arguments: list[str | bytes] = [turn, self._pop, f"{self._name}.{self._turns}."]
        return list(await self.client.evaluate(_TURN, self._keys, arguments))

    def event(self, id: str, content: bytes) -> Event:
        metadata = {"Key": self.key, "Value": content.decode(errors="replace")}
        return Event(payload(content, self.binary), metadata)
