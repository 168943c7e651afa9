"""The site's watches, from the arithmetic of a window to a host's files."""

import random
from fractions import Fraction
from itertools import pairwise

import pytest
from agent.rig import Rig, push, watchlist
from agent.test_collectors import Driver

from interlock_agent.history import PRECISION, History
from interlock_agent.linux.ethtool import Ethtool
from interlock_agent.watching import FORGET_AFTER_S
from interlock_gateway.checks import Inbox
from interlock_proto.v1 import agent_pb2 as wire

SYMBOLS = {"symbols": ("symbol_error", 120, 3600)}
SYMPTOM = "symbols", "mlx5_0"


@pytest.fixture(autouse=True)
def _no_process_for_each_survey(monkeypatch):
    monkeypatch.setattr("interlock_agent.linux.host.list_queue_pairs", dict)


def exact_rise(readings, within_s):
    """The oracle keeps every reading, and adds up each interval's share of the window."""
    edge, rise = readings[-1][0] - within_s, 0
    for (end, after), (start, before) in pairwise(reversed(readings)):
        if end <= edge:
            break
        rise += (after - before) * (1 if start >= edge else Fraction(end - edge, end - start))
    return rise


@pytest.mark.parametrize("seed", range(12))
def test_a_window_agrees_with_an_oracle_that_forgets_nothing(seed):
    rng = random.Random(seed)
    keep_s, chance = rng.choice([32, 640, 3200]), rng.choice([0.01, 0.2, 1])
    history, readings, now, total = History(0), [(0, 0)], 0, 0
    for _ in range(600):
        now += rng.choice([1, 9, 10, 10, 10, 20]) if rng.random() < 0.99 else 900
        total += (rng.random() < chance) * rng.choice([1, 5, 1000, 2**40])
        history.read(total, now, keep_s)
        readings.append((now, total))
        if rng.random() < 0.2:
            within_s = rng.choice([keep_s, PRECISION * rng.randint(1, keep_s // PRECISION)])
            least, most = (
                exact_rise(readings, within_s + way * within_s // PRECISION) for way in (-1, 1)
            )
            assert least * (1 - 1e-9) <= history.rise(within_s).amount <= most * (1 + 1e-9)


def test_a_days_window_takes_few_points_and_a_still_counter_two():
    rising, still = History(0), History(0)
    for now in range(40, 90_000, 40):
        rising.read(now, now, 86_400)
        still.read(0, now, 86_400)
    assert rising.rise(86_400) == pytest.approx((86_400, 86_400))
    assert (len(rising) < 300, len(still)) == (True, 2)


@pytest.mark.parametrize("seed", range(3))
def test_a_symptom_follows_the_true_count_through_resets_wraps_and_new_watchlists(sysfs, seed):
    """The oracle knows every error. The agent sees only a register's file."""
    rng, file = random.Random(seed), "hw_counters/packet_seq_err"
    register, errors, limit = 2**32 - rng.randrange(1, 300), [], 100
    sysfs.add("mlx5_0").write("mlx5_0", file, register)
    rig, verdicts = Rig(sysfs), set()
    rig.push(push(1, watchlist=watchlist(lost=("packet_seq_err", limit, 100))))
    assert not rig.symptoms()
    for sequence in range(2, 120):
        errors.append(rng.choice([0, 0, 0, 0, 3, 60]))
        if errors[-1] < register < 2**31 and rng.random() < 0.1:
            register = 0
        register = (register + errors[-1]) % 2**32
        sysfs.write("mlx5_0", file, register)
        if rng.random() < 0.2:
            limit = rng.choice([60, 100, 150])
            rig.push(push(sequence, watchlist=watchlist(lost=("packet_seq_err", limit, 100))))
        elif rng.random() < 0.2:
            rig.push(push(sequence))
        verdicts.add(verdict := bool(rig.symptoms()))
        assert verdict == (sum(errors[-10:]) > limit)
    assert verdicts == {False, True}


@pytest.fixture
def rig(sysfs):
    sysfs.add("mlx5_0").write("mlx5_0", "counters/symbol_error", 5000)
    rig = Rig(sysfs)
    rig.push(push(watchlist=watchlist(**SYMBOLS)))
    assert rig.symptoms() == {}
    return rig


def test_a_rise_counts_at_once_keeps_its_evidence_and_ends_with_its_window(sysfs, rig):
    sysfs.write("mlx5_0", "counters/symbol_error", 5120)
    assert rig.symptoms() == rig.symptoms(1180) == {}
    sysfs.write("mlx5_0", "counters/symbol_error", 5131)
    assert rig.symptoms() == {SYMPTOM: "symbol_error rose by 131 in 20 min"}
    sysfs.write("mlx5_0", "counters/symbol_error", 6000)
    assert rig.symptoms() == rig.symptoms(3500) == {SYMPTOM: "symbol_error rose by 131 in 20 min"}
    assert rig.symptoms(200) == {}


def test_what_cannot_be_read_is_no_recovery(sysfs, rig):
    sysfs.write("mlx5_0", "counters/symbol_error", 5200)
    symptoms = rig.symptoms()
    rig.now += 3700
    assert rig.report((None, None)).condition.symptoms[0].evidence == symptoms[SYMPTOM]
    sysfs.write("mlx5_0", "counters/symbol_error", "N/A (no PMA)")
    assert rig.symptoms() == symptoms
    assert rig.symptoms(FORGET_AFTER_S) == {}  # or a counter that has gone would hold it for ever


def test_a_gap_in_the_readings_is_no_burst(sysfs, rig):
    sysfs.write("mlx5_0", "counters/symbol_error", "N/A (no PMA)")
    assert rig.symptoms(7200) == {}
    sysfs.write("mlx5_0", "counters/symbol_error", 5200)
    assert rig.symptoms() == {}


def test_a_late_survey_counts_at_the_time_that_it_was_made(sysfs, rig):
    rig.push(push(2, watchlist=watchlist(symbols=("symbol_error", 110, 10))))
    rig.now += 10
    sysfs.write("mlx5_0", "counters/symbol_error", 5100)
    late = rig.node.survey(rig.node.ports)
    rig.now += 10
    rig.report(late)
    sysfs.write("mlx5_0", "counters/symbol_error", 5300)
    assert rig.symptoms() == {}


def test_there_is_no_condition_before_the_first_survey(sysfs):
    rig = Rig(sysfs.add("mlx5_0"))
    rig.push(push())
    assert not rig.report((None, None)).HasField("condition")
    assert rig.report().HasField("condition")


def test_a_counter_that_sticks_while_watched_is_a_symptom_until_it_is_reset(sysfs):
    for nic, count in ("mlx5_0", 65_530), ("mlx5_1", 65_535):
        sysfs.add(nic).write(nic, "counters/symbol_error", count)
    rig = Rig(sysfs)
    rig.push(push(nics=["mlx5_0", "mlx5_1"], watchlist=watchlist(**SYMBOLS)))
    assert rig.symptoms() == {}
    sysfs.write("mlx5_0", "counters/symbol_error", 65_535)
    stuck = {SYMPTOM: "symbol_error has reached its maximum, and shows no more until it is reset"}
    assert rig.symptoms() == rig.symptoms(9000) == stuck
    sysfs.write("mlx5_0", "counters/symbol_error", 0)
    assert rig.symptoms() == {}


def test_a_real_host_with_a_stuck_counter_and_unused_ports_is_healthy(data, sysfs):
    sysfs.copy(data / "sysfs" / "h100").add("mlx5_2", 0).set_pcie("mlx5_2", width=1)
    rig = Rig(sysfs)
    integrity = "excessive_buffer_overrun_errors local_link_integrity_errors", 0, 3600
    rig.push(push(watchlist=watchlist(integrity=integrity, **SYMBOLS)))
    for count in 0, 999:
        sysfs.write("mlx5_2", "counters/symbol_error", count)
        assert rig.symptoms() == {}


def test_a_watch_may_name_any_counter_and_adds_up_a_nics_ports(sysfs):
    rig = Rig(sysfs.add("a").add("b"), ports={"net0": ("a", "b")})
    own = "port_xmit_data rx_read_requests rx_read_requests ../state absent", 10, 60
    rig.push(push(nics=["net0"], watchlist=watchlist(own=own)))
    for count in 0, 4:
        for port in "ab":
            sysfs.write(port, "counters/port_xmit_data", count)
        sysfs.write("b", "hw_counters/rx_read_requests", count)
        symptoms = rig.symptoms()
    evidence = "port_xmit_data rose by 8 and rx_read_requests rose by 4 in 10 s"
    assert symptoms == {("own", "net0"): evidence}


@pytest.mark.parametrize("netdev", ["eth0", "bond0"])
def test_ethernet_counts_pauses_and_each_bad_frame_once(sysfs, netdev):
    driver = Driver()
    driver.statistics |= {"rx_crc_errors_phy": 70, "tx_prio4_pause": 0}
    sysfs.add("mlx5_0", link_layer="Ethernet").write("mlx5_0", "counters/port_rcv_errors", 0)
    sysfs.set_interface("bond0", bonding__slaves="eth0 eth1")
    rig = Rig(sysfs, ethtool=Ethtool(driver), netdevs={"mlx5_0": netdev})
    watches = watchlist(
        crc=("port_rcv_errors rx_crc_errors_phy", 10, 60),
        storm=("pauses_sent", 100, 30),
        paused=("paused_s", 5, 30),
    )
    rig.push(push(watchlist=watches))
    rig.symptoms()
    driver.statistics |= {"rx_crc_errors_phy": 78, "tx_prio3_pause": 69, "tx_prio4_pause": 40}
    sysfs.write("mlx5_0", "counters/port_rcv_errors", 8)
    assert rig.symptoms() == {}
    del driver.statistics["tx_prio4_pause"]
    driver.statistics |= {"rx_crc_errors_phy": 81, "tx_prio3_pause": 70}
    driver.statistics["rx_prio3_pause_duration"] += 8_500_000
    assert rig.symptoms() == {
        ("crc", "mlx5_0"): "rx_crc_errors_phy rose by 11 in 20 s",
        ("storm", "mlx5_0"): "pauses_sent rose by 101 in 20 s",
        ("paused", "mlx5_0"): "paused_s rose by 8.5 in 10 s",
    }


def test_a_watchlist_outlasts_the_refusal_of_its_push_and_an_empty_one_ends_all(sysfs, rig):
    sysfs.write("mlx5_0", "counters/symbol_error", 5001)
    assert rig.push(push(2, {3: -1}, watchlist=watchlist(new=("symbol_error", 0, 60)))).error
    assert list(rig.symptoms()) == [("new", "mlx5_0")]
    rig.push(push(3, watchlist=watchlist()))
    assert rig.symptoms() == {}


@pytest.mark.parametrize(
    ("watches", "message"),
    [
        (watchlist(a=("x", -1, 1)), "for over -1 in 1 s"),
        (watchlist(a=("x", float("nan"), 1)), "for over nan"),
        (watchlist(a=("x", 1, 0)), "in 0 s"),
        (watchlist(**{"": ("x", 1, 1)}), "name is empty"),
        (watchlist(**{f"w{n}": ("x", 1, 1) for n in range(65)}), "over 64 watches"),
        (wire.Watchlist(watches=[{"name": "a", "within_s": 1}] * 2), "a watch twice"),
    ],
)
def test_a_malformed_watchlist_is_refused_and_the_last_one_stays(sysfs, rig, watches, message):
    assert message in rig.push(push(2, watchlist=watches)).error
    sysfs.write("mlx5_0", "counters/symbol_error", 6000)
    assert list(rig.symptoms()) == [SYMPTOM]


@pytest.mark.parametrize("name_length", [1, 1000])
def test_any_number_of_symptoms_makes_a_report_that_a_gateway_takes(sysfs, name_length):
    nics = [f"d{number}" for number in range(33)]
    for nic in nics:
        sysfs.add(nic)
    rig = Rig(sysfs)
    watches = {"w" * name_length + str(n): ("port_xmit_data", 0, 60) for n in range(64)}
    rig.push(push(nics=nics, watchlist=watchlist(**watches)))
    rig.symptoms()
    for nic in nics:
        sysfs.send(nic, 1)
    inbox, report = Inbox(0), rig.report()
    inbox.read(wire.ConnectRequest(sequence=1, register={}).SerializeToString(), 0)
    taken = inbox.read(wire.ConnectRequest(sequence=2, report=report).SerializeToString(), 0)
    assert len(taken.condition.symptoms) > 40
