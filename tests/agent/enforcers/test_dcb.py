import errno
import random

import pytest

from interlock_agent.enforcers import create
from interlock_agent.enforcers.dcb import DcbEnforcer
from interlock_agent.enforcers.interface import Held, Lane, Limit, Result
from interlock_agent.enforcers.netlink import Netlink
from interlock_agent.port import Port
from support.mlx5 import FIRMWARE, GBIT, HOST, IEEE, Mlx5

PORT = Port("mlx5_0", "mlx5_0", 1, "eth2", infiniband=False)
A, B = Lane(0, dscp=26, priority=3), Lane(1, dscp=10, priority=1)  # in classes 3 and 0
DRIVERS = ["wrapping", "checking", "wide"]


@pytest.fixture
def nic():
    return Mlx5()


@pytest.fixture
def restart(nic, journal, tmp_path):
    return lambda: DcbEnforcer(journal, tmp_path, Netlink(nic))


@pytest.fixture
def enforcer(restart):
    return restart()


@pytest.fixture
def apply(enforcer):
    return lambda *limits, lossless=True: enforcer.apply(PORT, limits, lossless=lossless)


def test_a_ceiling_goes_to_the_class_of_the_lanes_priority_in_kbits(nic, apply):
    results = apply(Limit(A, 50, 100), Limit(B, 10, 12.5))
    assert results == [Result(Held.CEILING, 100), Result(Held.CEILING, 12.5)]
    assert nic.maxrates == [12_500_000, 0, 0, 100_000_000, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("guarantee", "ceiling", "held"),
    [
        (10, 12.38, 12.3),
        (12.31, 12.38, 12.4),
        (50, 99.9, 99),
        (99.5, 99.5, 100),
        (100, 5.01, 5.1),  # a brownout
        (20, 25.7, 25.5),  # the driver would make this 0.1
        (25.6, 25.6, 26),  # and this, nothing
        (0.3, 0.1 + 0.2, 0.3),
        (255, 255, 255),
    ],
)
def test_only_a_loan_is_rounded_down(nic, apply, guarantee, ceiling, held):
    assert apply(Limit(A, guarantee, ceiling)) == [Result(Held.CEILING, held)]
    assert nic.maxrates[3] == round(held * GBIT)


@pytest.mark.parametrize("driver", DRIVERS)
def test_no_write_ever_holds_a_lane_below_what_it_is_owed(nic, apply, driver):
    nic.driver, chance = driver, random.Random(1)
    for _ in range(1000):
        ceiling = chance.choice([1, 26.5, 260, 800]) * chance.uniform(0.01, 1) ** 0.3
        guarantee = chance.uniform(0.05, 1.5) * ceiling
        before, nic.writes = nic.maxrates[3], []
        [result] = apply(Limit(A, guarantee, ceiling))
        for _, rates in nic.writes:
            assert rates[3] in (0, before) or rates[3] >= min(guarantee, ceiling) * GBIT - 1
        assert result.ceiling_gbps == (nic.maxrates[3] / GBIT or None)
        assert bool(result.problem) == (ceiling > 255 and driver != "wide")
        assert result.problem or abs(result.ceiling_gbps - ceiling) < 1


def test_a_tiny_ceiling_is_not_unlimited(nic, apply):
    [result] = apply(Limit(A, 1e-9, 1e-9))
    assert nic.maxrates[3] == 100_000
    assert result == Result(Held.CEILING, 0.1, "eth2: it holds no ceiling under 0.1 Gbit/s")


@pytest.mark.parametrize("driver", ["wrapping", "checking"])
def test_a_ceiling_over_255_is_a_problem_and_lifts_the_one_before(nic, enforcer, apply, driver):
    nic.driver = driver
    apply(Limit(A, 100, 100))
    problem = "eth2: it holds no ceiling over 255 Gbit/s"
    assert apply(Limit(A, 100, 300)) == [Result(Held.ACCOUNTED, None, problem)]
    assert nic.maxrates == [0] * 8
    assert {rate for _, rates in nic.writes for rate in rates} <= {0, 100 * GBIT, 255 * GBIT}
    assert enforcer.ceiling_range(PORT) == (0.1, 255)
    nic.writes.clear()
    apply(Limit(A, 100, 310))
    assert nic.writes == []


def test_a_wide_device_is_found_out_on_a_class_that_carries_nothing(nic, enforcer, apply):
    nic.driver, nic.prio_tc[5] = "wide", 4
    assert enforcer.ceiling_range(PORT) == (0.1, 255)
    assert apply(Limit(A, 100, 300.25)) == [Result(Held.CEILING, 300.2)]
    assert [rates for _, rates in nic.writes] == [
        [0, 0, 0, 0, 0, 511 * GBIT, 0, 0],
        [0, 0, 0, 300_200_000, 0, 0, 0, 0],
    ]
    assert enforcer.ceiling_range(PORT) == (0.1, 6553.5)


def test_a_rate_that_reads_back_wrong_is_lifted_and_not_tried_again(nic, apply):
    nic.distort = lambda rate: rate // 125
    problem = "eth2: a ceiling of 100 Gbit/s read back as 0.8, and was lifted"
    for _ in range(2):
        assert apply(Limit(A, 50, 100)) == [Result(Held.ACCOUNTED, None, problem)]
    assert [rates[3] for _, rates in nic.writes] == [800_000, 0]


def test_a_refused_raise_does_not_leave_the_low_ceiling(nic, apply):
    apply(Limit(A, 100, 5))
    nic.refuse = lambda _, rates: errno.EIO if any(rates) else 0
    problem = "eth2: DCB failed: Input/output error"
    assert apply(Limit(A, 100, 100)) == [Result(Held.ACCOUNTED, None, problem)]
    assert nic.maxrates == [0] * 8


@pytest.mark.parametrize(
    ("setting", "value", "problem"),
    [
        ("pfc", {1}, "priority 3 has no PFC"),
        ("app", [], "does not trust DSCP, and the lane needs dscp-prio 26:3"),
        ("app", [(10, 1)], "has no entry for DSCP 26"),
        ("app", [(26, 4)], "maps DSCP 26 to priority 4"),
        ("app", [(26, 3), (26, 4)], "maps DSCP 26 to priority 3 and 4"),
        ("prio_tc", [0, 1, 2, 3, 4, 5, 3, 7], "class 3 also carries congestion notifications"),
    ],
)
def test_a_lane_is_refused_and_its_old_ceiling_lifted(nic, apply, setting, value, problem):
    apply(Limit(A, 10, 10))
    setattr(nic, setting, value)
    [result] = apply(Limit(A, 10, 10))
    assert (result.held, result.ceiling_gbps) == (Held.ACCOUNTED, None)
    assert problem in result.problem
    assert nic.maxrates == [0] * 8


def test_the_default_lane_of_a_lossy_site_needs_no_setup(nic, apply):
    nic.app, nic.pfc = [], set()
    assert apply(Limit(Lane(0, 0, 0), 10, 10), lossless=False) == [Result(Held.CEILING, 10)]
    assert nic.maxrates[1] == 10 * GBIT


def test_two_lanes_in_one_class_are_both_refused_and_a_third_is_held(nic, apply):
    nic.prio_tc[4] = 3
    first, second, third = apply(Limit(A, 9, 9), Limit(Lane(2, 34, 4), 9, None), Limit(B, 9, 9))
    assert first.problem == "eth2: DSCP 26 and DSCP 34 share traffic class 3"
    assert second.problem == "eth2: DSCP 34 and DSCP 26 share traffic class 3"
    assert third == Result(Held.CEILING, 9)
    assert nic.maxrates == [9 * GBIT, 0, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    "file",
    ["class/net/eth2/ecn/roce_np/cnp_dscp", "kernel/debug/mlx5/0000:3b:00.0/cc_params/np_cnp_dscp"],
)
def test_the_sites_own_cnp_setting_is_read(apply, tmp_path, file):
    (tmp_path / "class/net/eth2").mkdir(parents=True)
    (tmp_path / "class/net/eth2/device").symlink_to("../../../devices/0000:3b:00.0")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("24\n")
    assert "congestion notifications (priority 3)" in apply(Limit(A, 10, 10))[0].problem


def test_lanes_divide_only_the_weight_that_their_classes_had(nic, apply):
    nic.divide({0: 30, 1: 20, 3: 50})
    site = nic.weights.copy()
    apply(Limit(A, 30, None), Limit(B, 10, None))
    assert [nic.weights[number] for number in (0, 1, 3)] == [20, 20, 60]
    apply(Limit(A, 0.01, None), Limit(B, 399, None))
    assert [nic.weights[number] for number in (0, 1, 3)] == [79, 20, 1]
    apply(Limit(A, 30, None))
    assert nic.weights == site


def test_weights_are_the_sites_again_once_it_has_divided_the_port_anew(nic, enforcer, apply):
    nic.divide({0: 30, 1: 20, 3: 50})
    apply(Limit(A, 30, None), Limit(B, 10, None))
    nic.divide({0: 10, 1: 80, 3: 10})
    assert enforcer.clear() == []
    assert [nic.weights[number] for number in (0, 1, 3)] == [10, 80, 10]


@pytest.mark.parametrize(("dcbx", "willing"), [(IEEE, 0), (FIRMWARE | IEEE, 0), (HOST | IEEE, 1)])
def test_negotiated_weights_are_left_alone(nic, apply, caplog, dcbx, willing):
    nic.divide({0: 50, 3: 50})
    nic.dcbx, nic.willing = dcbx, willing
    for _ in range(2):
        results = apply(Limit(A, 30, 30), Limit(B, 10, 10))
    assert results == [Result(Held.CEILING, 30), Result(Held.CEILING, 10)]
    assert [setting for setting, _ in nic.writes] == ["maxrate"]
    assert caplog.text.count("by the switch's weights") == 1


def test_refused_weights_are_a_problem_and_the_ceilings_stay(nic, apply):
    nic.divide({0: 50, 3: 50})
    nic.refuse = lambda setting, _: errno.EIO if setting == "ets" else 0
    result, _ = apply(Limit(A, 30, 30), Limit(B, 10, 10))
    assert (result.held, result.ceiling_gbps, nic.maxrates[3]) == (Held.CEILING, 30, 30 * GBIT)
    assert "ETS weights could not be set" in result.problem


def test_the_sites_own_limit_is_never_raised(nic, apply):
    nic.maxrates[3] = 80 * GBIT
    assert apply(Limit(A, 10, 20)) == [Result(Held.CEILING, 20)]
    assert apply(Limit(A, 10, 200)) == apply(Limit(A, 10, None)) == [Result(Held.CEILING, 80)]
    assert "own limit of 80 Gbit/s is below" in apply(Limit(A, 100, 200))[0].problem


def test_a_repeat_writes_nothing_and_a_change_by_another_is_repaired(nic, journal, apply):
    nic.divide({0: 50, 3: 50})
    limits = Limit(A, 30, 40), Limit(B, 10, 10)
    apply(*limits)
    held, writes = (nic.maxrates.copy(), nic.weights.copy()), (len(nic.writes), journal.writes)
    apply(*limits)
    assert (len(nic.writes), journal.writes) == writes
    nic.maxrates[3], nic.weights[0], nic.weights[3] = GBIT, 99, 1
    apply(*limits)
    assert (nic.maxrates, nic.weights) == held
    assert journal.writes == writes[1]


class Crash(BaseException):
    pass


@pytest.mark.parametrize("undo", ["clear", "no limits"])
@pytest.mark.parametrize("writes", [1, 2, 3])
def test_a_crash_after_any_write_is_undone(nic, journal, restart, apply, writes, undo):
    nic.divide({0: 30, 1: 20, 3: 50})
    nic.maxrates[0] = 90 * GBIT
    found, answer = (nic.maxrates.copy(), nic.weights.copy()), nic.send

    def send(message):
        answer(message)
        if len(nic.writes) == writes:
            raise Crash

    nic.send = send
    with pytest.raises(Crash):
        apply(Limit(A, 30, 300), Limit(B, 10, 10))
    assert (nic.maxrates, nic.weights) != found
    nic.reopen()
    nic.send = answer
    assert (
        restart().clear() if undo == "clear" else restart().apply(PORT, [], lossless=True)
    ) == []
    assert (nic.maxrates, nic.weights) == found
    assert not journal


def test_a_class_that_the_agent_never_changed_keeps_the_sites_later_setting(nic, enforcer, apply):
    apply(Limit(A, 10, 10))
    nic.maxrates[5], nic.name = 7 * GBIT, "renamed"
    assert enforcer.clear() == []
    assert nic.maxrates == [0, 0, 0, 0, 0, 7 * GBIT, 0, 0]


@pytest.mark.parametrize("since", ["recreated", "rebooted"])
def test_a_stale_journal_is_dropped(nic, journal, restart, apply, since):
    apply(Limit(A, 10, 10))
    if since == "recreated":
        nic.index += 1
    else:
        journal["dcb/7"]["boot"] = "an earlier one"
    nic.maxrates[3] = 50 * GBIT
    assert restart().apply(PORT, [], lossless=True) == restart().clear() == []
    assert (nic.maxrates[3], journal) == (50 * GBIT, {})


def test_what_cannot_be_undone_is_said_and_kept_for_later(nic, enforcer, apply):
    apply(Limit(A, 10, 10))
    nic.refuse = lambda *_: errno.EBUSY
    assert enforcer.clear() == ["eth2: Device or resource busy"]
    nic.refuse = lambda *_: 0
    assert (enforcer.clear(), nic.maxrates) == ([], [0] * 8)


def test_infiniband_is_only_weighted(nic, enforcer):
    port = Port("mlx5_0", "mlx5_0", 1, "eth2", infiniband=True)
    assert enforcer.apply(port, [Limit(A, 10, 10)], lossless=True) == [Result(Held.WEIGHTED)]
    assert (enforcer.ceiling_range(port), nic.writes) == (None, [])


def test_the_real_kernel_refuses_for_a_veth(host, journal, tmp_path):
    with host.entered():
        enforcer = create("dcb", journal, tmp_path)
    for netdev, cause in {"eth0": "Operation not supported", "gone": "No such device"}.items():
        port = Port("nic", None, 1, netdev, infiniband=False)
        assert enforcer.apply(port, [Limit(A, 1, 1)], lossless=False) == [
            Result(Held.ACCOUNTED, None, f"{netdev}: DCB failed: {cause}")
        ]
        assert enforcer.ceiling_range(port) is None
    assert not journal
