"""The operator, the FrontEnds and a host stay flat while apps and instances come and go."""

import pytest

from tests.support.cluster import name_of, wait
from tests.support.ledger import APP, Ledger, Witness, long_only
from tests.support.ledger_faults import Node
from tests.support.ledger_soak import SOAK_S, measure, soak


@long_only
@pytest.mark.timeout(SOAK_S + 300)
def test_a_cluster_stays_flat(cluster, namespace, storage):
    node, address = Node(cluster), cluster.own_address
    with Witness(address, storage) as steady, Witness(address, storage) as passing:
        scale = {"alwaysReadyInstances": 1, "maximumInstances": 1}
        app = namespace.app("steady", APP, settings=steady.settings, scale=scale).wait_ready()
        watched = [
            (namespace, app.wait_for_instances(1)[0], "funcyard_host"),
            (cluster.system, cluster.system.get("Pod", cluster.leader()), "funcyard_operator"),
            *((cluster.system, pod, "funcyard_frontend") for pod in cluster.component("frontend")),
        ]
        pids = {name_of(pod): node.process(pod, module).pid for _, pod, module in watched}

        def churn(number):
            visitor = namespace.app(f"passing-{number}", APP, settings=passing.settings)
            assert visitor.wait_ready().get("/api/run/a-0").status == 200
            namespace.delete("FunctionApp", visitor.name)
            wait(lambda: not visitor.pods(), "its instance to go")

        def sample():
            # Whatever else runs on the cluster has series of its own, while its namespace lasts.
            others = {each.metadata.name for each in cluster.kind("Namespace").get().items}
            others.remove(namespace.name)
            return {
                name_of(pod): measure(
                    pids[name_of(pod)],
                    home.scrape(name_of(pod)),
                    lambda labels: labels.get("namespace") not in others,
                )
                for home, pod, _ in watched
            }

        with Ledger(steady, app.host, [cluster.frontend], clients=2) as ledger:
            soak(churn, sample)
        ledger.check()
