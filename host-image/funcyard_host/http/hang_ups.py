"""Telling calls that their clients have left."""

from collections.abc import Container

from funcyard_host.http.call import HttpCall
from funcyard_host.http.session import Session
from funcyard_host.pool import Pool


def tell_hang_ups(pool: Pool, session: Session, request_ids: Container[int] | None) -> None:
    """Tell these requests' calls that their clients have left. None means all the session's.

    The workers' calls are searched, since an index by request id would slow every request.
    Calls that stream, or may wait for a worker, hear from their session instead.
    """
    for worker in pool.workers:
        for call in list(worker.calls.values()):
            if not isinstance(call, HttpCall) or call.session is not session:
                continue
            if request_ids is None or call.request.id in request_ids:
                call.hang_up()
