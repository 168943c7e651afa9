import random

import numpy as np
import pytest

from interlock_admission.demand import Demand, Unsatisfiable
from interlock_admission.pools import Pools
from interlock_replay.baselines import BASELINES
from interlock_topology.generate import Clos, generate
from interlock_topology.topology import Topology
from support.fabrics import link, racks, random_fabric, topology_of, with_hosts
from support.rooms import offer_from, room_with

SLURM, KUEUE, BLIND = "slurm-tree", "kueue-bestfit", "blind"
every_baseline = pytest.mark.parametrize("name", BASELINES)


def clos(*shape):
    return Topology(generate(Clos(shape, nics_per_host=1)))


def placed(name, topology, free_gpus, gpus, **fields):
    demand = Demand(gpus, gbps=1e-6, **fields)
    offer = offer_from(BASELINES[name], demand, room_with(topology, free_gpus))
    return offer and offer.hosts.tolist()


def by_rack(name, zones, count, **fields):
    """`zones` has each rack's free hosts, out of 8. Gives how many the job takes of each."""
    free = [8 * (host < hosts) for zone in zones for hosts in zone for host in range(8)]
    hosts = placed(name, clos(8, len(zones[0]), len(zones)), free, 8 * count, **fields)
    taken = np.bincount(np.array(hosts) // 8, minlength=len(free) // 8)
    return taken.reshape(len(zones), -1).tolist()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (BLIND, [(0, 10), (10, 18), (18, 34), (34, 74), (74, 80), (80, 144)]),
        # Slurm 22.05 spreads both the 40 and the 64 over two zones.
        (SLURM, [(0, 10), (16, 24), (32, 48), (64, 104), (10, 16), (128, 192)]),
        (KUEUE, [(0, 10), (16, 24), (32, 48), (64, 104), (10, 16), (128, 192)]),
    ],
)
def test_six_jobs_on_four_zones_of_four_racks_of_16(name, expected):
    topology, free = clos(16, 4, 4), np.full(256, 8)
    for first, end in expected:
        assert placed(name, topology, free, 8 * (end - first)) == list(range(first, end))
        free[first:end] = 0


@pytest.mark.parametrize("name", [SLURM, KUEUE])
def test_the_tightest_domain_that_holds_the_job_and_the_tightest_rack_for_its_tail(name):
    assert by_rack(name, [[8, 5, 3], [4, 4, 8]], 4) == [[0, 0, 0], [4, 0, 0]]
    assert by_rack(name, [[8, 8, 8], [3, 7, 5]], 10) == [[0, 0, 0], [3, 7, 0]]


def test_kueue_fits_the_tail_to_a_zone_and_slurm_to_a_leaf():
    zones = [[6, 2, 6], [1, 1, 1], [4, 0, 4]]
    assert by_rack(KUEUE, zones, 17) == [[6, 2, 6], [1, 1, 1], [0, 0, 0]]
    assert by_rack(SLURM, zones, 17) == [[6, 2, 6], [0, 0, 0], [3, 0, 0]]


def test_slurm_finishes_a_zone_where_kueue_takes_the_emptiest_racks_of_two():
    zones = [[6, 1, 6], [4, 0, 4]]
    assert by_rack(SLURM, zones, 16) == [[6, 1, 6], [3, 0, 0]]
    assert by_rack(KUEUE, zones, 16) == [[6, 0, 6], [4, 0, 0]]


def test_slurm_keeps_an_earlier_leaf_that_holds_the_tail_against_nearer_ones_that_do_not():
    zones = [[4, 0, 0, 0], [7, 2, 2, 0]]
    assert by_rack(SLURM, zones, 11) == [[4, 0, 0, 0], [7, 0, 0, 0]]
    assert by_rack(SLURM, zones[::-1], 11) == [[7, 2, 2, 0], [0, 0, 0, 0]]
    assert by_rack(KUEUE, zones, 11) == [[0, 0, 0, 0], [7, 2, 2, 0]]
    assert by_rack(SLURM, zones, 11, within="zone") == [[0, 0, 0, 0], [7, 2, 2, 0]]


def test_kueue_fills_the_chosen_racks_in_order_whichever_was_for_the_tail():
    assert by_rack(SLURM, [[4, 8], [0, 0]], 11) == [[3, 8], [0, 0]]
    assert by_rack(KUEUE, [[4, 8], [0, 0]], 11) == [[4, 7], [0, 0]]


def test_kueue_knows_nvlink_domains():
    document = with_hosts(racks(4), "a1 a2", nvlink_domain="x")
    topology = topology_of(with_hosts(document, "a3 a4", nvlink_domain="y"))
    assert placed(KUEUE, topology, [0, 8, 8, 8], 16) == [2, 3]


def test_blind_goes_by_name_and_not_by_rack():
    leaves = {"n1": "x", "n2": "y", "n9": "x", "n10": "y"}
    document = {
        "version": 1,
        "hosts": [{"name": name, "gpus": 8} for name in leaves],
        "switches": [{"name": name, "tier": 1 + (name == "z")} for name in "xyz"],
        "links": [link(a, b, 100, "p") for a, b in (*leaves.items(), "xz", "yz")],
    }
    topology = topology_of(document)
    hosts = placed(BLIND, topology, [8] * 4, 24)
    assert [topology.hosts[host].name for host in hosts] == ["n1", "n2", "n9"]


def test_fabrics_that_no_switch_joins():
    document = racks(3, 4, 3, 4)
    document["switches"].pop(0)
    document["links"] = [one for one in document["links"] if one["b"] != "spine"]
    topology, free = topology_of(document), [0, *[8] * 13]
    firsts = {name: placed(name, topology, free, 24)[0] for name in BASELINES}
    assert firsts == {BLIND: 3, KUEUE: 7, SLURM: 10}  # the first, the tightest and the last


@every_baseline
def test_part_of_a_host_goes_to_the_fullest(name):
    topology, free = clos(4, 2), [8, 1, 6, 8, 8, 3, 8, 8]
    assert placed(name, topology, free, 2) == [5]
    assert placed(name, topology, [8, 4, 8, 6, *[0] * 4], 8, gpus_per_host=4) == [1, 3]
    assert placed(name, topology, free, 48) is None


@every_baseline
def test_on_random_fabrics_a_job_gets_hosts_if_there_are_any_whatever_the_links(name):
    rng, offers = random.Random(0), 0
    for _ in range(40):
        topology = topology_of(random_fabric(rng))
        for _ in range(8):
            free = [rng.choice([gpus, gpus, rng.randint(0, gpus)]) for gpus in topology.gpus]
            count, each = rng.randint(1, 8), rng.choice([1, 2])
            demand = Demand(count * each, each, gbps=1e-6, within=rng.choice(topology.levels))
            try:
                pool = Pools(topology).for_demand(demand)[0]
            except Unsatisfiable:
                continue
            usable = pool.kind.hosts & (np.array(free) >= each)
            offer = BASELINES[name](demand, pool, room_with(topology, free))
            by_domain = np.bincount(topology.domain_of[pool.widest_level], usable)
            assert (offer is not None) == (by_domain.max() >= count)
            if offer:
                offers += 1
                assert len(set(offer.hosts)) == len(offer.hosts) == count
                assert usable[offer.hosts].all()
                assert topology.span(offer.hosts) <= pool.widest_level
                assert offer.granted_gbps == 1e-6
                booked = topology.nominal_gbps * (np.arange(len(topology.cuts)) % 2)
                again = BASELINES[name](demand, pool, room_with(topology, free, booked))
                assert again.hosts.tolist() == offer.hosts.tolist()
    assert offers > 100
