"""From what agents see to holds, on a clock that the test moves."""

import random

import pytest

from interlock_control import commands
from interlock_control.commands import Refusal
from interlock_topology.health.flaps import Flaps
from interlock_topology.health.rules import DEFAULT_RULES
from support.fabrics import racks, without_hosts
from support.watched import Watched, part

HOUR = 3600
A, B = "a1:n0-leaf-a", "a2:n0-leaf-a"


@pytest.fixture
def site():
    site = Watched(racks(20, 20))
    for host in site.state.planner.topology.host_index:
        site.silence.connect(host)
    site.wait()
    return site


def test_a_port_that_settles_is_released_and_one_that_keeps_flapping_is_not(site):
    for _ in range(2):
        site.flap(A), site.flap(B)
        site.wait(5.9 * HOUR)
    assert not site.held()
    site.flap(A), site.flap(B)
    assert site.held().keys() == {A, "a1", B, "a2"}
    assert site.cause(f"link:{A}") == "it has gone down 3 times"
    for hour in range(8):
        assert "a1" in site.held() or hour > 6
        site.wait(HOUR)
        site.flap(B, hour % 2)
        if hour == 3:
            site.new_leader()
            site.do(commands.SetRules({"silent_agent": {"action": "off"}}))
    assert site.held().keys() == {B, "a2"}


@pytest.mark.parametrize("seed", range(10))
def test_the_penalty_equals_one_that_is_decayed_minute_by_minute(seed):
    rng, flaps = random.Random(seed), Flaps(DEFAULT_RULES["flapping"])
    penalty, suppressed, seen = 0, False, set()
    for minute in range(12_000):
        penalty *= 0.5 ** (1 / 720)
        suppressed &= penalty >= 1.5
        if rng.random() < 1 / 500:
            flaps.add("link", 1, minute * 60)
            penalty = min(penalty + 1, 6)
            suppressed |= penalty > 2
        assert bool(flaps.suppressed(minute * 60)) == suppressed
        seen.add(suppressed)
    assert seen == {True, False}


def test_lifting_a_flapping_hosts_hold_forgives_its_links(site):
    site.flap(A, 5)
    site.lift("a1", "health:flapping")
    site.flap(A)
    assert not site.held()


def test_a_symptom_holds_with_its_evidence_and_each_relapse_waits_longer(site):
    for quiet_s in (600, 1200, 2400):
        site.symptoms("a1", "symbol_errors")
        assert (site.held(), site.cause("a1")) == ({"a1": ["symbol_errors"]}, "n0: evidence")
        site.symptoms("a1")
        site.wait(quiet_s - 1)
        assert site.held()
        site.wait(2)
        assert not site.held()


def test_a_gpu_must_stay_hot_and_a_link_down(site):
    site.symptoms("a1", "gpu_throttled")
    site.evidence.down = {B, "leaf-b-spine"}
    site.wait(59)
    site.symptoms("a1")
    site.symptoms("a1", "gpu_throttled")
    site.wait(59)
    assert not site.held()
    site.wait(121)
    assert site.held() == {"a1": ["gpu_throttled"]}
    site.wait(2)
    assert site.held() == {"a1": ["gpu_throttled"], "a2": ["link_down"]}


def test_a_new_leader_keeps_a_hold_until_the_agent_has_spoken(site):
    site.symptoms("a1", "pcie_downgrade")
    site.new_leader()
    site.wait(HOUR)
    assert site.held() == {"a1": ["pcie_downgrade"]}
    site.symptoms("a1")
    assert not site.held()


def test_a_pfc_storm_is_traced_to_its_source_and_its_victims_go_free(site):
    for host in ("a2", "b1", "b2"):
        site.symptoms(host, "pfc_paused")
    assert "it has paused 2 NICs: b1:n0, b2:n0" in site.cause("switch:leaf-b")
    assert not site.held()
    site.symptoms("a1", "pfc_storm", "pfc_paused", nic="n3")
    assert site.held() == {"a1": ["pfc_storm"]}
    assert site.cause("a1") == (
        "n3: evidence; the storm enters at leaf-a, and has paused 3 NICs: a2:n0, b1:n0, b2:n0"
    )


def test_only_a_host_that_has_had_an_agent_is_held_for_silence():
    site = Watched(racks(4))
    site.silence.connect("a1")
    site.wait(HOUR)
    site.new_leader()
    site.wait(59)
    assert not site.held()
    site.wait(2)
    assert site.held() == {"a1": ["silent_agent"]}
    site.silence.connect("a1")
    site.wait()
    assert not site.held()

    site.silence.disconnect("a1", site.now)
    site.wait(61)
    site.lift("a1", "health:silent_agent")
    site.wait(HOUR)
    assert not site.held(), "its agent has been retired"


def test_agents_that_fall_silent_together_are_not_blamed(site):
    gone = [f"a{number}" for number in range(1, 6)]
    for host in gone:
        site.silence.disconnect(host, site.now)
    site.wait(HOUR)
    assert (site.held(), site.silence.mass) == ({}, 5)
    for host in gone[1:]:
        site.silence.connect(host)
    site.wait(59)
    assert not site.held()
    site.wait(2)
    assert site.held().keys() == {"a1"}


def test_nothing_counts_against_a_part_in_maintenance(site):
    site.evidence.excused = {part("a1"), part(f"link:{A}")}
    site.flap(A, 9)
    site.evidence.down = {A}
    site.symptoms("a1", "crc_errors")
    site.silence.disconnect("a1", site.now)
    site.wait(HOUR)
    site.evidence.see_symptoms("a1", [])
    site.evidence.excused = ()
    site.wait(59)
    assert not site.logged("fault")


def test_a_change_of_rule_reaches_the_faults_that_there_are(site):
    site.do(commands.SetRules({"own": {"counters": ["out_of_buffer"], "action": "hold"}}))
    site.symptoms("a1", "own", "discards", "crc_errors", "unheard_of")
    assert site.held() == {"a1": ["crc_errors", "own"]}
    changes = {"own": None, "discards": {"action": "hold"}, "crc_errors": {"action": "warn"}}
    site.do(commands.SetRules(changes))
    site.wait(HOUR)
    assert site.held() == {"a1": ["discards"]}
    site.do(commands.SetRules({"discards": {"action": "off"}, "crc_errors": None}))
    site.wait(HOUR)
    assert site.held() == {"a1": ["crc_errors"]}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"symbol_error": {"more_than": 5}}, "a new rule needs counters; the others are flapping"),
        ({"flapping": {"within_s": 5}}, "it has no within_s"),
        ({"flapping": {"more_than": 1}}, "clear_below may not be above"),
        ({"pfc_paused": {"action": "hold"}}, "can only warn"),
    ],
)
def test_a_wrong_rule_is_refused(site, changes, cause):
    with pytest.raises(Refusal, match=cause):
        site.do(commands.SetRules(changes))


def test_a_faulty_host_that_leaves_the_fabric_is_still_held_when_it_returns(site):
    site.symptoms("a1", "pcie_downgrade")
    site.replace_fabric(without_hosts(racks(20, 20), "a1"))
    site.wait(HOUR)
    site.replace_fabric(racks(20, 21))
    site.symptoms("b21", "pcie_downgrade")  # before the monitor has seen the new fabric
    site.wait(HOUR)
    assert site.held() == {"a1": ["pcie_downgrade"], "b21": ["pcie_downgrade"]}


def test_a_lift_while_the_agent_is_there_does_not_excuse_its_later_silence(site):
    site.lift("a1", "health:silent_agent")
    site.silence.disconnect("a1", site.now)
    site.wait(61)
    assert site.held() == {"a1": ["silent_agent"]}


def test_maintenance_does_not_clear_a_fault_that_is_still_there(site):
    site.evidence.down = {A}
    site.wait(241)
    site.evidence.excused = {part(f"link:{A}")}
    site.wait(HOUR)
    assert site.held() == {"a1": ["link_down"]}


def test_a_lift_forgets_a_symptom_only_if_no_agent_still_reports_it(site):
    for host in ("a1", "a2"):
        site.symptoms(host, "pcie_downgrade")
        site.lift(host, "health:pcie_downgrade")
    site.evidence.out_of_date.add("a2")
    site.wait()
    assert site.held().keys() == {"a1"}


@pytest.mark.parametrize("forgiven_by", ["a lift", "maintenance"])
def test_old_counts_are_forgiven_until_they_have_left_the_window(site, forgiven_by):
    site.evidence.excused = {part("a1")} if forgiven_by == "maintenance" else ()
    site.symptoms("a1", "symbol_errors")
    site.evidence.excused = ()
    site.lift("a1", "health:symbol_errors")
    site.wait(HOUR - 1)
    assert not site.held()
    site.wait(2)
    assert site.held() == {"a1": ["symbol_errors"]}
