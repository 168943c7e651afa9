import random
from collections import Counter, defaultdict
from contextlib import suppress

import pytest

from interlock_admission.standing import Reservation
from interlock_control import commands
from interlock_control.commands import Refusal
from support.cluster import Cluster
from support.fabrics import racks
from support.loop import Looped


def reserve(cluster, name, tenant, gbps, starts_at=None, ends_at=None, domain="leaf-a"):
    reservation = Reservation(name, tenant, "rack", domain, gbps, starts_at, ends_at)
    cluster.do(commands.SetReservation(reservation))


def across(number, gbps, tenant, **fields):
    """A job that books 8 times `gbps` on the uplinks of racks a and b."""
    hosts = [f"a{number}", f"b{number}"]
    return {"gpus": 16, "hosts": hosts, "gbps": gbps, "tenant": tenant, **fields}


def test_it_is_closed_to_others_drawn_on_first_and_lent_while_unused():
    cluster = Looped(racks(4, 4))
    reserve(cluster, "r", "a", 400)
    reason = cluster.queue("greedy", **across(1, 60, "b"))
    assert (reason.shortfall.reserved_gbps, reason.shortfall.start_gbps) == (400, 50)
    assert "400 is reserved while it would run" in reason.message("b")
    cluster.release("greedy")

    cluster.admit("modest", **across(1, 30, "b"))
    assert cluster.rates("modest") == [100]
    cluster.admit("own", **across(2, 50, "a"))
    cluster.admit("rest", **across(3, 20, "b"))  # so `own` took nothing from the open part
    assert cluster.queue("more", **across(4, 1, "a")).code == "bandwidth"
    cluster.release("own")
    cluster.release("more")
    assert cluster.queue("again", **across(2, 1, "b")).code == "bandwidth"
    cluster.do(commands.EndReservation("r"))
    assert cluster.states("again") == ["admitted"]


def test_a_window_is_closed_only_to_jobs_that_may_run_into_it():
    cluster = Cluster(racks(4, 4))
    reserve(cluster, "r", "a", 800, starts_at=100, ends_at=200)
    cluster.admit("short", **across(1, 50, "b", duration_s=100))
    assert cluster.queue("long", **across(2, 50, "b", duration_s=101)).code == "bandwidth"
    assert cluster.queue("endless", **across(3, 1, "b")).code == "bandwidth"
    cluster.release("short")
    cluster.sleep(199)
    assert cluster.states("long", "endless") == ["queued", "queued"]
    cluster.sleep(1)
    assert cluster.states("long", "endless") == ["admitted", "admitted"]
    assert not cluster.state.records.reservations


def test_a_short_job_passes_its_twin_that_would_run_into_a_window():
    cluster = Cluster(racks(1, 1))
    cluster.admit("first", 8)
    reserve(cluster, "r", "a", 800, starts_at=100)
    for job_id, duration_s in (("long", 500), ("longer", 600), ("short", 50)):
        cluster.queue(job_id, **across(1, 50, "b", duration_s=duration_s))
    cluster.release("first")
    assert cluster.states("long", "longer", "short") == ["queued", "queued", "admitted"]


def test_windows_that_do_not_overlap_do_not_add_up():
    cluster = Cluster(racks(2, 2))
    cluster.tenant("c")
    reserve(cluster, "day", "a", 600, 100, 200)
    reserve(cluster, "night", "b", 600, 200, 300)
    cluster.admit("job", **across(1, 25, "c"))
    with pytest.raises(Refusal, match=r"100 Gbit/s over the 800 that there is$"):
        reserve(cluster, "dusk", "b", 100, 150, 250)


def test_one_is_refused_without_room_but_may_always_be_cut_back():
    cluster = Cluster(racks(2, 2))
    cluster.admit("job", **across(1, 50, "b", duration_s=100))
    with pytest.raises(Refusal, match=r"it would fit with gbps=400$"):
        reserve(cluster, "r", "a", 500)
    reserve(cluster, "later", "a", 800, starts_at=100)
    cluster.set_link("leaf-a-spine", 100)
    reserve(cluster, "later", "a", 700, starts_at=100)
    with pytest.raises(Refusal):
        reserve(cluster, "later", "a", 701, starts_at=100)


def test_each_rail_takes_its_share():
    cluster = Cluster(racks(2, 2, rails=2, uplink=400))
    reserve(cluster, "r", "a", 600, domain="leaf-a0")
    assert cluster.queue("job", **across(1, 50, "b")).shortfall.reserved_gbps == 300


def test_a_job_that_a_reservation_blocks_keeps_nobody_waiting():
    cluster = Cluster(racks(1, 1), patience_s=1)
    reserve(cluster, "r", "a", 800)
    cluster.queue("blocked", **across(1, 10, "b"))
    cluster.sleep(10)
    cluster.admit("later", 8, tenant="b")


def test_a_repair_does_not_raise_a_guarantee_into_a_reservation():
    cluster = Cluster(racks(2, 2))
    cluster.set_link("leaf-a-spine", 400)
    assert cluster.admit("job", 16, hosts=["a1", "b1"], tenant="b").gbps == 50
    reserve(cluster, "r", "a", 320, domain="leaf-b")
    cluster.set_link("leaf-a-spine", 800)
    assert cluster.job("job").grant.gbps == pytest.approx(60)


def test_a_domain_that_leaves_the_fabric_takes_its_reservation_with_it_and_back():
    cluster = Cluster(racks(1, 1, 1))
    reserve(cluster, "r", "a", 800, domain="leaf-c")
    cluster.replace_fabric(racks(1, 1))
    cluster.admit("job", **across(1, 100, "b"))
    cluster.release("job")
    cluster.replace_fabric(racks(1, 1, 1))
    assert cluster.queue("next", 16, hosts=["a1", "c1"], tenant="b").shortfall.reserved_gbps == 800


def test_at_no_time_do_jobs_and_reservations_pass_the_uplink():
    """Every job ends on time. Each second, a tenant takes the more of what it books and holds."""
    seen = Counter()
    for seed in range(40):
        rng, cluster = random.Random(seed), Cluster(racks(8, 8))
        cluster.tenant("c")
        for step in range(60):
            tenant, start = rng.choice("abc"), step + rng.choice([0, 0, 3, 10])
            with suppress(Refusal):
                if rng.random() < 0.3:
                    window = start, start + rng.randint(1, 15)
                    reserve(cluster, f"r{step % 7}", tenant, rng.uniform(50, 500), *window)
                else:
                    job = across(rng.randint(1, 8), rng.uniform(5, 50), tenant)
                    reason = cluster.ask(f"j{step}", **job, duration_s=rng.randint(1, 12)).reason
                    seen["kept out"] += bool(
                        reason and reason.shortfall and reason.shortfall.reserved_gbps
                    )
            booked, reserved = defaultdict(float), defaultdict(float)
            running = [job for job in cluster.state.live.values() if job.grant]
            for job in running:
                booked[job.tenant] += 8 * job.grant.gbps
            for one in cluster.state.records.reservations.values():
                reserved[one.tenant] += one.gbps * (one.starts_at <= step < one.ends_at)
            assert sum(max(booked[name], reserved[name]) for name in "abc") <= 800 + 1e-5, seed
            seen["drawn on"] += any(booked[name] and reserved[name] for name in "abc")
            cluster.sleep(1)
            for job in running:
                if job.admitted_at + job.request.duration_s <= cluster.now:
                    cluster.release(job.id)
    assert min(seen["kept out"], seen["drawn on"]) > 100


def test_no_smaller_one_is_suggested_where_the_tenants_own_jobs_overbook_the_cut():
    cluster = Cluster(racks(2, 2))
    cluster.admit("job", **across(1, 100, "a"))
    cluster.set_link("leaf-a-spine", 600)
    with pytest.raises(Refusal, match=r"200 Gbit/s over the 600 that there is$"):
        reserve(cluster, "r", "a", 400)
