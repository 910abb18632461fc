"""`azure.functions` requests and responses.

The library's converters are not used here: they wrap and unwrap every header, merge repeated
ones, and change the response object, which an app may return more than once.
"""

import functools
import re
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any

from funcyard_worker import cookies, spool
from funcyard_worker.outbox import Headers

MakeRequest = Callable[[Sequence[Any], bytes], Any]
_new: Callable[[Any], Any] = object.__new__

TEXT: Headers = (("content-type", "text/plain; charset=utf-8"),)
# Azure's host unwraps a text that is a JSON string, or a JSON object with a body.
_MAY_BE_WRAPPED = re.compile(r'\s*("|\{.*?"body"\s*:)', re.IGNORECASE | re.DOTALL)
_MAX_WRAPPED_CHARACTERS = 16 << 20


def _filled(query: dict[str, str]) -> dict[str, str]:
    """The query without its empty keys, such as `?page=`, which Azure's host drops for Python."""
    return {key: text for key, text in query.items() if text} if "" in query.values() else query


@functools.cache
def request_maker(library: Any) -> MakeRequest:
    request_class, headers_class = library.http.HttpRequest, library._http.HttpRequestHeaders

    def construct(message: Sequence[Any], body: bytes) -> Any:
        method, url, headers, query, route = message[3:8]
        return request_class(
            method,
            url,
            headers=headers,
            params=_filled(query),
            route_params=route,
            body_type="bytes",
            body=body,
        )

    def fill(message: Sequence[Any], body: bytes) -> Any:
        headers, request = _new(headers_class), _new(request_class)
        headers.__http_headers__ = message[5]  # their names are in lower case already
        request._HttpRequest__method = message[3]
        request._HttpRequest__url = message[4]
        request._HttpRequest__headers = headers
        request._HttpRequest__params = MappingProxyType(_filled(message[6]) if message[6] else {})
        request._HttpRequest__route_params = MappingProxyType(message[7])
        request._HttpRequest__body_bytes = body
        request._HttpRequest__form_parsed = False
        request._HttpRequest__body_type = "bytes"
        request._HttpRequest__body_str = None
        return request

    # The constructors cost a quarter of a trivial call. Skip them if this version of the library
    # would build the very same object.
    sample = ("http", 0, "", "GET", "http://host/", {"a": "b"}, {"c": "d"}, {"e": "f"})
    built, filled = construct(sample, b"g"), fill(sample, b"g")
    same = vars(built.headers) == vars(filled._HttpRequest__headers) and vars(built) == vars(filled)
    return fill if same else construct


@functools.lru_cache(maxsize=64)
def _content_type(mimetype: str, charset: str) -> Headers:
    text = mimetype.startswith("text/")
    return (("content-type", f"{mimetype}; charset={charset}" if text else mimetype),)


def is_large_text(text: str) -> bool:
    """Whether to stream a returned text as the body, instead of having the host unwrap it."""
    if len(text) <= spool.LARGE_BYTES:
        return False
    return len(text) > _MAX_WRAPPED_CHARACTERS or not _MAY_BE_WRAPPED.match(text)


def read_response(response: Any) -> tuple[int, Headers, bytes]:
    status = int(response.status_code)
    if not 100 <= status <= 999:
        raise ValueError(f"{status} is not an HTTP status code.")
    given = response.headers
    if not given:
        return status, _content_type(response.mimetype, response.charset), response.get_body()
    headers: list[tuple[str, str]] = []
    for name, value in given.items():
        if name.lower() == "set-cookie":
            headers += [(name, cookie) for cookie in cookies.split(value)]
        else:
            headers.append((name, str(value)))
    if "content-type" not in given:
        headers += _content_type(response.mimetype, response.charset)
    return status, tuple(headers), response.get_body() or b""
