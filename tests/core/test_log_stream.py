"""Logs, when their reader is slow, has stopped or has gone."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from funcyard_core import log_stream
from funcyard_core.log_stream import LogStream

LINES = [b"%0999d\n" % number for number in range(1000)]


@pytest.fixture
def pipe(monkeypatch):
    monkeypatch.setattr(log_stream, "MAX_QUEUED_BYTES", 100_000)
    source, sink = os.pipe()
    with open(source, "rb") as reader, open(sink, "wb"):
        yield LogStream(sink, lambda text: f"{text}\n".encode()), reader


def test_a_reader_that_keeps_reading_loses_nothing(pipe, monkeypatch):
    monkeypatch.setattr(log_stream, "_PATIENCE_S", 60)
    stream, reader = pipe
    with ThreadPoolExecutor() as threads:
        read = threads.submit(lambda: [reader.readline() for _ in LINES])
        for line in LINES:
            stream.write(line)
        assert read.result() == LINES


def test_a_reader_that_stopped_is_told_how_much_it_lost(pipe):
    stream, reader = pipe
    for line in LINES:
        stream.write(line)
    kept = []
    while not (notice := re.match(rb"(\d+) log lines were dropped", line := reader.readline())):
        kept.append(line)
    assert 100 <= len(kept) < 200
    assert kept == LINES[: -int(notice[1])]
    stream.write(b"after\n")
    assert reader.readline() == b"after\n"
