"""An app's workload identity."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class WorkloadIdentity:
    """The app's own service account, for connections that name no secret."""

    client_id: str
    tenant_id: str
    authority_host: str
    token: Callable[[], Awaitable[str]]
