"""A trace that the platform begins must be one that an app's own exporter records."""

import pytest
from opentelemetry.exporter.otlp.proto.http import trace_exporter
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from funcyard_core.tracing import Tracing


@pytest.mark.parametrize(
    "incoming, flags",
    [
        ({}, "01"),
        ({"traceparent": "nonsense"}, "01"),
        ({"traceparent": f"00-{1:032}-{1:016}-00"}, "00"),
    ],
)
def test_a_new_trace_is_sampled_and_a_callers_choice_is_kept(monkeypatch, incoming, flags):
    monkeypatch.setattr(trace_exporter, "OTLPSpanExporter", InMemorySpanExporter)
    headers = dict(incoming)
    Tracing("test", "test").begin("call", headers, {}, http=True)
    assert headers["traceparent"].rpartition("-")[2] == flags
