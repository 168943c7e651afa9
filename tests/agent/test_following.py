"""Pushes, their answers, and what happens when they stop coming."""

import itertools
import math
import shutil

import pytest
from agent.rig import Rig, lane, push

from interlock_agent.linux.processes import Processes
from interlock_agent.outbox import Outbox
from interlock_proto import terms
from interlock_proto.v1 import agent_pb2 as wire
from support.sysfs import write

BOTH = ["mlx5_0", "mlx5_1"]


@pytest.fixture
def proc(tmp_path):
    return tmp_path / "proc"


@pytest.fixture
def rig(sysfs, proc):
    return Rig(sysfs.add("mlx5_0").add("mlx5_1"), processes=Processes(proc))


def held(rig):
    return rig.enforcer.held["mlx5_0"]


def test_an_ack_groups_the_nics_that_fared_alike(rig):
    answer = rig.push(push(5, {3: 40, 4: None}, BOTH))
    assert (answer.error, answer.version.sequence, answer.in_use.sequence) == ("", 5, 5)
    assert list(answer.results) == [
        wire.LaneResult(nics=BOTH, lane=3, enforcement="ENFORCEMENT_CEILING", ceiling_gbps=40),
        wire.LaneResult(nics=BOTH, lane=4, enforcement="ENFORCEMENT_CEILING"),
    ]
    rig.push(push(6, {}, ["mlx5_0"]))
    assert rig.enforcer.held == {"mlx5_0": {}, "mlx5_1": {}}


def test_a_problem_is_a_nack_until_a_repair_mends_it(rig):
    rig.enforcer.problems["mlx5_1"] = "no PFC " + "é" * 2000
    rig.push(push(1, {3: 40}, BOTH))
    outbox = Outbox(rig.status)
    [message] = outbox.take()
    assert message.answer.error.startswith("lane 3 on mlx5_1: no PFC")
    assert len(message.answer.error.encode()) <= terms.MAX_TEXT_BYTES
    assert [bool(result.problem) for result in message.answer.results] == [False, True]
    rig.report()
    outbox.status = rig.status
    assert outbox.take() == []
    rig.enforcer.problems.clear()
    rig.report()
    outbox.status = rig.status
    assert [(m.answer.version.sequence, m.answer.error) for m in outbox.take()] == [(1, "")]


def test_a_ceiling_on_a_missing_nic_is_no_success(rig):
    assert "no port or interface 'mlx5_9'" in rig.push(push(1, {3: 40}, ["mlx5_9"])).error


def test_a_stale_push_is_refused_whole_and_a_new_cluster_starts_afresh(rig):
    rig.push(push(5, {3: 40}, epoch=2))
    for stale in (push(4, {3: 1}, epoch=2), push(99, {3: 1}, epoch=1)):
        answer = rig.push(stale)
        assert "stale" in answer.error
        assert (answer.version, answer.in_use.sequence) == (stale.version, 5)
        assert held(rig) == {3: 40}
    assert not rig.push(push(1, {3: 50}, epoch=3)).error
    assert not rig.push(push(1, {3: 60}, epoch=1, cluster="a restored one")).error
    assert held(rig) == {3: 60}


@pytest.mark.parametrize(
    "damage",
    [
        lambda bad: setattr(bad.settings[0], "ceiling_gbps", 0),
        lambda bad: setattr(bad.settings[0], "ceiling_gbps", math.nan),
        lambda bad: setattr(bad.settings[0], "fallback_gbps", -1),
        lambda bad: setattr(bad.settings[0], "guarantee_gbps", math.inf),
        lambda bad: setattr(bad.settings[0].lane, "dscp", 64),
        lambda bad: setattr(bad.nics[0], "nominal_gbps", 0),
        lambda bad: bad.settings.append(bad.settings[0]),
        lambda bad: bad.jobs.append(bad.jobs[0]),
        lambda bad: bad.jobs[0].nics.append("other"),
        lambda bad: bad.ClearField("version"),
    ],
    ids=itertools.count(),
)
def test_a_malformed_push_is_refused_and_counts_as_no_server(rig, damage):
    rig.push(push(1, {3: 40}))
    damage(bad := push(2, {3: 70}))
    answer = rig.push(bad)
    assert ("malformed" in answer.error, answer.in_use.sequence, held(rig)) == (True, 1, {3: 40})
    rig.run(10)
    assert held(rig) == {3: 20}


def test_a_provisional_push_lowers_but_does_not_raise(rig):
    rig.push(push(1, {1: 40, 2: 40, 3: 40, 4: 40}))
    rig.push(push(2, {1: 30, 2: 50, 3: None, 5: 60}, provisional=True))
    assert held(rig) == {1: 30, 2: 40, 3: 40, 5: 60}
    rig.push(push(3, {1: 30, 2: 50, 3: None}))
    assert held(rig) == {1: 30, 2: 50, 3: None}


def test_cuts_go_before_raises_and_an_unchanged_port_is_left_alone(rig):
    rig.push(push(1, {3: 70, 4: 30}, BOTH))
    rig.enforcer.calls.clear()
    rig.push(push(2, {3: 30, 4: 70}, BOTH))
    rig.push(push(3, {3: 30, 4: 70}, BOTH))
    assert [ceilings for _, ceilings in rig.enforcer.calls] == (
        [{3: 30, 4: 30}] * 2 + [{3: 30, 4: 70}] * 2
    )


def test_loans_and_brownouts_run_out_ten_seconds_after_the_server(rig):
    desired = push(1, {3: 80, 4: 1, 5: 50})
    desired.settings[2].ClearField("fallback_gbps")
    rig.push(desired)
    rig.run(60)
    rig.lose_server()
    rig.run(9.9)
    assert held(rig) == {3: 80, 4: 1, 5: 50}
    rig.run(0.2)
    assert held(rig) == {3: 20, 4: 20, 5: None}
    rig.push(push(2, {3: 80}))
    rig.run(60)
    assert held(rig) == {3: 80}


def test_without_the_server_a_lane_is_cleared_once_all_its_jobs_are_gone(rig, proc):
    desired = push(1, {3: 80})
    desired.jobs.add(id="slurm-7", lane=lane(3), nics=["mlx5_0"])
    write(proc / "1/environ", "INTERLOCK_JOB_ID=j3\0")
    write(proc / "2/environ", "SLURM_JOB_ID=7\0")
    rig.push(desired)
    rig.report()
    shutil.rmtree(proc / "1")
    rig.lose_server()
    rig.run(11)
    rig.report()
    assert held(rig) == {3: 20}
    shutil.rmtree(proc / "2")
    rig.report()
    assert held(rig) == {}


def test_with_the_server_a_lane_outlives_its_processes(rig, proc):
    write(proc / "1/environ", "INTERLOCK_JOB_ID=j3\0")
    rig.push(push(1, {3: 80}))
    assert rig.report().jobs[0].running
    shutil.rmtree(proc / "1")
    assert not rig.report().jobs[0].running
    assert held(rig) == {3: 80}


def test_a_job_that_never_showed_a_process_ends_after_five_quiet_minutes(rig, sysfs):
    rig.push(push(1, {3: 80}))
    rig.lose_server()
    seen = []
    for seconds, gigabits in [(200, 0), (90, 900), (290, 0), (20, 0), (10, 900)]:
        sysfs.send("mlx5_0", gigabits)
        rig.now += seconds
        rig.report()
        seen.append(held(rig))
    assert seen == [{3: 20}, {3: 20}, {3: 20}, {}, {}]


def test_a_restarted_agent_holds_on_and_then_fails_safe(rig, sysfs, proc):
    write(proc / "1/environ", "INTERLOCK_JOB_ID=j3\0")
    rig.push(push(5, {3: 80, 4: 1}))
    rig.report()
    shutil.rmtree(proc / "1")
    restarted = Rig(sysfs, rig.memory, processes=Processes(proc))
    restarted.report()
    assert held(restarted) == {3: 80, 4: 1}
    restarted.run(10.1)
    assert held(restarted) == {4: 20}
    assert "stale" in restarted.push(push(4)).error
