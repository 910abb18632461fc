"""A payload's JSON, read as Azure's host reads it."""

import pytest

from funcyard_bindings.payloads import items
from funcyard_core.values import Value
from funcyard_host import expressions


@pytest.mark.parametrize(
    "text, messages",
    [
        ("['a','b']", ["a", "b"]),
        (" [{'é': 1}, null, /* note */ 2,]", ['{"é": 1}', "2"]),
        ("{'a': 'b'}", ['{"a": "b"}']),
        ('["\\ud83d", "\\ud83d\\ude00"]', ["\ufffd", "😀"]),
        ('{"a":1.50} ', ['{"a":1.50} ']),
        ("[not json]", ["[not json]"]),
        ("{name} has joined", ["{name} has joined"]),
        ('"quoted"', ['"quoted"']),
        ("[" * 5000, ["[" * 5000]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_messages_that_a_text_output_makes(text, messages):
    assert items(Value("string", text.encode())) == [each.encode() for each in messages]


@pytest.mark.parametrize(
    "payload, filled",
    [
        (b'{"a": 1.0}', "1"),
        (b'{"a": 1.50}', "1.5"),
        (b'{"a": 1e-7}', "1E-07"),
        (b'{"a": true}', "True"),
        (b"{a: 'x', /* note */}", "x"),
        (b'\xef\xbb\xbf{"a": "x"}', "x"),
        (b" " * 100 + b'{"a": "x"}', "x"),
        (b'{"a": "x", "b": NaN}', "x"),
        (b'{"a": "\xe9"}', "\ufffd"),
    ],
)
def test_a_field_in_an_expression(payload, filled):
    data = expressions.binding_data({}, Value("string", payload))
    assert expressions.expand("{A}", data, "work") == filled
