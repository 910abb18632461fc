"""Finds out whose service account token a caller has shown."""

from dataclasses import dataclass

from funcyard_kube.api import Api
from funcyard_kube.objects import TOKEN_REVIEWS, Json

# Pods get tokens for this audience alone, so that one shown to funcyard is of no use elsewhere.
TOKEN_AUDIENCE = "funcyard"


@dataclass(frozen=True)
class TokenOwner:
    """A service account, and the pod that its token is bound to, if there is one."""

    namespace: str
    account: str
    pod: str = ""
    pod_uid: str = ""


async def review_token(api: Api, token: str) -> TokenOwner | None:
    """None unless the token is a service account's, is valid and was made for funcyard."""
    body = {"spec": {"token": token, "audiences": [TOKEN_AUDIENCE]}}
    review = await api.request("POST", TOKEN_REVIEWS, body=body)
    return owner_from_review(review.get("status", {}))


def owner_from_review(status: Json) -> TokenOwner | None:
    # An authenticator that ignores audiences leaves them out of its answer.
    if not status.get("authenticated") or TOKEN_AUDIENCE not in status.get("audiences", ()):
        return None
    match status["user"]["username"].split(":"), status["user"].get("extra", {}):
        case ["system", "serviceaccount", namespace, account], {
            "authentication.kubernetes.io/pod-name": [pod],
            "authentication.kubernetes.io/pod-uid": [uid],
        }:
            return TokenOwner(namespace, account, pod, uid)
        case ["system", "serviceaccount", namespace, account], _:
            return TokenOwner(namespace, account)
    return None
