"""The FrontEnd's own answers."""

from aiohttp import web


class Refusal(Exception):
    """Ends a request with this status. Clients see the text."""

    def __init__(self, status: int, text: str, *, retry_after_s: int | None = None) -> None:
        super().__init__(text)
        self.status = status
        self.retry_after_s = retry_after_s

    def response(self) -> web.Response:
        headers = {"X-Content-Type-Options": "nosniff"}
        if self.retry_after_s is not None:
            headers["Retry-After"] = str(self.retry_after_s)
        return web.Response(status=self.status, text=f"{self}\n", headers=headers)


def too_large(limit: int) -> Refusal:
    return Refusal(
        413,
        f"The body is over this app's limit of {limit} bytes. Send less, or raise the app setting "
        "FUNCTIONS_REQUEST_BODY_SIZE_LIMIT.",
    )


def client_gone() -> Refusal:
    return Refusal(499, "The client hung up.")
