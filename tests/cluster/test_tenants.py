"""Two namespaces that do not trust each other. What a tenant tries, its function's code tries."""

import base64
import contextlib
import json
import re
import socket
import uuid

import pytest
from kubernetes.dynamic.exceptions import DynamicApiError

from funcyard_core.resources import APP_LABEL
from tests.support.cluster import name_of, wait
from tests.support.cluster_load import Load
from tests.support.ledger_cluster import new_subject
from tests.support.local import resource

ONE = {"alwaysReadyInstances": 1, "maximumInstances": 1, "preWarmedInstances": 0}
CUSTOM_NAME = f"shop-{uuid.uuid4().hex[:8]}.example"
TENANT = {
    "function_app.py": '''
    import contextlib, glob, json, logging, socket, struct
    import azure.functions as func

    app = func.FunctionApp(http_auth_level=func.AuthLevel.ANONYMOUS)

    @app.route(route="tokens")
    def tokens(req):
        """Every token in any container of the pod, whose processes share one namespace."""
        found = {}
        for pattern in ("run/*/token", "var/run/secrets/*/*/token"):
            for path in glob.glob(f"/proc/[0-9]*/root/{pattern}"):
                with contextlib.suppress(OSError), open(path) as file:
                    found[path.partition("/root")[2]] = file.read()
        return json.dumps(found)

    @app.route(route="say")
    def say(req):
        """Send messages in funcyard's framing, and return those that come before the hang-up."""
        address, port, messages = req.get_json()
        heard = []
        with socket.create_connection((address, port), 30) as peer, peer.makefile("rb") as stream:
            texts = [json.dumps(message).encode() for message in messages]
            peer.sendall(b"".join(struct.pack("<II", len(text), 0) + text for text in texts))
            with contextlib.suppress(ConnectionResetError):
                while head := stream.read(8):
                    if size := sum(struct.unpack("<II", head)):
                        heard.append(json.loads(stream.read(size)))
        return json.dumps(heard)

    @app.route(route="headers")
    def headers(req):
        return json.dumps(dict(req.headers))

    @app.route(route="large")
    def large(req):
        return "x" * (8 << 20)

    @app.route(route="storm")
    def storm(req):
        for number in range(500):
            logging.info("%d %s", number, "x" * 200)
        return "ok"
    '''
}
DEAD_QUEUES = {
    "function_app.py": """
    import azure.functions as func

    app = func.FunctionApp()
    for number in range(40):
        def job(job: func.QueueMessage): ...
        job.__name__ = f"job{number}"
        app.queue_trigger("job", f"jobs{number}", "AzureWebJobsStorage")(job)
    """
}


@pytest.fixture(scope="module")
def owner(module_namespace):
    """The app whose things the other tenant would like."""
    module_namespace.plan(minimumInstances=2)
    module_namespace.apply(resource("Secret", "orders", stringData={"VERSION": "secret"}))
    sources = [{"secretRef": {"name": "orders"}}]
    app = module_namespace.app(settingsFrom=sources, hostnames=[CUSTOM_NAME], scale=ONE)
    return app.wait_ready()


@pytest.fixture(scope="module")
def tenant(cluster, owner):
    """It has the same name as the owner's app, and so has its plan."""
    wait(lambda: len(owner.namespace.list("Pod")) == 2, "the owner's placeholder")
    with cluster.new_namespace() as namespace:
        yield namespace.app(files=TENANT, scale=ONE).wait_ready()


@pytest.fixture(scope="module")
def host_token(tenant):
    """As code has it that runs in the host's own process."""
    [pod] = tenant.wait_for_instances(1)
    return tenant.namespace.exec(name_of(pod), "host", "cat $FUNCYARD_TOKEN_FILE")


def master_key(app):
    data = app.namespace.get("Secret", f"{app.name}-funcyard-keys")["data"]
    return base64.b64decode(data["host.master"]).decode()


def queue_at(address, port):
    return {
        "AzureWebJobsStorage": f"QueueEndpoint=http://{address}:{port}/a;SharedAccessSignature=sig=a"
    }


def test_a_placeholder_serves_only_its_own_namespace(owner, tenant):
    [placeholder] = owner.namespace.list("Pod", f"!{APP_LABEL}")
    [pod] = tenant.wait_for_instances(1)
    assert name_of(pod).startswith("app-")
    assert (
        owner.namespace.list("Pod", f"!{APP_LABEL}")[0]["metadata"]["uid"]
        == placeholder["metadata"]["uid"]
    )


def test_a_host_name_cannot_be_taken(cluster, owner, tenant):
    names = [owner.host, CUSTOM_NAME, f"later.{owner.namespace.name}.localhost"]
    tenant.change(hostnames=names)
    tenant.wait_for_condition("Ready", "False", "HostnameTaken")
    assert tenant.status["hostnames"] == []
    for name in (owner.host, CUSTOM_NAME, f"{CUSTOM_NAME.upper()}.:80"):
        assert cluster.request(name, "GET", "/api/work").json()["version"] == "secret"
    assert cluster.request(names[2], "GET", "/").status == 404
    tenant.change(hostnames=None)
    tenant.wait_ready()


def test_a_secret_is_looked_for_only_in_the_apps_own_namespace(owner, tenant):
    paths = (f"{owner.namespace.name}/orders", f"../../{owner.namespace.name}/secrets/orders")
    for name in paths:
        with pytest.raises(DynamicApiError, match="secretRef"):
            tenant.namespace.app("borrower", settingsFrom=[{"secretRef": {"name": name}}])
    borrower = tenant.namespace.app("borrower", settingsFrom=[{"secretRef": {"name": "orders"}}])
    borrower.wait_for_condition("Ready", "False", "SettingsMissing")


def test_a_key_opens_only_its_own_app(owner, tenant):
    for path in ("/api/private", "/admin/host/keys"):
        for app, status in ((owner, 200), (tenant, 401)):
            assert owner.get(path, headers={"x-functions-key": master_key(app)}).status == status


def test_function_code_finds_no_token_and_kubernetes_refuses_its_hosts(cluster, tenant, host_token):
    assert tenant.get("/api/tokens").json() == {}
    reviews = cluster.api.resources.get(api_version="authentication.k8s.io/v1", kind="TokenReview")
    status = reviews.create(body={"spec": {"token": host_token}}).status
    assert not status.authenticated
    assert "audience" in status.error


def test_the_controller_takes_no_demand_from_a_tenant(cluster, owner, tenant, host_token):
    controller = cluster.system.get("Service", "funcyard-controller")["spec"]["clusterIP"]
    demand = {"type": "Demand", "requests": {f"{owner.namespace.name}/app": 1000}}
    posing = {"type": "FrontEndHello", "name": "frontend"}
    as_host = {
        "type": "HostHello",
        "address": "10.0.0.1",
        "port": 1,
        "frontendSecret": "",
        "hostSecret": "",
    }
    for hello in (
        [],
        [posing | {"token": ""}],
        [posing | {"token": host_token}],
        [as_host | {"token": "made up"}],
        [as_host | {"token": host_token}],
    ):
        said = json.dumps([controller, 7000, [*hello, demand]])
        assert tenant.post("/api/say", said).json() == []
    assert owner.condition("ScalingLimited")["status"] == "False"


def test_a_host_takes_orders_from_no_other_pod(owner, tenant, host_token):
    request = {
        "type": "request",
        "id": 1,
        "method": "GET",
        "origin": "http://a",
        "target": "/api/crash",
        "headers": {},
        "more": False,
    }
    attempts = [
        [request],
        [{"type": "greeting", "secret": ""}, request],
        [{"type": "greeting", "secret": host_token}, request],
        [
            {
                "type": "Assign",
                "namespace": "a",
                "app": "a",
                "revision": "a",
                "package": {},
                "settings": {},
                "keys": {},
            }
        ],
        [{"type": "hello"}],  # as a worker
    ]
    before = owner.get("/api/work").json()
    for pod in owner.namespace.list("Pod"):  # its instance and its placeholder
        for messages in attempts:
            said = json.dumps([pod["status"]["podIP"], 7070, messages])
            assert tenant.post("/api/say", said).json() == []
    assert owner.get("/api/work").json() == before


def test_an_instance_listens_only_on_its_link_and_its_metrics(owner):
    """Workers reach their host by a Unix socket, which no other pod has."""
    table = owner.post("/api/shell", "cat /proc/net/tcp /proc/net/tcp6").json()["output"]
    listening = re.findall(r":([0-9A-F]{4}) 0+:0000 0A", table)
    assert sorted(int(port, 16) for port in listening) == [7070, 9090]


def test_no_spelling_of_a_path_reaches_what_is_internal(owner):
    spellings = (
        "/{}", "//{}", "/./{}", "/api/../{}", "/api/%2e%2e/{}", "/api/work/..%2f..%2f{}", "/%2f{}",
        "/\\{}", "/{}/", "/{};a", "/{}%00", "/{}?code=", f"http://{owner.host}:9090/{{}}",
    )  # fmt: skip
    pages = (
        "metrics",
        "healthz",
        "snapshot",
        "admin/host/keys",
        "ADMIN/%68ost/keys",
        "admin/functions",
    )
    for path in (spelling.format(page) for spelling in spellings for page in pages):
        assert owner.get(path).status in (400, 401, 404), path


def test_what_a_client_says_of_itself_reaches_no_function(tenant):
    names = (
        "X-MS-CLIENT-PRINCIPAL", "x-ms-client-principal-name", "x_ms_client_principal_id",
        "X-MS-TOKEN-AAD-ID-TOKEN", "X-Forwarded-For", "x_forwarded_for", "X-Forwarded-Host",
        "X-Forwarded-Proto", "Forwarded", "X-Real-IP", "X-Original-URL", "X-ARR-ClientCert",
    )  # fmt: skip
    seen = tenant.get("/api/headers", headers=dict.fromkeys((*names, "X-Own"), "claimed")).json()
    assert [name for name, value in seen.items() if "claimed" in value] == ["x-own"]


def test_a_connection_string_cannot_turn_a_monitor_on_itself(tenant):
    """The same guard refuses link-local addresses: tests/operator shows that without a network."""
    settings = queue_at("127.0.0.1", 9090)
    app = tenant.namespace.app("inward", DEAD_QUEUES, settings=settings, scale={"idleSeconds": 1})
    app.wait_for_fault("loopback address")
    tenant.namespace.delete("FunctionApp", app.name)


def test_a_flood_slow_clients_a_log_storm_and_dead_queues_starve_nobody(
    cluster, tenant, namespace, storage
):
    slow = {
        f"GET /api/headers HTTP/1.1\r\nHost: {tenant.host}\r\nHalf: a hea": 300,
        f"POST /api/headers HTTP/1.1\r\nHost: {tenant.host}\r\nContent-Length: 99\r\n\r\nhalf": 300,
        f"GET /api/large HTTP/1.1\r\nHost: {tenant.host}\r\n\r\n": 10,  # and never read
    }
    with contextlib.ExitStack() as exits:
        silent = exits.enter_context(socket.create_server((cluster.own_address, 0), backlog=512))
        dead = tenant.namespace.app("dead", DEAD_QUEUES, settings=queue_at(*silent.getsockname()))
        subject = exits.enter_context(new_subject(namespace, storage))
        dead.wait_for_fault("did not answer in time")
        with subject.under_load(instances=1) as ledger:
            for text, count in slow.items():
                for _ in range(count):
                    exits.enter_context(socket.create_connection(cluster.frontend)).sendall(
                        text.encode()
                    )
            with (
                Load(tenant, "/api/headers", clients=32) as flood,
                Load(tenant, "/api/storm", clients=2) as storm,
            ):
                storm.wait_for_more()
                subject.scale_to(2)
                ledger.wait_for_work()
    ledger.check()
    assert flood.failures == storm.failures == []
    assert max(each.answered_s - each.sent_s for each in ledger.requests) < 10
