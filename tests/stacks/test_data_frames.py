"""Joined DATA frames say what the client's own did, wherever its bytes are cut into reads."""

import random

import pytest
from hyperframe.frame import DataFrame, Frame, PingFrame

from funcyard_host.channels.functionrpc.data_frames import DataFrameJoiner

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def frames_of(data):
    assert data.startswith(PREFACE)
    view, frames = memoryview(data)[len(PREFACE) :], []
    while view:
        frame, length = Frame.parse_frame_header(view[:9])
        frame.parse_body(view[9 : 9 + length])
        frames.append(frame)
        view = view[9 + length :]
    return frames


def meaning(frames):
    """Each stream's bytes in a row, and every other frame as it is."""
    said = []
    for frame in frames:
        if not isinstance(frame, DataFrame) or frame.flags:
            said.append((None, frame.serialize()))
        elif said and said[-1][0] == frame.stream_id:
            said[-1] = (frame.stream_id, said[-1][1] + frame.data)
        else:
            said.append((frame.stream_id, frame.data))
    return said


def any_frame(rng):
    if rng.random() < 0.1:
        return PingFrame(opaque_data=rng.randbytes(8))
    flags = rng.choice([[]] * 8 + [["END_STREAM"], ["PADDED"]])
    data = rng.randbytes(rng.choice([0, 1, 9, 70, 70, 70, 5000, 16000]))
    return DataFrame(
        rng.choice([1, 1, 1, 3]), data, flags=flags, pad_length=3 * ("PADDED" in flags)
    )


@pytest.mark.parametrize("seed", range(20))
def test_the_meaning_is_kept_and_no_frame_grows_too_large(seed):
    rng = random.Random(seed)
    sent = [any_frame(rng) for _ in range(200)]
    data, joiner, passed = PREFACE + b"".join(f.serialize() for f in sent), DataFrameJoiner(), b""
    while data:
        size = rng.choice([1, 4, 9, 100, 1000, 50_000])
        passed, data = passed + joiner.join(data[:size]), data[size:]
    assert meaning(frames_of(passed)) == meaning(sent)
    assert max(frame.body_len for frame in frames_of(passed)) <= 16384


def test_a_read_of_small_messages_becomes_one_frame():
    read = PREFACE + b"".join(DataFrame(1, b"%d," % n).serialize() for n in range(3))
    assert [frame.data for frame in frames_of(DataFrameJoiner().join(read))] == [b"0,1,2,"]
