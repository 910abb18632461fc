"""The `redisListTrigger` binding. An item that is running waits under a lease in keys of ours."""

import uuid
from typing import Any

from funcyard_bindings.contract import Binding, BindingContext, Event
from funcyard_bindings.payloads import payload
from funcyard_bindings.redis.claiming import ClaimingTrigger
from funcyard_bindings.redis.client import Script
from funcyard_bindings.redis.turn import PRELUDE
from funcyard_core.errors import AppConfigError

_BACKLOG = Script("return redis.call('LLEN', KEYS[1]) + redis.call('ZCARD', KEYS[2])")

# `leases` has each claimed item's deadline, or 0 once it has failed. `retries` has its failures
# and, under its id and ':lapses', its lapses.
_TURN = Script(
    PRELUDE
    + """
local list, leases, items, retries, poison = unpack(KEYS)
local from_left, ids = ARGV[2] == 'LEFT', 0
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local deadline = string.format('%d', now + turn.lease_ms)

-- Each claim has a new id, so that an instance that has lost an item cannot touch it.
local function new_id()
  ids = ids + 1
  return ARGV[3] .. string.format('%04d', ids)
end

local function forget(gone)
  redis.call('ZREM', leases, unpack(gone))
  redis.call('HDEL', items, unpack(gone))
  if redis.call('EXISTS', retries) == 1 then
    for _, id in ipairs(gone) do redis.call('HDEL', retries, id, id .. ':lapses') end
  end
end

local function count(field) return tonumber(redis.call('HGET', retries, field) or 0) end

local function try_again(id, failed)
  local item = redis.call('HGET', items, id)
  if not item then
    note('missing')
    return forget({id})
  end
  local failures = count(id) + (failed and 1 or 0)
  local lapses = count(id .. ':lapses') + (failed and 0 or 1)
  if turn.leaving and failures < turn.attempts then
    -- No instance may come after this one, and only the list is where others would look.
    redis.call(from_left and 'LPUSH' or 'RPUSH', list, item)
    return forget({id})
  end
  retry(failures, lapses, function()
    local new = new_id()
    redis.call('HSET', items, new, item)
    redis.call('ZADD', leases, deadline, new)
    redis.call('HSET', retries, new, failures, new .. ':lapses', lapses)
    forget({id})
    return new, item
  end, function()
    redis.call('RPUSH', poison, item)
    forget({id})
  end)
end

if #turn.done > 0 then forget(turn.done) else redis.call('ZREM', leases, '') end
for _, id in ipairs(turn.held) do redis.call('ZADD', leases, 'XX', deadline, id) end
for _, id in ipairs(turn.failed) do redis.call('ZADD', leases, 'XX', 0, id) end
if turn.leaving then
  for _, id in ipairs(redis.call('ZREVRANGEBYSCORE', leases, 0, 0)) do try_again(id, true) end
end

if room > 0 and turn.scan then
  local due = redis.call('ZRANGEBYSCORE', leases, 0, now, 'WITHSCORES', 'LIMIT', 0, room)
  for index = 1, #due, 2 do
    if room > 0 then try_again(due[index], due[index + 1] == '0') end
  end
end
if room == 0 then return reply() end

-- Redis 6.0 pops one item at a time, so these are read and then trimmed off.
local taken = redis.call('LRANGE', list, from_left and 0 or -room, from_left and room - 1 or -1)
local fresh, deadlines = {}, {}
for index = 1, #taken do
  local id, item = new_id(), taken[from_left and index or #taken + 1 - index]
  fresh[2 * index - 1], fresh[2 * index] = id, item
  deadlines[2 * index - 1], deadlines[2 * index] = deadline, id
  claim(id, item)
end
if #taken > 0 then
  redis.call('HSET', items, unpack(fresh))
  redis.call('ZADD', leases, unpack(deadlines))
  redis.call('LTRIM', list, from_left and #taken or 0, from_left and -1 or -#taken - 1)
end
return reply()
"""
)
# .NET writes the enumeration as a name or as a number.
_ENDS = {"left": "LEFT", "0": "LEFT", "right": "RIGHT", "1": "RIGHT"}


class ListTrigger(ClaimingTrigger):
    gives_own_bytes = True

    def __init__(self, function: str, binding: Binding, context: BindingContext) -> None:
        super().__init__(function, binding, context)
        if (direction := str(binding.get("listdirection", "left")).lower()) not in _ENDS:
            raise AppConfigError("A redisListTrigger's listDirection must be LEFT or RIGHT.")
        self._end = _ENDS[direction]
        ours = (self.beside(f":funcyard:v1:{name}") for name in ("leases", "items", "retries"))
        self._keys = [self.key, *ours, self.poison_key]
        self._name, self._turns = uuid.uuid4().hex[:16], 0

    async def backlog(self) -> int:
        return await self.count(_BACKLOG, self._keys[:2], [])

    async def take_turn(self, turn: bytes) -> list[Any]:
        self._turns += 1
        arguments: list[str | bytes] = [turn, self._end, f"{self._name}.{self._turns}."]
        return list(await self.client.evaluate(_TURN, self._keys, arguments))

    def event(self, id: str, content: bytes) -> Event:
        metadata = {"Key": self.key, "Value": content.decode(errors="replace")}
        return Event(payload(content, self.binary), metadata)

    def original(self, content: bytes) -> bytes:
        return content
