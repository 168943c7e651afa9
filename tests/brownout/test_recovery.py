import random
from itertools import pairwise

import pytest

from interlock_brownout.recovery import LONGEST_WAIT_S, Recovery


def believed(actual):
    """For a link of 100 that has these rates, one for each tick."""
    recovery, rates = Recovery(), [100]
    for tick, gbps in enumerate(actual):
        recovery.observe(0, 100, gbps, tick / 10)
        rates.append(recovery.advance(tick / 10).get(0, rates[-1]))
    return rates[1:]


def test_a_fall_counts_at_once_and_a_repair_in_steps():
    assert believed([0] + [100] * 9) == [0, 0, 0, 0, 20, 40, 60, 80, 100, 100]


@pytest.mark.parametrize("up_ticks", [1, 2, 5, 10, 30])
def test_a_link_that_keeps_flapping_comes_to_count_as_down(up_ticks):
    cycle = [0] * 3 + [100] * up_ticks
    rates = believed(cycle * 12 + [100] * int(10 * LONGEST_WAIT_S + 10))
    assert set(rates[6 * len(cycle) : 12 * len(cycle)]) == {0}
    assert rates[-1] == 100


def test_flaps_are_forgotten_after_a_quiet_time():
    once = [0] + [100] * 9
    assert believed(once * 8 + [100] * 100 + once)[-10:] == believed(once)


def test_belief_never_passes_the_truth_nor_jumps_up_and_ends_at_it():
    for seed in range(200):
        rng = random.Random(seed)
        actual = []
        for _ in range(20):
            actual += [rng.choice([0, 25, 50, 90, 100])] * rng.choice([1, 2, 4, 12, 70])
        actual += actual[-1:] * 60
        rates = believed(actual)
        assert all(rate <= truth for rate, truth in zip(rates, actual, strict=True)), seed
        assert all(after - before <= 20 for before, after in pairwise(rates)), seed
        assert rates[-1] == actual[-1], seed


def test_what_a_flapping_link_never_falls_below_is_believed():
    """As when a bond's two links fail, one is repaired, and the other keeps flapping."""
    rates = believed([0] + ([50] * 2 + [100] * 2) * 40)
    assert set(rates[10:]) == {50}
