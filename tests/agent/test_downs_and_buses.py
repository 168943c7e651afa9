import random

import pytest
from agent.rig import Rig, push

from interlock_agent.downs import Downs
from interlock_agent.outbox import Outbox


@pytest.mark.parametrize("seed", range(40))
def test_downs_agree_with_a_link_whose_every_outage_is_known(seed):
    """In each spell of trouble, either the counter or the samples catch every outage."""
    rng, downs, outages, counter = random.Random(seed), Downs(is_up=True), 0, 0

    def maybe_survey():
        if rng.random() < 0.4:
            downs.count(counter)
        assert downs.total <= outages

    for _ in range(30):
        is_counted = rng.random() < 0.6
        for _ in range(rng.randint(1, 5)):
            outages += 1
            counts_first = rng.random() < 0.5
            counter += is_counted and counts_first
            maybe_survey()
            if not is_counted or rng.random() < 0.5:
                downs.see(is_up=False)
                maybe_survey()
            counter += is_counted and not counts_first
            downs.see(is_up=True)
            maybe_survey()
        downs.count(counter)
        assert downs.total == outages
        downs.count(counter)


def downs(rig):
    rig.run(0.3)
    return rig.report().links[0].downs


def test_a_down_is_told_at_once_and_not_again_when_its_counter_is_read(sysfs):
    sysfs.add("mlx5_0").write("mlx5_0", "counters/link_downed", 7)
    rig = Rig(sysfs)
    rig.push(push())
    outbox = Outbox(rig.status)
    _, outbox.figures = rig.node.review(*rig.node.survey(rig.node.ports))
    outbox.take()

    def news():
        outbox.status = rig.status
        return [(link.gbps, link.downs) for m in outbox.take() for link in m.report.links]

    sysfs.set_link("mlx5_0", 0)
    sysfs.write("mlx5_0", "counters/link_downed", 8)
    rig.run(0.3)
    assert news() == [(0, 1)]
    sysfs.set_link("mlx5_0", 100)
    assert (downs(rig), news(), news()) == (1, [(100, 1)], [])
    sysfs.write("mlx5_0", "counters/link_downed", 10)
    assert (downs(rig), news()) == (3, [(100, 3)])


def test_a_port_that_is_still_coming_up_has_not_flapped(sysfs):
    rig = Rig(sysfs.add("mlx5_0", 0))
    rig.push(push())
    seen = []
    for state, count in ("DOWN", 0), ("INIT", 1), ("DOWN", 2), ("ACTIVE", 3), ("ACTIVE", 4):
        sysfs.write("mlx5_0", "state", state)
        sysfs.write("mlx5_0", "counters/link_downed", count)
        seen.append(downs(rig))
    assert seen == [0, 0, 0, 0, 1]


def test_two_counters_of_one_outage_count_once(sysfs):
    sysfs.add("mlx5_0", link_layer="Ethernet")
    rig = Rig(sysfs, netdevs={"mlx5_0": "fabric0"})
    rig.push(push())
    seen = []
    for downed, carrier in (0, 4), (1, 5), (1, 7):
        sysfs.write("mlx5_0", "counters/link_downed", downed)
        sysfs.set_interface("fabric0", carrier_down_count=carrier)
        seen.append(downs(rig))
    assert seen == [0, 1, 3]


@pytest.mark.parametrize(
    ("speed", "width", "nominal_gbps", "is_downgraded"),
    [
        ("32.0", 16, 800, False),
        ("32.0", 8, 100, True),
        ("16.0", 16, 200, False),
        ("16.0", 16, 400, True),
        ("8.0", 16, 100, False),
        ("2.5", 16, 40, True),
    ],
)
def test_a_slower_bus_is_a_downgrade_only_if_it_cannot_carry_the_nic(
    sysfs, speed, width, nominal_gbps, is_downgraded
):
    sysfs.add("mlx5_0").set_pcie("mlx5_0", f"{speed} GT/s PCIe", width)
    rig, desired = Rig(sysfs), push()
    desired.nics[0].nominal_gbps = nominal_gbps
    rig.push(desired)
    assert list(rig.symptoms()) == [("pcie_downgrade", "mlx5_0")] * is_downgraded


def test_a_downgrade_lasts_until_the_bus_reads_well(sysfs):
    sysfs.add("a").add("a:2").set_pcie("a", "5.0 GT/s", 16)
    rig = Rig(sysfs, ports={"net0": ("a", "a:2")})
    rig.push(push(nics=["net0"]))
    evidence = (
        "the PCIe link of a is 5 GT/s x16, not 32 GT/s x16: it carries 64 Gbit/s, for a port of 100"
    )
    assert rig.symptoms() == {("pcie_downgrade", "net0"): evidence}
    sysfs.set_pcie("a", "Unknown", 0)
    assert rig.symptoms() == {("pcie_downgrade", "net0"): evidence}
    sysfs.set_pcie("a")
    assert rig.symptoms() == {}
