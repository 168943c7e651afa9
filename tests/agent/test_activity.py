import pytest
from agent.rig import Rig, push

from interlock_agent.outbox import Outbox
from interlock_proto.v1.agent_pb2 import ACTIVITY_BUSY, ACTIVITY_IDLE, ACTIVITY_UNSPECIFIED


@pytest.fixture
def rig(sysfs):
    rig = Rig(sysfs.add("mlx5_0"))
    rig.push(push(1, {3: None}))
    rig.run(2)
    return rig


def test_busy_at_the_first_sample_and_idle_after_a_quiet_second(rig, sysfs):
    assert rig.status.jobs["j3"] == (ACTIVITY_IDLE, False)
    sysfs.send("mlx5_0", 1)
    rig.run(0.05)
    assert rig.status.jobs["j3"] == (ACTIVITY_BUSY, True)
    rig.run(0.9)
    assert rig.status.jobs["j3"] == (ACTIVITY_BUSY, True)
    rig.run(0.2)
    assert rig.status.jobs["j3"] == (ACTIVITY_IDLE, True)
    rig.run(10)
    assert rig.status.jobs["j3"] == (ACTIVITY_IDLE, False)


@pytest.mark.parametrize(("gbps", "activity"), [(0.05, ACTIVITY_IDLE), (1, ACTIVITY_BUSY)])
def test_keep_alives_are_not_traffic_but_a_job_at_its_floor_is(rig, sysfs, gbps, activity):
    rig.run(3, lambda seconds: sysfs.send("mlx5_0", gbps * seconds))
    assert rig.status.jobs["j3"].activity == activity


def test_a_new_job_is_not_idle_until_it_has_been_seen_to_be(rig):
    rig.push(push(2, {3: None, 4: None}))
    rig.run(0.9)
    assert [job.activity for job in rig.status.jobs.values()] == [ACTIVITY_IDLE, ACTIVITY_BUSY]


@pytest.mark.parametrize("reading", ["N/A (no PMA)", 2**32 - 1])
def test_a_counter_that_cannot_count_never_makes_a_job_idle(rig, sysfs, reading):
    sysfs.write("mlx5_0", "counters/port_xmit_data", reading)
    rig.run(2)
    assert rig.status.jobs["j3"].activity == ACTIVITY_UNSPECIFIED


def test_an_intent_makes_a_job_busy_until_it_should_have_started(rig):
    rig.step({"j3": rig.now + 5, "unknown": rig.now})
    assert rig.status.jobs["j3"].activity == ACTIVITY_BUSY
    rig.run(5.5)
    assert rig.status.jobs["j3"].activity == ACTIVITY_BUSY
    rig.run(1)
    assert rig.status.jobs["j3"].activity == ACTIVITY_IDLE


def test_under_tc_a_job_is_busy_with_either_rdma_or_tcp(rig, sysfs):
    rig.enforcer.name, counted = "tc", {26: 0, 34: 0, None: 0}
    rig.enforcer.counted = counted

    def send_tcp(seconds):
        counted[26] += round(1.25e9 * seconds)

    for send in (lambda seconds: sysfs.send("mlx5_0", 20 * seconds), send_tcp):
        rig.run(2, send)
        assert rig.status.jobs["j3"].activity == ACTIVITY_BUSY
        rig.run(2)
        assert rig.status.jobs["j3"].activity == ACTIVITY_IDLE


def test_the_enforcers_counts_go_before_the_ports(rig, sysfs):
    rig.push(push(2, {3: None, 4: None}))
    counted = rig.enforcer.counted = {26: 0, 34: 0, None: 0}

    def send(seconds):
        sysfs.send("mlx5_0", 20 * seconds)
        counted[34] += round(1.25e9 * seconds)
        counted[None] += round(1.25e9 * seconds)

    rig.run(2, send)
    assert not rig.report().strays  # too short to be called sustained
    rig.run(7, send)
    report = rig.report()
    assert [job.activity for job in report.jobs] == [ACTIVITY_IDLE, ACTIVITY_BUSY]
    assert [stray.mean_gbps for stray in report.strays] == [pytest.approx(10)]


def test_only_what_has_changed_is_reported_and_only_its_latest_state(rig, sysfs):
    outbox = Outbox(rig.status)
    outbox.figures = rig.report()
    outbox.take()
    for gbps in (50, 0, 25):
        sysfs.set_link("mlx5_0", gbps)
        rig.run(0.25)
        assert rig.status.links["mlx5_0"].gbps == gbps
        outbox.status = rig.status
    [message] = outbox.take()
    assert [link.gbps for link in message.report.links] == [25]
    assert (message.report.full, len(message.report.jobs), outbox.has_news) == (False, 0, False)
