"""Placeholders, the shared limit, and plans that do not scale on events."""

from funcyard_core.resources import APP_LABEL
from tests.support.cluster import is_ready, name_of, wait
from tests.support.cluster_load import Load, PodCount
from tests.support.local import resource


def placeholders(namespace):
    return [pod for pod in namespace.list("Pod", f"!{APP_LABEL}") if is_ready(pod)]


def test_a_placeholder_becomes_the_apps_and_goes_with_it(namespace):
    namespace.plan(minimumInstances=1)
    app = namespace.app(scale={"idleSeconds": 1, "preWarmedInstances": 0}).wait_asleep()
    [waiting] = wait(lambda: placeholders(namespace), "a placeholder")
    assert waiting["metadata"]["ownerReferences"][0]["kind"] == "FunctionPlan"

    app.change(scale={"idleSeconds": 300})
    assert app.get("/api/work").json()["instance"] == name_of(waiting)
    [adopted] = wait(app.pods, "the app's label")
    assert [owner["kind"] for owner in adopted["metadata"]["ownerReferences"]] == ["FunctionApp"]

    namespace.delete("FunctionApp", "app")
    wait(lambda: not namespace.get("Pod", name_of(waiting)), "the adopted pod to go")
    namespace.delete("FunctionPlan", "default")
    wait(lambda: not namespace.list("Pod"), "the plan's placeholders to go")


def test_a_busy_app_makes_room_for_another_within_the_limit(namespace):
    namespace.plan(maximumBurst=2)
    with PodCount(namespace) as pods:
        quiet = namespace.app("quiet", scale={"idleSeconds": 1}).wait_asleep()
        busy = namespace.app("busy", scale={"httpConcurrency": 1}).wait_ready()
        with Load(busy, clients=6) as load:
            busy.wait_for_instances(2)
            assert quiet.get("/api/work").status == 200
            namespace.plan(maximumBurst=1)
            wait(lambda: len(pods.names) == 1, "the surplus to drain")
            load.wait_for_more()
    assert load.failures == []
    assert pods.peak == 2


def test_a_dedicated_plan_follows_the_scale_subresource(namespace):
    namespace.plan(tier="Dedicated")
    app = namespace.app().wait_ready()
    app.wait_for_instances(1)
    namespace.kubectl("scale", "functionapp/app", "--replicas=2")
    app.wait_for_instances(2)
    path = f"/apis/funcyard.io/v1alpha1/namespaces/{namespace.name}/functionapps/app/scale"
    scale = namespace.cluster.api.request("GET", path).status
    assert (scale.replicas, scale.selector) == (2, f"{APP_LABEL}=app")

    # An autoscaler enforces its bounds even on a cluster that has no metrics server.
    target = {"apiVersion": "funcyard.io/v1alpha1", "kind": "FunctionApp", "name": "app"}
    spec = {"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 1}
    namespace.apply(
        resource("HorizontalPodAutoscaler", "app", spec=spec) | {"apiVersion": "autoscaling/v2"}
    )
    [pod] = app.wait_for_instances(1)
    assert all("cpu" in each["resources"]["requests"] for each in pod["spec"]["containers"])
