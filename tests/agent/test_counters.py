import random

import pytest

from interlock_agent.counters import Counter, Meter


def rise(counter, *readings):
    return [counter.read(value) for value in readings][-1]


@pytest.mark.parametrize("seed", range(40))
def test_a_counter_agrees_with_a_register_that_is_stepped_by_hand(seed):
    """The oracle knows what happened to the register. The counter sees only its readings."""
    rng = random.Random(seed)
    bits, sticks = rng.choice([(4, True), (8, True), (16, True), (32, True), (32, False)])
    width = rng.choice([bits, 64]) if bits == 32 else bits
    largest_step = max(2, 2**bits // 32)
    register = rng.randrange(2**bits) + (2**40 if width == 64 else 0)
    counter, counted = Counter(bits, sticks=sticks), 0
    counter.read(register)
    for _ in range(500):
        step = rng.randrange(largest_step)
        is_stuck = sticks and register == 2**width - 1
        # A reset cannot be told from a wrap at the very top, nor be seen if the count catches up.
        can_be_seen = step < register and (width != 32 or register < 0.9 * 2**32 or is_stuck)
        if can_be_seen and rng.random() < 0.02:
            register = 0
        if sticks:
            step = min(step, 2**width - 1 - register)
        register, counted = (register + step) % 2**width, counted + step
        assert counter.read(register) == counted
        assert counter.saturated == (sticks and register == 2**width - 1)


def test_a_drop_is_a_wrap_only_from_the_top_of_32_bits():
    assert rise(Counter(32), 2**32 - 10, 5) == 15
    assert rise(Counter(32), 2**31, 5) == 5
    assert rise(Counter(32), 2**40, 0, 2**32 - 10, 5) == 2**32 - 5
    assert rise(Counter(16, sticks=True), 2**16 - 10, 5) == 5


def test_a_meter_keeps_the_burst_that_its_mean_hides():
    meter = Meter()
    for tenth in range(101):
        meter.read(5 * 10**9 * (tenth >= 50), tenth / 10)
    assert meter.close_window() == pytest.approx((4, 400))
    assert meter.close_window() is None


def test_a_meter_bridges_a_missed_reading_and_passes_over_a_reset():
    meter, rates = Meter(), []
    for second, total in enumerate([0, None, 10**9, 10, 10 + 10**9]):
        meter.read(total, second)
        rates.append(meter.gbps)
    assert rates == pytest.approx([None, None, 4, None, 8])
