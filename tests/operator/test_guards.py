"""Who may call the operator, and what it may call. Nothing here opens a socket."""

import pytest

from funcyard_controller.driver import Caller
from funcyard_core.addresses import check_address
from funcyard_core.errors import SourceUnavailable
from funcyard_kube.tokens import owner_from_review
from funcyard_operator.identity import caller_of

FORBIDDEN = """
    127.0.0.1 127.8.8.8 ::1 0.0.0.0 0.1.2.3 :: 169.254.169.254 169.254.170.23 fe80::1 fe80::1%eth0
    ::ffff:169.254.169.254 ::ffff:127.0.0.1 64:ff9b::a9fe:a9fe 168.63.129.16 100.100.100.200
    fd00:ec2::254 224.0.0.1 2852039166 localhost
"""


@pytest.mark.parametrize("address", FORBIDDEN.split())
def test_the_platform_does_not_dial(address):
    with pytest.raises(SourceUnavailable):
        check_address(address)


def test_the_platform_dials_services_and_public_addresses():
    for address in ("10.96.0.12", "192.0.2.1", "fd00:10::5", "2001:db8::1"):
        assert check_address(address) is None


def review(account="shop:default", pod="orders-1", uid="uid-1", **fields):
    extra = {
        "authentication.kubernetes.io/pod-name": [pod],
        "authentication.kubernetes.io/pod-uid": [uid],
    }
    user = {"username": f"system:serviceaccount:{account}", "extra": extra if pod else {}}
    return {"authenticated": True, "audiences": ["funcyard"], "user": user} | fields


CALLERS = {
    "a host": (review(), Caller("host", "shop/orders-1")),
    "a FrontEnd": (review("funcyard:funcyard-frontend"), Caller("frontend")),
    "a monitor": (review("funcyard:funcyard-monitor", "m-1"), Caller("monitor", "m-1")),
    "a monitor's token of no pod": (review("funcyard:funcyard-monitor", None), None),
    "a tenant's account with the monitor's name": (review("other:funcyard-monitor"), None),
    "a tenant's account with the FrontEnd's name": (review("other:funcyard-frontend"), None),
    "a pod of that name in another namespace": (review("other:default"), None),
    "an earlier pod of that name": (review(uid="uid-0"), None),
    "a token of no pod": (review(pod=None), None),
    "a token for the API server": (review(audiences=[]), None),
    "a bad token": ({"user": {}, "error": "invalid"}, None),
    "a person": (review(user={"username": "admin"}), None),
}


@pytest.mark.parametrize("status, caller", CALLERS.values(), ids=list(CALLERS))
def test_callers(status, caller):
    owner = owner_from_review(status)
    assert caller_of(owner, "funcyard", {"shop/orders-1": "uid-1"}.get) == caller
