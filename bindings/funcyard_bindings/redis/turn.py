"""A turn: the one script that settles, renews and claims a list's or a stream's events.

An event comes due again in two ways, which are counted apart. A *failure* is the function's own. A
*lapse* is a lease that ran out because its instance died or was cut off, and says nothing of the
event: it may have been another's doing. After two lapses an event is run alone on its instance, so
that further ones are its own, and only then can they send it to poison.

A batch fails whole, so each of its events is tried again in a batch of one.
"""

from msgspec import Struct

from funcyard_bindings.delivery.policy import MAX_ATTEMPTS

MOST_IN_A_TURN = 1000  # Lua cannot pass many thousands of arguments to a command


class Turn(Struct):
    done: list[str]
    failed: list[str]
    held: list[str]  # to be renewed
    room: int  # how many to claim
    scan: bool  # whether to look for events that are due again
    busy: bool  # whether the instance is running any
    many: bool
    leaving: bool
    lease_ms: int
    attempts: int = MAX_ATTEMPTS


class Notes(Struct, frozen=True):
    """What a turn has to tell, beside its claims."""

    poisoned: int = 0
    refused: int = 0  # by the poison key
    missing: int = 0  # deleted while they were claimed
    more: bool = False  # others are due
    alone: bool = False  # nothing may run beside the one that was claimed


# Every turn's script begins so, and returns `reply()`: {notes, id, content, id, content, ...}.
#
# Its first command must be a write that needs no memory, even one that changes nothing. At
# maxmemory Redis refuses a script whose first write needs some, but lets one that has begun finish.
PRELUDE = """
local turn = cjson.decode(ARGV[1])
local room, notes, claimed = turn.room, {}, {''}
local SHARED_LAPSES = 2

local function note(name) notes[name] = (notes[name] or 0) + 1 end

local function claim(id, content)
  table.insert(claimed, id)
  table.insert(claimed, content)
  room = room - 1
end

local function reply()
  if next(notes) then claimed[1] = cjson.encode(notes) end
  return claimed
end

-- Decides on an event that is due again. `lease` stores its counts under a new lease, and returns
-- its id and content. `poison` moves it.
local function retry(failures, lapses, lease, poison)
  if failures >= turn.attempts or lapses >= SHARED_LAPSES + turn.attempts then
    notes.more = true
    if pcall(poison) then return note('poisoned') end
    lease()
    return note('refused')
  end
  local alone = lapses >= SHARED_LAPSES
  if alone or turn.many then
    if turn.busy or #claimed > 1 then
      room = 0
    else
      room, notes.alone = 1, alone
    end
  end
  if room > 0 then claim(lease()) end
  if room == 0 then notes.more = true end
end
"""
