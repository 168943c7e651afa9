"""Measures the time for which a caller's work holds the event loop.

That is by the clock and not in CPU time, or a server that is short of CPU would limit nobody.
"""

import asyncio
import time
import types
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from interlock_server.limits import Visit

_Result = TypeVar("_Result")


@types.coroutine
def metered(
    work: Awaitable[_Result], charge: Callable[[float], None]
) -> Generator[Any, Any, _Result]:
    """Charges each step as it ends. Waiting is free, so nobody pays for another's work."""
    steps = work.__await__()
    resume: Callable[[Any], Any] = steps.send
    given: object = None
    while True:
        began = time.monotonic()
        try:
            awaited = resume(given)
        except StopIteration as stop:
            result: _Result = stop.value
            return result
        finally:
            charge(time.monotonic() - began)
        try:
            resume, given = steps.send, (yield awaited)
        except BaseException as error:
            resume, given = steps.throw, error


async def take_turn(visit: Visit) -> None:
    """Before work that may be dear. Raises OverLimit."""
    while rest_s := visit.rest_s():  # noqa: ASYNC110
        await asyncio.sleep(rest_s)
    visit.confirm()


@contextmanager
def in_leader(visit: Visit) -> Iterator[None]:
    """For a command, which runs later and in the leader's task. Raises OverLimit."""
    visit.confirm()
    began = time.monotonic()
    try:
        yield
    finally:
        visit.charge_time(time.monotonic() - began)
