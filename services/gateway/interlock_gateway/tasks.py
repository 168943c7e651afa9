"""Running several things that each go on for ever."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any

_CLEAR_UP_S = 3.0


async def until_one_ends(*works: Coroutine[Any, Any, object]) -> None:
    """Then cancels the others, and raises what that one raised."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_all(tasks)
    next(task for task in tasks if task in done).result()


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """And again, if need be: in Python 3.11 `wait_for` can swallow a cancellation."""
    left = list(tasks)
    ended = asyncio.gather(*left, return_exceptions=True)
    interrupted = None
    while not ended.done():
        for task in left:
            task.cancel()
        try:
            await asyncio.wait([ended], timeout=_CLEAR_UP_S)
        except asyncio.CancelledError as cancelled:
            interrupted = cancelled  # they must not outlive their caller even so
    if interrupted:
        raise interrupted
