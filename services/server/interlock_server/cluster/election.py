"""Whether this replica may lead, and if not, who does.

The lease only keeps replicas from getting in each other's way. Commits are safe without it.
"""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from interlock_server.store import StoreError
from interlock_server.store.lease import Holder, LeaseRow

_RENEWALS_PER_LEASE = 6
_LOOK_EVERY_S = 0.2
_LET_LEADER_RETURN_S = (
    1.5  # after an outage, in which its lease ran out through no fault of its own
)
_HUNG_AFTER_S = 15.0  # of an event loop that does not turn, though this thread still could renew
_ABSTAIN_S = 1.0  # in which a standby looks several times
_BEAT_S = 0.1
_STALL_S = 1.0
_CONFIRM_WITHIN_S = 2.0

log = logging.getLogger("interlock")


class Election:
    """With SQLite there is none: a server leads from its start until another starts."""

    def __init__(self, own: Holder) -> None:
        self.own = own
        self.holder: Holder | None = own
        """As last heard. None while the lease is nobody's."""
        self.database_answers = True
        self.on_change: Callable[[], None] = lambda: None

    @property
    def is_won(self) -> bool:
        return self.holder == self.own

    async def run(self) -> None:
        """Until it is cancelled."""
        await asyncio.Event().wait()

    async def confirm(self) -> None:
        """Returns once `holder` is current, or the database cannot say."""

    async def stand_down(self) -> None:
        """After a term, to leave the next to another."""

    def deposed(self) -> None:
        """Another epoch has begun."""
        self.set_holder(None)

    def set_holder(self, holder: Holder | None) -> None:
        if holder != self.holder:
            self.holder = holder
            self.on_change()


class LeaseElection(Election):
    """It renews on a thread and a connection of its own, so a long decision costs no lease."""

    def __init__(self, own: Holder, row: LeaseRow, length_s: float) -> None:
        super().__init__(own)
        self.holder = None
        self._row = row
        self._length_s = length_s
        self._hurry = threading.Event()
        self._answered = asyncio.Event()
        self._beat_at = time.monotonic()
        self._asked_at = self._tried_at = self._stalled_at = self._stood_down_at = -math.inf
        self._stopped = False

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        self._beat_at = time.monotonic()
        threading.Thread(target=self._contend, args=(loop,), name="lease", daemon=True).start()
        try:
            while True:
                self._beat()
                await asyncio.sleep(_BEAT_S)
        finally:
            self._stopped = True

    async def confirm(self) -> None:
        """Or a leader that has been frozen would answer reads as if it still led."""
        now = self._beat()
        known_to_be_away = not self.database_answers and self._tried_at > self._stalled_at
        if now >= self._asked_at + self._length_s and not known_to_be_away:
            await self._ask_now()

    async def stand_down(self) -> None:
        self._stood_down_at = time.monotonic()
        self.set_holder(None)
        await self._ask_now()

    def deposed(self) -> None:
        super().deposed()
        self._hurry.set()

    async def _ask_now(self) -> None:
        now = time.monotonic()
        try:
            async with asyncio.timeout(_CONFIRM_WITHIN_S):
                while self._tried_at < now:
                    self._hurry.set()
                    await self._answered.wait()
        except TimeoutError:
            self.database_answers, self._tried_at = False, now

    def _beat(self) -> float:
        if (now := time.monotonic()) > self._beat_at + _STALL_S:
            self._stalled_at = now
        self._beat_at = now
        return now

    def _hear(self, asked_at: float, answer: Holder | StoreError | None) -> None:
        if isinstance(answer, StoreError):
            if self.database_answers:
                log.warning("cannot tell who leads: %s", answer)
        elif answer != self.own or asked_at > self._stood_down_at:
            self._asked_at = asked_at
            self.set_holder(answer)
        self.database_answers = not isinstance(answer, StoreError)
        self._tried_at = max(asked_at, self._tried_at)
        self._answered.set()
        self._answered = asyncio.Event()

    def _contend(self, loop: asyncio.AbstractEventLoop) -> None:
        failed_at, held = -math.inf, False
        while not self._stopped:
            self._hurry.clear()
            asked_at = time.monotonic()
            answer: Holder | StoreError | None
            try:
                may_take = held or asked_at > failed_at + _LET_LEADER_RETURN_S
                answer = self._ask_twice(held, may_take)
                held = answer == self.own
            except StoreError as error:
                answer, failed_at = error, time.monotonic()
            with suppress(RuntimeError):  # the event loop has closed
                loop.call_soon_threadsafe(self._hear, asked_at, answer)
            renewing = answer == self.own
            self._hurry.wait(self._length_s / _RENEWALS_PER_LEASE if renewing else _LOOK_EVERY_S)

    def _ask_twice(self, held: bool, may_take: bool) -> Holder | None:
        """A connection that was cut says nothing of the database."""
        try:
            return self._ask(held, may_take)
        except StoreError:
            return self._ask(held, may_take)

    def _ask(self, held: bool, may_take: bool) -> Holder | None:
        now = time.monotonic()
        if now < self._stood_down_at + _ABSTAIN_S or now > self._beat_at + _HUNG_AFTER_S:
            if held:
                self._row.release()
            return self._row.holder()
        if not held and (holder := self._row.holder()) not in (None, self.own):
            return holder
        return self.own if may_take and self._row.take() else self._row.holder()
