"""Joining the small DATA frames of one read, before h2 is given it.

A worker sends each message in a frame of its own, and h2 spends more on a frame than the host does
on the rest of a call's answer. Where one DATA frame ends and the next begins means nothing in
HTTP/2, and flow control counts only their contents.
"""

import struct

_PREFACE_BYTES = 24  # what a client sends before its first frame
_HEADER = struct.Struct(">IBI")  # a frame's length and type; its flags; its stream
_MAX_JOINED_BYTES = 16384  # the size of frame that HTTP/2 allows before any setting


class DataFrameJoiner:
    """Follows the frames that a client sends. It leaves every check to h2."""

    def __init__(self) -> None:
        self._owed = _PREFACE_BYTES  # the rest of a frame whose start has been passed on
        self._held = b""  # the start of a frame's header

    def join(self, data: bytes) -> bytes:
        """The next read, with each run of whole, unflagged DATA frames of a stream made one."""
        data = self._held + data
        size, start = len(data), self._owed
        if start >= size:
            self._owed -= size
            return data
        pieces: list[bytes] = []
        passed = 0
        while start + _HEADER.size <= size:
            contents, stream, end = _run(data, start)
            if len(contents) > 1:
                joined = b"".join(contents)
                pieces += (data[passed:start], _HEADER.pack(len(joined) << 8, 0, stream), joined)
                passed = end
            start = end
        self._owed, self._held = max(start - size, 0), data[start:]
        return b"".join([*pieces, data[passed:start]])


def _run(data: bytes, start: int) -> tuple[list[bytes], int, int]:
    """The contents, stream and end of the run of DATA frames that starts there.

    If none does, there are no contents, and the end is that of the one frame.
    """
    length_and_type, flags, stream = _HEADER.unpack_from(data, start)
    contents: list[bytes] = []
    limit, own_stream = min(len(data), start + _MAX_JOINED_BYTES), stream
    while True:
        end = start + _HEADER.size + (length_and_type >> 8)
        if length_and_type & 0xFF or flags or stream != own_stream or end > limit:
            return contents, own_stream, start if contents else end
        contents.append(data[start + _HEADER.size : end])
        if end + _HEADER.size > limit:
            return contents, own_stream, end
        start = end
        length_and_type, flags, stream = _HEADER.unpack_from(data, start)
