"""Who a caller is, and the Azure identity of an app's service account."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from funcyard_bindings.contract import WorkloadIdentity
from funcyard_controller.driver import Caller
from funcyard_core.errors import SourceUnavailable
from funcyard_operator.api import SERVICE_ACCOUNTS, TOKEN_REVIEWS, Api, ApiError, Json
from funcyard_operator.config import FRONTEND_ACCOUNT, TOKEN_AUDIENCE, Config
from funcyard_operator.pod_options import OUR_PREFIX

AZURE_AUDIENCE = "api://AzureADTokenExchange"
CLIENT_ID = "azure.workload.identity/client-id"
TENANT_ID = "azure.workload.identity/tenant-id"


@dataclass(frozen=True)
class AzureAccount:
    client_id: str
    tenant_id: str
    authority_host: str


def caller_from_review(
    status: Json, namespace: str, pod_uid: Callable[[str], str | None]
) -> Caller | None:
    """`namespace` is the operator's, and `pod_uid` knows the instances."""
    # An authenticator that ignores audiences leaves them out of its answer.
    if not status.get("authenticated") or TOKEN_AUDIENCE not in status.get("audiences", []):
        return None
    user = status["user"]
    match user["username"].split(":"), user.get("extra", {}):
        case ["system", "serviceaccount", *account], _ if account == [namespace, FRONTEND_ACCOUNT]:
            return Caller("frontend")
        case ["system", "serviceaccount", its_namespace, _], {
            "authentication.kubernetes.io/pod-name": [pod],
            "authentication.kubernetes.io/pod-uid": [uid],
        } if pod_uid(f"{its_namespace}/{pod}") == uid:
            return Caller("host", f"{its_namespace}/{pod}")
    return None


class Identities:
    def __init__(self, api: Api, config: Config, pod_uid: Callable[[str], str | None]) -> None:
        self._api = api
        self._config = config
        self._pod_uid = pod_uid
        # Anyone can ask for a review, so they never take all of the API client's turns.
        self._reviews = asyncio.Semaphore(8)

    async def identify(self, token: str) -> Caller | None:
        if not token:
            return None
        body = {"spec": {"token": token, "audiences": [TOKEN_AUDIENCE]}}
        async with self._reviews:
            review = await self._api.request("POST", TOKEN_REVIEWS, body=body)
        return caller_from_review(review["status"], self._config.namespace, self._pod_uid)

    async def azure_account(self, namespace: str, name: str | None) -> AzureAccount | None:
        if name is None or (namespace == self._config.namespace and name.startswith(OUR_PREFIX)):
            return None
        account = await self._api.get(SERVICE_ACCOUNTS, namespace, name)
        annotations = account["metadata"].get("annotations", {}) if account else {}
        if CLIENT_ID not in annotations:
            return None
        defaults = self._config.workload_identity
        return AzureAccount(
            annotations[CLIENT_ID],
            annotations.get(TENANT_ID, defaults.tenant_id),
            defaults.authority_host,
        )

    async def workload_identity(self, namespace: str, name: str | None) -> WorkloadIdentity | None:
        azure = await self.azure_account(namespace, name)
        if name is None or azure is None:
            return None
        cached, good_until_s = "", 0.0

        async def token() -> str:
            nonlocal cached, good_until_s
            if time.time() >= good_until_s:
                status = await self._request_token(namespace, name)
                expires_s = datetime.fromisoformat(status["expirationTimestamp"]).timestamp()
                cached, good_until_s = status["token"], expires_s - 300
            return cached

        return WorkloadIdentity(azure.client_id, azure.tenant_id, azure.authority_host, token)

    async def _request_token(self, namespace: str, name: str) -> Json:
        body = {"spec": {"audiences": [AZURE_AUDIENCE], "expirationSeconds": 3600}}
        try:
            answer = await self._api.request(
                "POST", SERVICE_ACCOUNTS, namespace, name, "token", body=body
            )
        except ApiError as error:
            raise SourceUnavailable(f"No token for the service account {name}: {error}") from None
        status: Json = answer["status"]
        return status
