"""How a request to the API server fails."""


class ApiError(Exception):
    """A request that failed. `status` is the HTTP status of the refusal, or 0 if there was none."""

    def __init__(self, status: int, message: str, *, retry_after_s: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after_s = retry_after_s


class Unreachable(ApiError):
    """A request that got no usable answer. If it was a write, the write may still have happened."""

    def __init__(self, cause: str) -> None:
        super().__init__(0, f"The API server did not answer: {cause}")
        self.cause = cause
