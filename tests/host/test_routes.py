import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from funcyard_core.errors import AppConfigError
from funcyard_host.aspnet.query import parse_query
from funcyard_host.aspnet.router import Router
from funcyard_host.aspnet.template import parse_template

GUID = "cd2c1638-1638-72d5-1638-deadbeef1638"
quick = settings(derandomize=True, max_examples=300, deadline=None, database=None)


def router(*templates):
    return Router((parse_template(text), frozenset(), text) for text in templates)


MATCHES = [
    ("items", "/ITEMS/", {}),
    ("items", "/items/1", None),
    ("items", "//items", None),
    ("", "/", {}),
    ("items/{id}", "/items/AbC", {"id": "AbC"}),
    ("items/{id}", "/items", None),
    ("items/{id?}", "/items", {}),
    ("items/{id:int?}", "/items/x", None),
    ("items/{id=7}", "/items", {"id": "7"}),
    ("{a?}/{b?}", "/1", {"a": "1"}),
    ("{a?}/end", "/", None),
    ("files/{*rest}", "/files", {}),
    ("files/{*rest}", "/files/a//b/", {"rest": "a//b/"}),
    ("files/{**rest:required}", "/files", None),
    ("{name}.{ext}", "/a.b.TXT", {"name": "a.b", "ext": "TXT"}),
    ("{name}.{ext}", "/plain", None),
    ("{name}.{ext?}", "/plain", {"name": "plain"}),
    ("v{n:int}-x", "/V12-X", {"n": "12"}),
    ("v{n}", "/v", None),
    ("{id:int:min(1)}", "/0", None),
    ("{id:int}", "/2147483648", None),
    ("{id:long}", "/2147483648", {"id": "2147483648"}),
    ("{id:range(1,5)}", "/5", {"id": "5"}),
    ("{id:max(5)}", "/6", None),
    ("{on:bool}", "/TRUE", {"on": "TRUE"}),
    ("{x:decimal}", "/-1,000.01", {"x": "-1,000.01"}),
    ("{x:decimal}", "/1e5", None),
    ("{x:double}", "/1e5", {"x": "1e5"}),
    ("{id:guid}", f"/{GUID}", {"id": GUID}),
    ("{at:datetime}", "/2016-12-31 7:32pm", {"at": "2016-12-31 7:32pm"}),
    ("{at:datetime}", "/soon", None),
    ("{s:alpha:length(2,3)}", "/ab1", None),
    ("{s:minlength(2):maxlength(2)}", "/ab", {"s": "ab"}),
    (r"{s:regex(^\d{{3}}-(a|b)$)}", "/123-B", {"s": "123-B"}),
    ("{*path:file}", "/a/b.css", {"path": "a/b.css"}),
    ("{*path:nonfile}", "/a/b.css", None),
    ("café/{who}", "/CAF%C3%89/J%C3%BCrgen%20M+", {"who": "Jürgen M+"}),
    ("{one}", "/a%2Fb", {"one": "a%2Fb"}),
    ("{one}", "/100%2525", {"one": "100%25"}),
    ("{one}", "/caf%E9-%C3%A9%c3", {"one": "caf%E9-é%c3"}),
    ("{x:decimal}", "/1-", {"x": "1-"}),
    ("{x:double}", "/-Infinity", {"x": "-Infinity"}),
    ("{id:guid}", f"/({GUID})", {"id": f"({GUID})"}),
    ("{id:guid}", f"/{GUID})", None),
    ("{s:length(2)}", "/😀", {"s": "😀"}),
    ("b", "/a/%2e%2E/./b", {}),
]


@pytest.mark.parametrize("template, path, values", MATCHES)
def test_a_route_matches_as_on_azure(template, path, values):
    assert router(template).find("GET", path) == (None if values is None else (template, values))


# As ASP.NET Core 10's own constraint judged them.
DATES = (
    "2024-1-5|2024-01|01-2024|1-5|1-5-24|5-13-2024|2024.01.05|2024/1/5|2024-02-29|January 2024|"
    "5-Jan-2024|Jan 5, 2024|Fri, 05 Jan 2024|2024-1-5T10:30|2024-01-05T10:30:15.123Z|"
    "2024-01-05T10:30:15-0800|5 Jan 2024 10:30:15 GMT|2024-01-05 7pm|2024-01-05Z|10:30"
)
NOT_DATES = (
    "20240105|2024|13-5|13-5-2024|2023-02-29|2024-W01-1|Jan|Mon, 05 Jan 2024|January 5th, 2024|"
    "0000-01-01|10000-1-1|2024-01-05T10|2024-01-05 24:00|2024-01-05 13:00 AM|1-5-2024T10:30|"
    "2024-01 10:30|2024-01-05 10:30 UTC"
)


def test_datetime_takes_what_dotnet_parses():
    find = router("{*at:datetime}").find
    assert [text for text in DATES.split("|") if not find("GET", f"/{text}")] == []
    assert [text for text in NOT_DATES.split("|") if find("GET", f"/{text}")] == []


def test_the_first_route_wins_however_general():
    assert router("{*all}", "items").find("GET", "/items")[0] == "{*all}"
    assert router("{n:int}", "{s}", "x").find("GET", "/x")[0] == "{s}"


def test_a_wrong_method_falls_through():
    routes = [(parse_template("a"), frozenset({method}), method) for method in ("GET", "PUT")]
    assert Router(routes).find("PUT", "/a") == ("PUT", {})
    assert Router(routes).find("POST", "/a") is None


@pytest.mark.parametrize(
    "template",
    [
        "{*a}/b",
        "{a}{b}",
        "{a}/{A}",
        "a//b",
        "{a",
        "a?b",
        "{}",
        "{a:nope}",
        "{a:min}",
        "{a:regex(()}",
    ],
)
def test_a_bad_template_is_explained(template):
    with pytest.raises(AppConfigError, match="is not valid: "):
        parse_template(template)


@quick
@given(st.text("ab/{}*?=:.()1", max_size=14), st.text("ab/.%2F1İ", max_size=10))
def test_any_template_is_refused_or_routes_any_path(template, path):
    with contextlib.suppress(AppConfigError):
        found = router(template).find("GET", f"/{path}")
        assert found is None or all(found[1].values()) or "=" in template


@quick
@given(st.lists(st.sampled_from(["a", "b", "{x}", "a/{y?}", "{x}/b", "a/{*z}", "{*z}", "b/a"])))
def test_the_tree_agrees_with_trying_each_route_in_turn(templates):
    for path in ("/", "/a", "/b", "/a/b", "/b/a", "/a/b/c"):
        alone = (router(template).find("GET", path) for template in templates)
        assert router(*templates).find("GET", path) == next(filter(None, alone), None)


def test_a_query_is_decoded_and_its_repeats_joined():
    assert parse_query("a=1&a=2&e=&f&s=x+y%26%C3%A9&") == {
        "a": "1,2",
        "e": "",
        "f": "",
        "s": "x y&é",
    }


@pytest.mark.parametrize(
    "text, query",
    [
        ("a=1&A=2", {"A": "1,2"}),
        ("a=&a=1&a=&a=2", {"a": "1,2"}),
        ("%E9=%e9%C3%A9%C3+%zz%", {"%E9": "%e9é%C3 %zz%"}),
        ("a=%25E9%E9", {"a": "%E9%E9"}),
    ],
)
def test_a_query_is_read_as_aspnet_core_reads_it(text, query):
    assert parse_query(text) == query


def test_binding_data_takes_the_last_of_a_repeated_key():
    assert parse_query("a=1&a=2", last_wins=True) == {"a": "2"}
