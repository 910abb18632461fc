"""Keeping a worker's traces of its own work out of the app's log.

The Java and PowerShell workers print them for Azure's host to filter out. Here their output goes
straight to the container's log.
"""

import shlex

from funcyard_host.channels.base import AppContext
from funcyard_host.channels.functionrpc import java, powershell
from funcyard_host.logs import DEBUG

_PATTERNS = {"java": java.OWN_OUTPUT, "powershell": powershell.OWN_OUTPUT}
# Not every `grep` can pass lines on at once.
_FILTER = """\
if echo | grep -aq --line-buffered '' 2>/dev/null &&
    rm -f "$FUNCYARD_SLOT/stdout" && mkfifo "$FUNCYARD_SLOT/stdout"; then
    (grep -avE --line-buffered {pattern} <"$FUNCYARD_SLOT/stdout" &)
    exec >"$FUNCYARD_SLOT/stdout"
fi"""


def output_filter(stack: str, app: AppContext) -> str:
    """Shell lines to run before the worker. With Debug logs it is left to say everything."""
    if stack not in _PATTERNS or app.log_level <= DEBUG:
        return ""
    return _FILTER.format(pattern=shlex.quote(_PATTERNS[stack]))
