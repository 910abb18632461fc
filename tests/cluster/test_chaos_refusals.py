"""What the cluster refuses is retried at a slowing pace, and odd resources harm only themselves."""

import itertools
import json
import random
from datetime import datetime

import pytest

from tests.support.cluster import App, wait
from tests.support.cluster_load import PodCount
from tests.support.local import resource


def test_a_quota_is_retried_with_back_off_and_a_stuck_pod_is_not_multiplied(cluster, new_namespace):
    limited, stuck = new_namespace(), new_namespace()
    limited.apply(resource("ResourceQuota", "none", spec={"hard": {"pods": "0"}}))
    wait(lambda: limited.get("ResourceQuota", "none").get("status", {}).get("used"), "the quota")

    def tries_s():
        # A new term begins the back-off anew.
        lines = cluster.system.logs(cluster.leader()).rpartition('"Leading"')[2].splitlines()
        ours = (json.loads(line) for line in lines if f"Giving up on {limited.name}/" in line)
        return [datetime.fromisoformat(record["time"]).timestamp() for record in ours]

    with PodCount(stuck) as pods:
        limited.app()
        unplaced = stuck.app("no-node", nodeSelector={"disk": "absent"})
        no_image = stuck.app("no-image", package={"image": "localhost/absent:1"})
        unplaced.wait_for_condition("Ready", "False", "Unschedulable")
        no_image.wait_for_condition("Ready", "False", "ImagePullBackOff")
        first = set(pods.names)
        wait(lambda: len(tries_s()) >= 4, "four tries")
    assert (pods.peak, pods.names) == (2, first)
    gaps_s = [later - earlier for earlier, later in itertools.pairwise(tries_s())]
    assert all(gap_s >= least_s for gap_s, least_s in zip(gaps_s, (1, 2, 4), strict=False)), gaps_s
    unplaced.change(nodeSelector=None)
    assert unplaced.wait_ready().get("/api/work").status == 200


@pytest.mark.disruptive
def test_odd_resources_stop_neither_the_leader_nor_its_successor(cluster, namespace, tmp_path):
    """The API server stores JSON that nests 10,000 deep, which Python's parsers refuse."""
    spec = {"runtime": {"stack": "python"}, "package": {"files": {}}, "tolerations": [{"a": "*"}]}
    manifest = json.dumps(resource("FunctionApp", "deep", spec=spec))
    (tmp_path / "deep.json").write_text(manifest.replace('"*"', "[" * 9900 + "]" * 9900))
    leader = cluster.leader()
    apps = f"/apis/funcyard.io/v1alpha1/namespaces/{namespace.name}/functionapps"
    namespace.kubectl("create", "--raw", apps, "-f", tmp_path / "deep.json")
    try:
        large = namespace.app("large", {"data.txt": random.Random(1).randbytes(500_000).hex()})
        large.wait_for_fault("KiB")
        wait(
            lambda: any("nests deeper" in e["message"] for e in App(namespace, "deep").events()),
            "a refusal",
        )
        assert cluster.leader() == leader
        cluster.system.delete("Pod", leader)
        cluster.wait_rolled_out("operator")
        assert namespace.app().wait_ready().get("/api/work").status == 200
    finally:
        namespace.kubectl("delete", "--raw", f"{apps}/deep")
