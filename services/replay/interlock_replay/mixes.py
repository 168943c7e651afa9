"""A generated mix of LLM jobs. None does quite what it declares."""

import math
import random
from collections.abc import Iterable
from dataclasses import dataclass, replace

from interlock_admission.demand import Demand, Dimension
from interlock_replay.network.phases import Behaviour, Talk
from interlock_replay.workload import COLLECTIVES, STEP_S, Task, Workload, usual_host
from interlock_topology.topology import Topology

_LARGEST_SHARE = 1 / 4
_RARITY = 0.6  # a size is chosen in proportion to hosts ** -_RARITY
_MEDIAN_S, _GROWTH, _SPREAD = 3600.0, 0.25, 1.0  # log-normal, with a median that grows with size
_LONGEST_S = 86_400.0
_LIMIT_FACTOR = (1.2, 3.0)
_TRUE_FACTOR = (0.5, 1.5)
_SHARES = {"dp": 2.0, "pp": 1.0, "ep": 4.0}  # of the time that a job communicates
_MOST_STAGES, _MOST_EXPERT_HOSTS = 16, 32
_TOKENS_A_STEP = 16


@dataclass(frozen=True)
class _Kind:
    name: str
    share: float
    comm_fraction: float
    priorities: tuple[int, ...]
    most_hosts: float = math.inf


_DENSE = _Kind("dense", 0.5, 0.3, (1, 3, 3))
_EXPERTS = _Kind("mixture-of-experts", 0.3, 0.4, (1, 3, 3))
_INFERENCE = _Kind("inference", 0.2, 0.2, (6,), most_hosts=8)
_KINDS = (_DENSE, _EXPERTS, _INFERENCE)


def llm_mix(topology: Topology, jobs: int, load: float, seed: int) -> Workload:
    """They arrive at random, and ask for `load` of the GPUs while they do."""
    rng, gpus_each = random.Random(seed), usual_host(topology)
    largest = max(1, int(len(topology.hosts) * _LARGEST_SHARE))
    sizes = sorted(
        {odd << power for odd in (1, 3) for power in range((largest // odd).bit_length())}
    )
    tasks = [_task(number + 1, sizes, gpus_each, rng) for number in range(jobs)]
    span_s = sum(task.demand.gpus * task.duration_s for task in tasks) / (
        load * int(topology.gpus.sum())
    )
    times = sorted(rng.uniform(0, span_s) for _ in tasks)
    kinds = ", ".join(f"{kind.share:.0%} {kind.name}" for kind in _KINDS)
    return Workload(
        [replace(task, submit_s=time) for task, time in zip(tasks, times, strict=True)],
        is_generated=True,
        assumed=[
            f"generated jobs, by seed {seed}: {load:.0%} load, on 1 to {sizes[-1]} hosts; {kinds}"
        ],
    )


def _task(number: int, sizes: list[int], gpus_each: int, rng: random.Random) -> Task:
    kind = rng.choices(_KINDS, [kind.share for kind in _KINDS])[0]
    sizes = [size for size in sizes if size <= kind.most_hosts]
    hosts = rng.choices(sizes, [size**-_RARITY for size in sizes])[0]
    grid = _grid(kind, hosts, gpus_each, rng)
    demand = Demand(hosts * gpus_each, parallelism=grid, comm_fraction=kind.comm_fraction)
    duration_s = min(_LONGEST_S, rng.lognormvariate(math.log(_MEDIAN_S * hosts**_GROWTH), _SPREAD))
    behaviour = _behaviour(kind, demand, rng)
    limit_s = duration_s * rng.uniform(*_LIMIT_FACTOR)
    return Task(number, 0, duration_s, demand, behaviour, limit_s, rng.choice(kind.priorities))


def _grid(kind: _Kind, hosts: int, gpus_each: int, rng: random.Random) -> tuple[Dimension, ...]:
    """In Megatron's order, with the pipeline outermost."""

    def divisor(of: int, among: Iterable[int]) -> int:
        return rng.choice([size for size in among if of % size == 0] or [1])

    if kind is _INFERENCE:
        sizes = rng.choice([{"tp": gpus_each, "pp": hosts}, {"ep": gpus_each * hosts}])
    elif kind is _DENSE:
        stages = divisor(hosts, range(1, min(_MOST_STAGES, hosts // 2) + 1))
        sizes = {"tp": gpus_each, "dp": hosts // stages, "pp": stages}
    else:
        experts = divisor(hosts, range(2, _MOST_EXPERT_HOSTS + 1))
        stages = divisor(hosts // experts, range(1, _MOST_STAGES + 1))
        sizes = {"ep": gpus_each * experts, "dp": hosts // experts // stages, "pp": stages}
    return tuple(Dimension(name, size) for name, size in sizes.items() if size > 1)


def _behaviour(kind: _Kind, demand: Demand, rng: random.Random) -> Behaviour:
    step_s = rng.uniform(*STEP_S)
    seconds = step_s * kind.comm_fraction * rng.uniform(*_TRUE_FACTOR)
    named = zip(demand.parallelism, demand.grid, strict=False)
    axes = {dimension.name: axis for dimension, axis in named if dimension.name in _SHARES}
    total = sum(_SHARES[name] for name in axes)
    repeats = _TOKENS_A_STEP if kind is _INFERENCE else 1
    talks = (
        Talk(
            axis, seconds * _SHARES[name] / total, COLLECTIVES[axis.pattern] * repeats, name == "ep"
        )
        for name, axis in axes.items()
    )
    return Behaviour(step_s - seconds, tuple(talks))
