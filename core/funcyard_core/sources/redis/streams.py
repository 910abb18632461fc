"""The `redisStreamTrigger` binding: a consumer group for the function, a consumer an instance."""

from typing import Any

import msgspec

from funcyard_core.errors import SourceUnavailable
from funcyard_core.sources.base import Binding, Event, SourceContext
from funcyard_core.sources.redis.claiming import TURN, ClaimingTrigger
from funcyard_core.sources.redis.client import Script
from funcyard_core.values import Value

# Azure's name for the group has a prefix in some stacks, and a moved app must resume from it.
_FIND_GROUP = """
local stream, group = KEYS[1], nil
local function fields(flat)
  local named = {}
  for index = 1, #flat, 2 do named[flat[index]] = flat[index + 1] end
  return named
end
if redis.call('EXISTS', stream) == 1 then
  for _, flat in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
    local found = fields(flat)
    if found.name == ARGV[1] or (found.name == 'Functions.' .. ARGV[1] and not group) then
      group = found
    end
  end
end
"""

_BACKLOG = Script(
    _FIND_GROUP
    + """
if not group then return redis.call('XLEN', stream) end
local function unread(most)
  return #redis.call('XRANGE', stream, '(' .. group['last-delivered-id'], '+', 'COUNT', most)
end
if unread(1) == 0 then return group.pending end
-- Redis 6 keeps no lag, and Redis 7 loses it when entries are deleted.
return group.pending + math.max(1, group.lag or unread(1000))
"""
)

_JOIN = Script(
    _FIND_GROUP
    + """
if not group then
  redis.call('XGROUP', 'CREATE', stream, ARGV[1], '0', 'MKSTREAM')
  return ARGV[1]
end
-- Instances come and go. One that is alive joins again with its next read.
for _, flat in ipairs(redis.call('XINFO', 'CONSUMERS', stream, group.name)) do
  local consumer = fields(flat)
  if consumer.pending == 0 then
    redis.call('XGROUP', 'DELCONSUMER', stream, group.name, consumer.name)
  end
end
return group.name
"""
)

_TURN = Script(
    TURN
    + """
local stream, poison, group, consumer = KEYS[1], KEYS[2], ARGV[2], ARGV[3]
local function set_idle(ids, idle_ms)
  for _, id in ipairs(ids) do
    redis.call('XCLAIM', stream, group, consumer, 0, id, 'IDLE', idle_ms, 'JUSTID')
  end
end
local function take(entry) claim(entry[1], cjson.encode(entry[2])) end

if #turn.done > 0 then redis.call('XACK', stream, group, unpack(turn.done)) end
set_idle(turn.held, 0)
set_idle(turn.failed, turn.lease_ms + 1000)
if room == 0 then return claimed end

local lapsed = redis.call('XPENDING', stream, group, 'IDLE', turn.lease_ms, '-', '+', room)
for _, pending in ipairs(lapsed) do
  local id, deliveries = pending[1], pending[4]
  local entry = redis.call('XRANGE', stream, id, id)[1]
  if entry and deliveries < turn.attempts then
    redis.call('XCLAIM', stream, group, consumer, 0, id)
    take(entry)
  else
    if entry then
      redis.call('XADD', poison, '*', unpack(entry[2]))
      claimed[1] = claimed[1] + 1
    end
    redis.call('XACK', stream, group, id)
  end
end

if room > 0 then
  local read = redis.call(
    'XREADGROUP', 'GROUP', group, consumer, 'COUNT', room, 'STREAMS', stream, '>')
  for _, entry in ipairs(read and read[1][2] or {}) do take(entry) end
end
return claimed
"""
)

_flat_fields = msgspec.json.Decoder(list[str])


class StreamTrigger(ClaimingTrigger):
    def __init__(self, function: str, binding: Binding, context: SourceContext) -> None:
        super().__init__(function, binding, context)
        self._function, self._consumer = function, context.instance
        self._keys = [self.key, self.beside("-poison")]
        self._group = b""

    async def backlog(self) -> int:
        return await self.count(_BACKLOG, [self.key], [self._function])

    async def take_turn(self, turn: bytes) -> list[Any]:
        if not self._group:
            self._group = await self.client.evaluate(_JOIN, [self.key], [self._function])
        try:
            arguments: list[str | bytes] = [turn, self._group, self._consumer]
            return list(await self.client.evaluate(_TURN, self._keys, arguments))
        except SourceUnavailable:
            self._group = b""  # the stream may have been deleted, and its group with it
            raise

    def event(self, id: str, content: bytes) -> Event:
        flat = _flat_fields.decode(content.decode(errors="replace"))
        entry = {"Id": id, "Values": dict(zip(flat[::2], flat[1::2], strict=True))}
        value = Value("bytes" if self.binary else "string", msgspec.json.encode(entry))
        return Event(value, {"Key": self.key, **entry})
