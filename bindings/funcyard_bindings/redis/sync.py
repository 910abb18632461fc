"""The sync: the one script call that settles, renews and claims a list's or a stream's events.

Events that end together so cost one round trip, which also brings their successors. The scripts
(in `lists` and `streams`) store each event's attempts and report them, and decide nothing by them.
A request is safe to send again if its reply is lost.
"""

from msgspec import Struct

MOST_IN_A_SYNC = 1000  # Lua cannot pass many thousands of arguments to a command


class Release(Struct):
    """An event that is to be delivered again."""

    id: str
    failures: int
    at_once: bool = True  # or else when a whole lease has passed


class Request(Struct):
    """A script's first argument. The script acts on the fields in this order."""

    lease_ms: int
    done: list[str]
    renew: list[str]
    release: list[Release]
    poison: list[str]
    leaving: bool
    due_room: int  # how many to claim of the events that were released, or whose lease ran out
    room: int  # how many new events to claim, if none was due


class Summary(Struct, frozen=True):
    """What a script reports beside the contents of the events that it has claimed."""

    ids: tuple[str, ...] = ()  # here, because the client is slow to read each element of a reply
    attempts: tuple[tuple[int, int], ...] = ()  # failures and losses, if the claimed ones were due
    refused: bool = False  # the poison key would not take an event
    missing: bool = False  # an event was deleted before its next attempt


# Each script begins with this, and returns `reply()`: {summary, content, content, ...}.
#
# Its first command must be a write that needs no memory, even one that changes nothing. At
# maxmemory Redis refuses a script whose first write needs some, but lets one that has begun finish.
PRELUDE = """
local request = cjson.decode(ARGV[1])
local summary, claimed = {}, {''}

local function claim(id, content)
  summary.ids = summary.ids or {}
  table.insert(summary.ids, id)
  table.insert(claimed, content)
end

local function claim_again(id, content, failures, losses)
  summary.attempts = summary.attempts or {}
  table.insert(summary.attempts, {failures, losses})
  claim(id, content)
end

local function reply()
  if next(summary) then claimed[1] = cjson.encode(summary) end
  return claimed
end
"""
