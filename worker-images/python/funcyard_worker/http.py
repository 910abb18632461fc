"""`azure.functions` requests and responses.

The library's converters are passed over here: they wrap and unwrap every header, merge repeated
ones, and change the response, which an app may return more than once.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from funcyard_worker.outbox import Headers

MakeRequest = Callable[[Sequence[Any], bytes], Any]


def request_maker(library: Any) -> MakeRequest:
    request = library.http.HttpRequest

    def make(message: Sequence[Any], body: bytes) -> Any:
        return request(
            message[3],
            message[4],
            headers=message[5],
            params=message[6],
            route_params=message[7],
            body_type="bytes",
            body=body,
        )

    return make


@functools.lru_cache(maxsize=64)
def _content_type(mimetype: str, charset: str) -> Headers:
    text = mimetype.startswith("text/")
    return (("content-type", f"{mimetype}; charset={charset}" if text else mimetype),)


def read_response(response: Any) -> tuple[int, Headers, bytes]:
    status = int(response.status_code)
    if not 100 <= status <= 999:
        raise ValueError(f"{status} is not an HTTP status code.")
    given = response.headers
    if not given:
        return status, _content_type(response.mimetype, response.charset), response.get_body()
    headers = [(str(name), str(value)) for name, value in given.items()]
    if "content-type" not in given:
        headers += _content_type(response.mimetype, response.charset)
    return status, headers, response.get_body() or b""
