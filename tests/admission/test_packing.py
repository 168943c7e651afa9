import random

from interlock_admission.packing import _sums


def random_numbers(rng):
    """Evenly spaced runs that overlap, as shapes and cuts make them."""
    runs = (
        range(rng.randint(0, 20), rng.randint(0, 70), rng.choice([1, 1, 2, 3, 8, 64]))
        for _ in range(rng.randint(0, 3))
    )
    return {number for run in runs for number in run}


def bits(numbers):
    return sum(1 << number for number in numbers)


def test_sums_of_sets_equal_adding_every_pair():
    rng = random.Random(0)
    for _ in range(500):
        a, b, most = random_numbers(rng), random_numbers(rng), rng.randint(0, 150)
        expected = {x + y for x in a for y in b if x + y <= most}
        assert _sums(bits(a), bits(b), most) == bits(expected), (a, b, most)
