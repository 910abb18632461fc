"""The operator's use of tokens, against the real API server. No token leaves the cluster."""

import base64
import json

import pytest

from funcyard_controller.driver import Caller
from funcyard_kube.objects import SERVICE_ACCOUNTS
from funcyard_operator.config import Config
from funcyard_operator.identity import Identities
from tests.support.cluster import wait
from tests.support.local import resource


@pytest.fixture
def identities(api, cluster):
    return Identities(api, Config(namespace=cluster.system.name, host_image="", stacks={}), {}.get)


async def test_an_apps_queue_is_read_as_the_apps_own_account(identities, module_namespace):
    account = resource("ServiceAccount", "orders")
    account["metadata"]["annotations"] = {"azure.workload.identity/client-id": "a-client"}
    module_namespace.apply(account)
    identity = await identities.workload_identity(module_namespace.name, "orders")
    claims = json.loads(base64.urlsafe_b64decode((await identity.token()).split(".")[1] + "=="))
    assert identity.client_id == "a-client"
    assert claims["sub"] == f"system:serviceaccount:{module_namespace.name}:orders"
    assert claims["aud"] == ["api://AzureADTokenExchange"]
    assert await identities.workload_identity(module_namespace.name, "absent") is None


async def test_only_the_frontends_own_token_is_a_frontends(
    api, identities, cluster, module_namespace
):
    async def identify(namespace, audiences):
        where = (SERVICE_ACCOUNTS, namespace.name, "funcyard-frontend", "token")
        answer = await api.request("POST", *where, body={"spec": {"audiences": audiences}})
        return await identities.identify(answer["status"]["token"])

    module_namespace.apply(resource("ServiceAccount", "funcyard-frontend"))
    assert await identify(cluster.system, ["funcyard"]) == Caller("frontend")
    assert await identify(cluster.system, []) is None
    assert await identify(module_namespace, ["funcyard"]) is None
    assert await identities.identify("not a token") is None


def test_pods_follow_a_change_of_their_accounts_identity(namespace):
    def annotate(client_id):
        account = resource("ServiceAccount", "orders")
        account["metadata"]["annotations"] = {"azure.workload.identity/client-id": client_id}
        namespace.apply(account)

    def client_id():
        return app.post("/api/shell", "echo $AZURE_CLIENT_ID").json()["output"]

    annotate("first")
    app = namespace.app(serviceAccountName="orders", scale={"alwaysReadyInstances": 1}).wait_ready()
    assert client_id() == "first"
    annotate("second")
    wait(lambda: client_id() == "second", "an instance with the new identity", 45)
