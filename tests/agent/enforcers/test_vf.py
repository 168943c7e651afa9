import errno

import pytest

from interlock_agent.enforcers import create
from interlock_agent.enforcers.interface import Held, Lane, Limit, Result
from interlock_agent.enforcers.netlink import Netlink
from interlock_agent.enforcers.vf import VfEnforcer
from interlock_agent.port import Port
from support.mlx5 import Mlx5

PORT = Port("mlx5_11", "mlx5_11", 1, None, infiniband=False)
SIBLING = Port("plain", None, 1, "vf1", infiniband=False)
A, B = Lane(0, 26, 3), Lane(1, 10, 1)


@pytest.fixture
def sysfs(tmp_path):
    """A physical function in switchdev mode, eth2, with twelve virtual ones."""
    parent = tmp_path / "devices/pf"
    for netdev, port_name in {"eth0": "pf0vf11", "eth2": "p0"}.items():
        (parent / "net" / netdev).mkdir(parents=True)
        (parent / "net" / netdev / "phys_port_name").write_text(f"{port_name}\n")
    owners = {"infiniband/mlx5_pf": parent}
    for number in range(12):
        function = tmp_path / f"devices/vf{number}"
        function.mkdir()
        (function / "physfn").symlink_to("../pf")
        (parent / f"virtfn{number}").symlink_to(f"../vf{number}")
        owners |= {f"infiniband/mlx5_{number}": function, f"net/vf{number}": function}
    for owner, device in owners.items():
        (tmp_path / "class" / owner).mkdir(parents=True)
        (tmp_path / "class" / owner / "device").symlink_to(device)
    return tmp_path


@pytest.fixture
def nic():
    nic = Mlx5()
    nic.functions = {number: [0, 0] for number in range(12)}
    return nic


@pytest.fixture
def restart(nic, journal, sysfs):
    return lambda: VfEnforcer(journal, sysfs, Netlink(nic))


@pytest.fixture
def apply(restart):
    enforcer = restart()
    return lambda *limits, port=PORT: enforcer.apply(port, limits, lossless=True)


def test_the_function_gets_the_sum_of_its_lanes(nic, apply):
    assert apply(Limit(A, 10, 300), Limit(B, 10, 12.5)) == [Result(Held.CEILING, 312.5)] * 2
    assert {number: rates for number, rates in nic.functions.items() if any(rates)} == {
        11: [0, 312_500]
    }


@pytest.mark.parametrize(("gbps", "mbps"), [(1e-12, 1), (0.0011, 2), (0.1 + 0.2, 300)])
def test_a_rate_is_rounded_up(nic, apply, gbps, mbps):
    apply(Limit(A, gbps, gbps))
    assert nic.functions[11] == [0, mbps]


def test_a_lane_with_no_ceiling_lifts_the_others_and_that_is_said(nic, apply):
    apply(Limit(A, 10, 10))
    capped, free = apply(Limit(A, 10, 10), Limit(B, 10, None))
    assert (capped.held, free, nic.functions[11]) == (Held.ACCOUNTED, Result(Held.CEILING), [0, 0])
    assert "another lane on it has no ceiling" in capped.problem


def test_the_sites_own_bounds_stand(nic, apply):
    nic.functions[11] = [2_000, 50_000]
    assert apply(Limit(A, 10, 80)) == [Result(Held.CEILING, 50)]
    assert "own limit of 50000 Mbit/s" in apply(Limit(A, 60, 80))[0].problem
    assert "min_tx_rate of 2000 Mbit/s" in apply(Limit(A, 10, 1))[0].problem
    assert nic.functions[11] == [2_000, 2_000]
    apply()
    assert nic.functions[11] == [2_000, 50_000]


def test_a_repeat_writes_nothing_and_a_change_by_another_is_repaired(nic, journal, apply):
    apply(Limit(A, 10, 10))
    apply(Limit(A, 10, 10))
    assert (len(nic.writes), journal.writes) == (1, 1)
    nic.functions[11][1] = 5
    apply(Limit(A, 10, 10))
    assert nic.functions[11] == [0, 10_000]


@pytest.mark.parametrize(
    ("fault", "does", "cause"),
    [
        ("refuse", lambda _, rate: rate and errno.ERANGE, "out of range"),
        ("distort", lambda rate: rate % 65_536, "100000 Mbit/s read back as 34464"),
    ],
)
def test_a_failed_raise_leaves_no_low_rate(nic, apply, fault, does, cause):
    apply(Limit(A, 100, 5))
    setattr(nic, fault, does)
    [result] = apply(Limit(A, 100, 100))
    assert (result.held, result.ceiling_gbps, nic.functions[11]) == (Held.ACCOUNTED, None, [0, 0])
    assert cause in result.problem


def test_functions_are_released_one_by_one_or_all_after_a_crash(nic, journal, restart, apply):
    nic.functions[1] = [0, 40_000]
    apply(Limit(A, 10, 10))
    apply(Limit(A, 10, 20), port=SIBLING)
    apply()
    assert (nic.functions[11], nic.functions[1]) == ([0, 0], [0, 20_000])
    assert restart().clear() == []
    assert (nic.functions[1], journal) == ([0, 40_000], {})


def test_a_journal_for_functions_that_are_gone_is_dropped(nic, journal, restart, apply):
    apply(Limit(A, 10, 10))
    nic.functions = {}
    assert (restart().clear(), journal) == ([], {})


def test_a_physical_function_is_a_problem(restart, apply):
    port = Port("mlx5_pf", "mlx5_pf", 1, "eth2", infiniband=False)
    assert "it is not one" in apply(Limit(A, 1, 1), port=port)[0].problem
    assert restart().ceiling_range(port) is None
    assert restart().ceiling_range(PORT)[0] == 0.001


def test_the_real_kernel_lists_no_functions_for_a_veth(host, journal, sysfs):
    host.cable("eth2", host, "peer2")
    with host.entered():
        [result] = create("vf", journal, sysfs).apply(PORT, [Limit(A, 1, 1)], lossless=True)
    assert result.problem.endswith("eth2 reports no rate for function 11")
    assert not journal
