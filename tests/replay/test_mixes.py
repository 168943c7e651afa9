import math

import pytest

from interlock_replay.mixes import llm_mix
from interlock_replay.policies import POLICIES
from interlock_replay.report import summary
from interlock_replay.simulation import Scenario, simulate
from interlock_replay.yardstick import Yardstick
from interlock_topology.generate import Clos, generate
from interlock_topology.topology import Topology


@pytest.fixture(scope="module")
def topology():
    return Topology(generate(Clos((4, 4, 4), (1, 7), gpus_per_host=2, nics_per_host=2)))


def test_a_mix_has_the_load_and_the_sizes_that_it_says(topology):
    tasks = llm_mix(topology, 2000, 1.2, seed=1).tasks
    work = sum(task.demand.gpus * task.duration_s for task in tasks)
    assert work / (128 * tasks[-1].submit_s) == pytest.approx(1.2, rel=0.01)
    assert max(task.demand.gpus for task in tasks) == 128 / 4
    errors = []
    for task in tasks:
        assert math.prod(one.size for one in task.demand.parallelism) == task.demand.gpus
        assert task.limit_s > task.duration_s
        if talking_s := sum(talk.seconds for talk in task.behaviour.talks):
            true = talking_s / (talking_s + task.behaviour.compute_s)
            errors.append(true / task.demand.comm_fraction)
    assert (min(errors), max(errors)) == pytest.approx((0.5, 1.5), abs=0.01)


def test_interlock_keeps_its_promise_in_overload_and_a_baseline_does_not(topology):
    scenario = Scenario(topology, llm_mix(topology, 120, 1.2, seed=1), Yardstick(topology))
    runs = [simulate(scenario, POLICIES[name]).completed for name in ("interlock", "kueue-bestfit")]
    for job in (job for run in runs for job in run):
        assert job.released_at - job.admitted_at == pytest.approx(job.task.duration_s + job.lost_s)
    ours, theirs = map(summary, runs)
    assert ours["completed"] == theirs["completed"] == 120
    assert ours["slowdown_p99"] <= 0.05 < theirs["slowdown_p99"]
