"""When each emulated job sends. A job's phases are the same on all of its hosts."""

import asyncio
import random
import time
from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

_PAST_THE_TURN_S = 0.001  # the loop's timers and the wall clock do not agree exactly


class Mode(Enum):
    BUSY = "busy"
    IDLE = "idle"
    ENDED = "end"
    """It has neither traffic nor processes."""


class Phases(NamedTuple):
    busy_s: float
    idle_s: float

    def at(self, job: str, now: float) -> tuple[Mode, float]:
        """And for how much longer. Where a job is in its cycle follows from its id."""
        cycle_s = self.busy_s + self.idle_s
        into_s = (now + random.Random(job).uniform(0, cycle_s)) % cycle_s
        if into_s < self.busy_s:
            return Mode.BUSY, self.busy_s - into_s
        return Mode.IDLE, cycle_s - into_s


class Workload:
    def __init__(self, phases: Phases | None = None) -> None:
        """Without phases, jobs are always busy."""
        self._phases = phases
        self._listeners: dict[str, set[Callable[[], None]]] = {}
        self._cycling: dict[str, tuple[Mode, asyncio.TimerHandle]] = {}
        self._forced: dict[str, Mode] = {}

    def __contains__(self, job: str) -> bool:
        return job in self._listeners

    def mode(self, job: str) -> Mode:
        if job in self._forced:
            return self._forced[job]
        return self._cycling[job][0] if job in self._cycling else Mode.BUSY

    def force(self, job: str, mode: Mode) -> None:
        """From now on, in place of its phases. The job need not have appeared yet."""
        self._forced[job] = mode
        self._notify(job)

    def join(self, job: str, on_change: Callable[[], None]) -> None:
        if job not in self._listeners and self._phases:
            self._turn(job, self._phases)
        self._listeners.setdefault(job, set()).add(on_change)

    def leave(self, job: str, on_change: Callable[[], None]) -> None:
        self._listeners[job].remove(on_change)
        if not self._listeners[job]:
            del self._listeners[job]
            if job in self._cycling:
                self._cycling.pop(job)[1].cancel()

    def _turn(self, job: str, phases: Phases) -> None:
        mode, left_s = phases.at(job, time.time())  # by which several emulators agree
        loop = asyncio.get_running_loop()
        timer = loop.call_later(left_s + _PAST_THE_TURN_S, self._turn, job, phases)
        self._cycling[job] = mode, timer
        self._notify(job)

    def _notify(self, job: str) -> None:
        for on_change in self._listeners.get(job, ()):
            on_change()
