"""The `redisStreamTrigger` binding: a consumer group for the function, a consumer an instance."""

from typing import Any

import msgspec

from funcyard_bindings.contract import Binding, BindingContext, Event
from funcyard_bindings.payloads import text_of
from funcyard_bindings.redis.claiming import ClaimingTrigger
from funcyard_bindings.redis.client import Script
from funcyard_bindings.redis.text import original_bytes
from funcyard_bindings.redis.turn import PRELUDE
from funcyard_core.errors import SourceUnavailable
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
  -- Redis 6.0 has no range that leaves out its start.
  local last = group['last-delivered-id']
  local entries = redis.call('XRANGE', stream, last, '+', 'COUNT', most + 1)
  return #entries - (entries[1] and entries[1][1] == last and 1 or 0)
end
if unread(1) == 0 then return group.pending end
-- Redis 6 keeps no lag, and Redis 7 loses it when entries are deleted.
return group.pending + math.max(1, group.lag or unread(1000))
"""
)

_JOIN = Script(
    _FIND_GROUP
    + """
redis.call('XACK', stream, ARGV[1], '0-0') -- changes nothing, and lets the rest past maxmemory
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

# The counts live in the group's own record of a pending entry. Its deliveries are 1 + its failures,
# its consumer's name ends in '#' and its lapses, and a failed one was last delivered in 1970.
_TURN = Script(
    PRELUDE
    + """
local stream, poison, group, consumer = KEYS[1], KEYS[2], ARGV[2], ARGV[3]
local FAILED_IDLE_MS, PAGE = 1e12, 100

-- Sets when an entry was last delivered, unless another instance has taken it over.
local function touch(id, how, ms)
  local pending = redis.call('XPENDING', stream, group, id, id, 1)[1]
  if not pending then return false end
  if string.gsub(pending[2], '#%d+$', '') ~= consumer then return true end
  return #redis.call('XCLAIM', stream, group, pending[2], 0, id, how, ms, 'JUSTID') > 0
end

local function try_again(id, owner, idle_ms, deliveries)
  local entry = redis.call('XRANGE', stream, id, id)[1]
  if not entry then
    note('missing')
    return redis.call('XACK', stream, group, id)
  end
  local failed = idle_ms > FAILED_IDLE_MS
  local failures = deliveries - (failed and 0 or 1)
  local lapses = tonumber(string.match(owner, '#(%d+)$') or 0) + (failed and 0 or 1)
  retry(failures, lapses, function()
    local name = lapses > 0 and consumer .. '#' .. lapses or consumer
    redis.call('XCLAIM', stream, group, name, 0, id, 'RETRYCOUNT', failures + 1, 'JUSTID')
    return id, cjson.encode(entry[2])
  end, function()
    redis.call('XADD', poison, '*', unpack(entry[2]))
    redis.call('XACK', stream, group, id)
  end)
end

redis.call('XACK', stream, group, '0-0', unpack(turn.done))
for _, id in ipairs(turn.held) do touch(id, 'IDLE', 0) end
for _, id in ipairs(turn.failed) do
  if not touch(id, 'TIME', 1) then note('missing') end
end

-- Redis 6.0 can neither select by idle time nor leave out a range's start.
local last = turn.scan and '-'
while last and room > 0 do
  local page = redis.call('XPENDING', stream, group, last, '+', PAGE)
  for _, pending in ipairs(page) do
    if room > 0 and pending[1] ~= last and pending[3] >= turn.lease_ms then
      try_again(unpack(pending))
    end
  end
  last = #page == PAGE and page[PAGE][1]
end

if room > 0 then
  local read = redis.call(
    'XREADGROUP', 'GROUP', group, consumer, 'COUNT', room, 'STREAMS', stream, '>')
  for _, entry in ipairs(read and read[1][2] or {}) do claim(entry[1], cjson.encode(entry[2])) end
end
return reply()
"""
)

_flat_fields = msgspec.json.Decoder(list[str])


class StreamTrigger(ClaimingTrigger):
    def __init__(self, function: str, binding: Binding, context: BindingContext) -> None:
        super().__init__(function, binding, context)
        self._function, self._consumer = function, context.instance
        self._keys = [self.key, self.poison_key]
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
        text = text_of(content)
        flat = _flat_fields.decode(text or content.decode(errors="replace"))
        entry = {"Id": id, "Values": dict(zip(flat[::2], flat[1::2], strict=True))}
        value = Value("bytes" if self.binary else "string", msgspec.json.encode(entry))
        lost = {} if text else original_bytes(self.key, self.original(content))
        return Event(value, {"Key": self.key, **entry, **lost})

    def original(self, content: bytes) -> dict[str, bytes]:
        # Lua's JSON leaves bytes as they are, and Latin-1 has a letter for each.
        flat = [text.encode("latin-1") for text in _flat_fields.decode(content.decode("latin-1"))]
        names = (name.decode(errors="replace") for name in flat[::2])
        return dict(zip(names, flat[1::2], strict=True))
