from dataclasses import replace

import pytest

from interlock_admission.ledger import LedgerViolation
from support.cluster import Cluster
from support.fabrics import racks


@pytest.mark.parametrize(
    ("change", "message"), [({"gbps": 101}, "overbooks a cut"), ({}, "claims a GPU that is held")]
)
def test_a_swap_that_fails_leaves_the_ledger_as_it_was(change, message):
    cluster = Cluster(racks(1, 1))
    cluster.admit("job", 16, gbps=10)
    ledger, before = cluster.state.planner.ledger, cluster.booked()
    claim = ledger.claims["job"]
    with pytest.raises(LedgerViolation, match=message):
        ledger.swap(["job"], [replace(claim, owner="x", **change), replace(claim, owner="y")])
    assert (list(ledger.claims), ledger.taken, cluster.booked()) == (["job"], [255, 255], before)


def test_a_cut_can_be_filled_exactly_whatever_the_rounding():
    cluster = Cluster(racks(4, 4, uplink=2.4))
    for number in range(3):
        cluster.admit(f"j{number}", 16, hosts=[f"a{number + 1}", f"b{number + 1}"], gbps=0.1)
    assert cluster.queue("over", 16, gbps=0.001).shortfall.free_gbps == 0
    for job_id in ("over", "j1", "j0", "j2"):
        cluster.release(job_id)
    assert cluster.is_empty()
