"""Runs jobs that share wires step by step, to see how often their phases really meet."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from interlock_replay.network.phases import Phase
from interlock_replay.network.sharing import Wires
from interlock_topology.arrays import Floats

BURST_CHANCE, BURST_SIZE = 0.1, 3.0
"""A step whose tokens crowd onto a few experts, and how much longer its all-to-all is."""

_STEPS_IN_ALL, _FEWEST_STEPS = 64, 4  # a large crowd soon changes, and is then run again
_MOST_STEPS = 2000
_MEAN_BURST = 1 + BURST_CHANCE * (BURST_SIZE - 1)
_COMPUTE_NOISE = 0.05


@dataclass(frozen=True)
class Rival:
    quiet_s: float
    """The part of a step that no other job can slow."""
    phases: Sequence[int]
    """The rest, numbered as in the crowd."""


@dataclass(frozen=True, eq=False)
class Crowd:
    rivals: Sequence[Rival]
    phases: Sequence[Phase]
    usage: Floats  # [wire, phase]: the share of the wire that it takes at a speed of 1
    top_speed: Floats


@dataclass(slots=True)
class _Runner:
    rival: Rival
    stage: int = -1
    """Which of its phases is under way, if any."""
    share: float = 1.0
    """Of its top speed."""
    began_at: float = 0.0
    unhindered_s: float = 0.0
    """What this phase would take with no rival."""
    busy_s: float = 0.0
    """The same, for all its phases so far."""
    delay_s: float = 0.0
    """Of this step."""
    delays: list[float] = field(default_factory=list)

    def end_phase(self, now: float, left_s: float = 0.0) -> None:
        self.busy_s += self.unhindered_s - left_s
        self.delay_s += now - self.began_at - (self.unhindered_s - left_s)


def delays_s(crowd: Crowd, rng: random.Random) -> list[tuple[float, Floats]]:
    """For each rival: what the others add to its mean step, and to each step that was run."""
    talks = [phase.talk for phase in crowd.phases]
    seconds = (np.array([talk.seconds for talk in talks]) / crowd.top_speed).tolist()
    wires = Wires(crowd.usage, np.array([phase.weight for phase in crowd.phases]), crowd.top_speed)
    runners = [_Runner(rival) for rival in crowd.rivals]
    owner = {phase: who for who, rival in enumerate(crowd.rivals) for phase in rival.phases}
    talking_s = [sum(seconds[phase] for phase in rival.phases) for rival in crowd.rivals]
    ends = [rng.random() * (r.quiet_s + s) for r, s in zip(crowd.rivals, talking_s, strict=True)]
    steps = max(_FEWEST_STEPS, _STEPS_IN_ALL // len(runners))
    now, unfinished, slowed = 0.0, len(runners), wires.slowed()

    while unfinished:
        who = ends.index(now := min(ends))
        runner, own = runners[who], crowd.rivals[who].phases
        if runner.stage >= 0:
            runner.end_phase(now)
            wires.stop(own[runner.stage])
        runner.stage, runner.share, runner.began_at = runner.stage + 1, 1.0, now
        if runner.stage < len(own):
            wires.start(phase := own[runner.stage])
            runner.unhindered_s = seconds[phase] * (_burst(rng) if talks[phase].bursty else 1)
            ends[who] = now + runner.unhindered_s
        else:
            runner.delays.append(runner.delay_s)
            runner.stage, runner.delay_s = -1, 0.0
            ends[who] = now + runner.rival.quiet_s * (1 + _COMPUTE_NOISE * rng.uniform(-1, 1))
            unfinished -= len(runner.delays) == steps
            if len(runner.delays) == _MOST_STEPS:  # another is all but starved
                break
        before, slowed = slowed, wires.slowed()
        if slowed is not before:
            shares = {owner[phase]: 1.0 for phase in before}
            shares |= {owner[phase]: share for phase, share in slowed.items()}
            for other, share in shares.items():
                ends[other] = now + (ends[other] - now) * runners[other].share / share
                runners[other].share = share

    found = []
    for runner, end, talks_s in zip(runners, ends, talking_s, strict=True):
        if runner.stage >= 0:
            runner.end_phase(now, (end - now) * runner.share)
        # By the volume that was sent, so that the luck of the bursts does not count as delay.
        mean = (sum(runner.delays) + runner.delay_s) / max(runner.busy_s, 1e-12) * talks_s
        found.append((max(mean, 0.0), np.array(runner.delays or [mean])))
    return found


def _burst(rng: random.Random) -> float:
    return (BURST_SIZE if rng.random() < BURST_CHANCE else 1) / _MEAN_BURST
