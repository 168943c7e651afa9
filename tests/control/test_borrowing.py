import pytest

from support.cluster import Cluster
from support.fabrics import racks


@pytest.fixture
def cluster():
    """The borrower, a, has the higher priority, and fills its own quota."""
    cluster = Cluster(racks(4), patience_s=1)
    cluster.tenant("a", priority=7, max_gpus=8, borrow_gpus=100)
    cluster.tenant("b", priority=0, max_gpus=24)
    cluster.admit("own", 8, preemptible=True)
    cluster.sleep(1)
    return cluster


def test_only_a_preemptible_job_borrows_and_only_within_its_tenants_limit(cluster):
    assert "only a preemptible job may borrow" in cluster.queue("firm", 8, queue=False).summary
    cluster.tenant("a", max_gpus=8)
    assert cluster.queue("job", 8, preemptible=True).summary.endswith("uses 8 of its 8")
    cluster.tenant("a", max_gpus=8, borrow_gpus=8)
    assert cluster.states("job") == ["admitted"]
    assert "may borrow only 8" in cluster.queue("more", 1, preemptible=True).summary


def test_only_what_others_leave_unused_is_lent_and_only_once(cluster):
    cluster.tenant("b", max_gpus=12)
    cluster.tenant("c", max_gpus=0, borrow_gpus=100)
    cluster.tenant("no-quota")
    cluster.admit("of-b", 4, tenant="b")
    cluster.admit("of-c", 4, tenant="c", preemptible=True)
    assert "too few to borrow" in cluster.queue("large", 8, preemptible=True).summary
    cluster.admit("small", 4, preemptible=True)


def test_a_lender_reclaims_whatever_the_priorities_and_is_not_preempted_back(cluster):
    cluster.admit("borrows", 24, preemptible=True)
    cluster.queue("again", 8, preemptible=True)
    cluster.queue("lender", 24, tenant="b", preemptible=True)
    assert cluster.states("own", "borrows") == ["admitted", "preempting"]
    assert cluster.job("borrows").notice.reclaim
    cluster.release("borrows")
    cluster.sleep(10)
    assert cluster.states("lender", "again") == ["admitted", "queued"]


def test_nothing_is_reclaimed_while_there_is_room_or_by_one_who_lent_nothing(cluster):
    cluster.admit("borrows", 16, preemptible=True)
    cluster.admit("lender", 8, tenant="b")
    cluster.tenant("no-quota")
    cluster.queue("stranger", 8, tenant="no-quota")
    cluster.queue("past-its-own", 24, tenant="b")
    assert cluster.states("borrows") == ["admitted"]


def test_a_job_that_is_back_within_its_quota_is_reprieved(cluster):
    cluster.admit("borrows", 24, preemptible=True)
    cluster.queue("lender", 24, tenant="b")
    cluster.tenant("a", priority=7, max_gpus=32)
    assert cluster.states("borrows") == ["admitted"]


@pytest.mark.parametrize(("gpus", "told"), [(8, ["small"]), (16, ["large"]), (24, [])])
def test_no_borrower_leaves_in_vain_because_the_next_then_stops_borrowing(cluster, gpus, told):
    cluster.admit("large", 16, preemptible=True)
    cluster.sleep(1)
    cluster.admit("small", 8, preemptible=True)
    cluster.tenant("a", priority=7, max_gpus=16, borrow_gpus=100)
    cluster.queue("lender", gpus, tenant="b")
    assert list(cluster.state.runners.notices) == told
