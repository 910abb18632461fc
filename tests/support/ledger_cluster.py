"""The ledger's app on a cluster."""

import contextlib
import itertools

from tests.support.cluster import name_of, wait
from tests.support.cluster_load import PodCount
from tests.support.ledger import APP, LONG, Ledger, Witness

BURST = 4
# The short run does not wait for the default lease to end.
_LEASE = {} if LONG else {"FUNCYARD_LEASE_SECONDS": "10"}


class Subject:
    """An app with two instances of two workers, which scales in seconds."""

    def __init__(self, namespace, witness):
        self.namespace, self.witness = namespace, witness
        self._versions = itertools.count(1)
        namespace.plan(maximumBurst=BURST)
        settings = witness.settings | _LEASE | {"FUNCTIONS_WORKER_PROCESS_COUNT": "2"}
        scale = {"alwaysReadyInstances": 2, "preWarmedInstances": 0, "idleSeconds": 2}
        self.app = namespace.app(files=APP, settings=settings, scale=scale).wait_ready()

    @contextlib.contextmanager
    def under_load(self, frontends=None, instances=2):
        """Gives a Ledger, and holds the plan to its burst limit meanwhile."""
        self.scale_to(instances)
        frontends = frontends or [self.namespace.cluster.frontend]
        with (
            PodCount(self.namespace) as pods,
            Ledger(self.witness, self.app.host, frontends) as ledger,
        ):
            ledger.wait_for_work(ticks=False)
            yield ledger
            ledger.wait_for_work()
        assert pods.peak <= BURST

    def names(self):
        return {name_of(pod) for pod in self.app.pods()}

    def pod(self, name):
        return self.namespace.get("Pod", name)

    def scale_to(self, count):
        self.app.change(scale={"alwaysReadyInstances": count})
        self.app.wait_for_instances(count)

    def change_version(self):
        version = str(next(self._versions))
        self.app.change(settings={"VERSION": version})
        return version

    def wait_for_replacement(self, names):
        wait(lambda: self.names().isdisjoint(names), f"{names} to go", 180)
        self.app.wait_ready()


@contextlib.contextmanager
def new_subject(namespace, storage):
    with Witness(namespace.cluster.own_address, storage) as witness:
        yield Subject(namespace, witness)


def lost_with(victim, by_s):
    """For `Ledger.check`: what the loss of the runs that `victim` picks may cost.

    A request that started nowhere was on its way to the victim, so it left before `by_s`.
    """

    def may_fail(request, runs):
        placed = victim(runs[0]) if runs else request.sent_s < by_s
        return request.status in (500, 502) and placed

    return {"may_fail": may_fail, "may_repeat": victim}
