"""Random contests, held to the four rules one by one, and to an exact, slow water-filling."""

import random
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest

from interlock_admission.load import Load
from interlock_brownout import allocator
from interlock_brownout.causes import find_cause
from interlock_brownout.contest import Bid, Contest

CLOSE = 1e-6


@dataclass(eq=False)
class Job:
    loads: dict
    guarantee: Fraction
    limit: Fraction
    priority: int
    busy: bool = True

    @property
    def floor(self):
        return self.guarantee / 20

    @property
    def top(self):
        return max(self.guarantee, self.limit)


def random_case(seed):
    rng = random.Random(seed)
    cuts, priorities, idle_share = rng.randint(1, 14), rng.randint(1, 4), rng.choice([0, 0, 0.3])
    jobs = [
        Job(
            {
                cut: Fraction(rng.choice([1, 2, 3, 8, 16]), 2)
                for cut in rng.sample(range(cuts), rng.randint(0, min(cuts, 4)))
            },
            Fraction(rng.choice([1, 10, 10, 25, 40, 333])),
            Fraction(rng.choice([5, 50, 400, 400])),
            rng.randrange(priorities),
            rng.random() >= idle_share,
        )
        for _ in range(rng.randint(1, 12))
    ]
    rails = rng.choice([1, 1, 3])  # neighbouring cuts with the same loads, or nearly
    for job in jobs:
        own = {cut * rails + rail: load for cut, load in job.loads.items() for rail in range(rails)}
        job.loads = {cut: load for cut, load in own.items() if rng.random() < 0.95}
    cuts *= rails
    booked = [on_cut(jobs, {job: job.guarantee for job in jobs}, cut) for cut in range(cuts)]
    shares = rng.choice([[0, 3, 30, 50, 90, 100, 150], [40, 70, 100, 300], [100, 120, 500]])
    return jobs, [gbps * Fraction(rng.choice(shares), 100) for gbps in booked]


def on_cut(jobs, rates, cut):
    return sum(job.loads.get(cut, 0) * rates[job] for job in jobs)


def pour(jobs, capacity, rates, targets):
    """One event at a time: a job reaches its target, or a cut fills."""
    while True:
        left = [gbps - on_cut(jobs, rates, cut) for cut, gbps in enumerate(capacity)]
        rising = [
            job
            for job, target in targets.items()
            if rates[job] < target and all(left[cut] > 0 for cut in job.loads)
        ]
        if not rising:
            return rates
        pace = {job: job.guarantee for job in rising}
        step = min(
            *((targets[job] - rates[job]) / job.guarantee for job in rising),
            *(left[cut] / on_cut(rising, pace, cut) for job in rising for cut in job.loads),
            Fraction(10**9),
        )
        rates = rates | {job: rates[job] + step * job.guarantee for job in rising}


def exact(jobs, capacity):
    def guarantees(busy):
        rates = {job: job.floor for job in jobs}
        for priority in range(7, -1, -1):
            turn = {job: job.guarantee for job in busy if job.priority == priority}
            rates = pour(jobs, capacity, rates, turn)
        return rates

    busy = [job for job in jobs if job.busy]
    lent = pour(jobs, capacity, guarantees(busy), {job: job.top for job in busy})
    if_busy = guarantees(jobs)
    return [float((lent if job.busy else if_busy)[job]) for job in jobs]


def run(jobs, capacity):
    bids = [
        Bid(
            Load(
                np.array(sorted(job.loads), dtype=np.int64),
                np.array([float(job.loads[cut]) for cut in sorted(job.loads)]),
            ),
            *(float(job.guarantee), float(job.limit), job.priority),
        )
        for job in jobs
    ]
    contest, cut_gbps = Contest(bids), np.array(capacity, dtype=float)
    busy = np.array([job.busy for job in jobs], dtype=bool)
    return contest, allocator.allocate(contest, contest.supply(cut_gbps), busy), cut_gbps


def check_rules(jobs, capacity, seen):
    contest, allocation, cut_gbps = run(jobs, capacity)
    ceiling = dict(zip(jobs, allocation.rate_gbps.tolist(), strict=True))
    rate = {job: ceiling[job] if job.busy else float(job.floor) for job in jobs}
    used = [on_cut(jobs, rate, cut) for cut in range(len(capacity))]
    full = [load >= gbps * (1 - CLOSE) for load, gbps in zip(used, capacity, strict=True)]

    def sharers(cut):
        return [job for job in jobs if cut in job.loads]

    def at_floor(job):
        return rate[job] <= job.floor * (1 + CLOSE)

    def ahead(other, job):
        return rate[other] / other.guarantee > rate[job] / job.guarantee + CLOSE

    for cut, gbps in enumerate(capacity):
        if used[cut] > gbps * (1 + CLOSE):
            assert all(map(at_floor, sharers(cut))), "1: only floors may overfill a cut"
            seen["cut at 0" if gbps == 0 else "floors overfill"] += 1
    for job in jobs:
        assert 0 < job.floor * (1 - CLOSE) <= ceiling[job] <= job.top * (1 + CLOSE), "1 and 3"
        blocking = [sharers(cut) for cut in job.loads if full[cut]]
        if not job.busy:
            assert ceiling[job] <= job.guarantee, "4: an idle job has no loan"
            seen["idle"] += 1
        elif rate[job] < job.guarantee * (1 - CLOSE):
            assert any(
                all(at_floor(one) for one in there if one.priority < job.priority)
                and not any(ahead(one, job) for one in there if one.priority == job.priority)
                and all(rate[one] <= one.guarantee * (1 + CLOSE) for one in there)
                for there in blocking
            ), "2: lower priorities give way first, equals evenly, and nobody there has a loan"
            seen["several short cuts" if len(blocking) > 1 else "brownout"] += 1
        elif rate[job] < job.top * (1 - CLOSE):
            assert blocking, "capacity is left that this job could take"
            assert any(not any(ahead(one, job) for one in there) for there in blocking), "3"
            seen["loan"] += 1

    for number in np.flatnonzero(allocation.assured_gbps < contest.guarantee_gbps):
        job, cause = jobs[number], find_cause(contest, allocation, cut_gbps, number)
        assert cause.cut in job.loads
        if all(one.busy for one in jobs):
            assert full[cause.cut]
        for other, _ in cause.ahead:
            assert jobs[other].priority > job.priority
            assert cause.cut in jobs[other].loads


@pytest.mark.parametrize("first_seed", range(0, 2000, 1000))
def test_the_four_rules_hold_and_nothing_is_left_unused(first_seed):
    seen = Counter()
    for seed in range(first_seed, first_seed + 1000):
        print("seed", seed)
        check_rules(*random_case(seed), seen)
    kinds = {"cut at 0", "floors overfill", "idle", "brownout", "several short cuts", "loan"}
    assert {kind for kind, count in seen.items() if count >= 20} == kinds


def test_it_equals_exact_water_filling():
    for seed in range(500):
        jobs, capacity = random_case(seed)
        rates = run(jobs, capacity)[1].rate_gbps
        assert rates == pytest.approx(exact(jobs, capacity), rel=CLOSE), seed


def test_the_rules_catch_an_allocator_that_ignores_priority(monkeypatch):
    def blind(contest, supply, busy):
        wanted = np.where(busy, contest.guarantee_gbps, contest.floor_gbps)
        return allocator._fill(contest, supply, contest.floor_gbps, wanted)

    monkeypatch.setattr(allocator, "_meet_guarantees", blind)
    with pytest.raises(AssertionError, match="2: lower priorities"):
        [check_rules(*random_case(seed), Counter()) for seed in range(100)]


def test_a_cut_that_is_booked_exactly_full_throttles_nobody():
    thirds = [Job({0: 1}, Fraction(100, 3), 400, priority) for priority in range(3)]
    contest, allocation, _ = run(thirds, [100 * (1 - 2e-9)])
    assert (allocation.assured_gbps == contest.guarantee_gbps).all()


def test_no_jobs_and_no_guarantee():
    assert len(run([], [100])[1].rate_gbps) == 0
    assert run([Job({0: 1}, 0, 0, 1)], [0])[1].rate_gbps[0] > 0
