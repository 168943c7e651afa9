"""Whether this replica may lead, and if not, who does.

The lease only keeps replicas from getting in each other's way. Commits are safe without it.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress

from interlock_server.cluster.contender import Contender, Finding
from interlock_server.store import StoreError
from interlock_server.store.lease import Holder, LeaseRow

_HUNG_AFTER_S = 15.0  # of an event loop that does not turn, though the lease could still be renewed
_ABSTAIN_S = 1.0  # in which a standby looks several times
_STUCK_AFTER_S = 5.0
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
        self.former: Holder | None = None
        """The last other replica to have held it."""
        self.database_answers = True
        self.on_change: Callable[[], None] = lambda: None

    @property
    def is_won(self) -> bool:
        return self.holder == self.own

    async def run(self) -> None:
        """Until it is cancelled."""
        await asyncio.Event().wait()

    def has_just_thawed(self) -> bool:
        """Whether the process has stood still, and what it reads now may be old."""
        return False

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
    def __init__(self, own: Holder, url: str, length_s: float) -> None:
        super().__init__(own)
        self.holder = None
        self._url = url
        self._length_s = length_s
        self._contender: Contender | None = None
        self._answered = asyncio.Event()
        self._beat_at = time.monotonic()
        self._known_at = self._tried_at = self._stalled_at = self._stood_down_at = -math.inf

    async def run(self) -> None:
        self._beat_at = time.monotonic()
        contender = self._new_contender()
        try:
            while True:
                now = self._beat()
                if now > max(contender.asked_at, self._stalled_at) + _STUCK_AFTER_S:
                    silence = StoreError(f"the database has not answered in {_STUCK_AFTER_S:g} s")
                    self._hear(contender, Finding(now, failure=silence))
                    contender.stop()
                    contender = self._new_contender()
                await asyncio.sleep(_BEAT_S)
        finally:
            contender.stop()

    def has_just_thawed(self) -> bool:
        return self._beat() < self._stalled_at + _STALL_S

    async def confirm(self) -> None:
        """Or a leader that has been frozen would answer reads as if it still led."""
        now = self._beat()
        known_to_be_away = not self.database_answers and self._tried_at > self._stalled_at
        if now >= self._known_at + self._length_s and not known_to_be_away:
            await self._ask_now()

    async def stand_down(self) -> None:
        self._stood_down_at = time.monotonic()
        self.set_holder(None)
        await self._ask_now()

    def _new_contender(self) -> Contender:
        loop = asyncio.get_running_loop()

        def report(contender: Contender, finding: Finding) -> None:
            with suppress(RuntimeError):  # the event loop has closed
                loop.call_soon_threadsafe(self._hear, contender, finding)

        row = LeaseRow(self._url, self.own, self._length_s)
        self._contender = Contender(row, self.is_won, self._wants_lease, report)
        return self._contender

    def _wants_lease(self) -> bool:
        return self._stood_down_at + _ABSTAIN_S < time.monotonic() < self._beat_at + _HUNG_AFTER_S

    async def _ask_now(self) -> None:
        now = time.monotonic()
        try:
            async with asyncio.timeout(_CONFIRM_WITHIN_S):
                while self._contender and self._tried_at < now:
                    self._contender.hurry()
                    await self._answered.wait()
        except TimeoutError:
            self.database_answers, self._tried_at = False, now

    def _beat(self) -> float:
        if (now := time.monotonic()) > self._beat_at + _STALL_S:
            self._stalled_at = now
        self._beat_at = now
        return now

    def _hear(self, contender: Contender, finding: Finding) -> None:
        if contender is not self._contender:
            return
        if finding.failure and self.database_answers:
            log.warning("cannot tell who leads: %s", finding.failure)
        elif not finding.failure and not self.database_answers:
            log.info("the database answers again")
        self.database_answers = not finding.failure
        is_outdated = finding.holder == self.own and finding.asked_at < self._stood_down_at
        if not (finding.failure or is_outdated):
            self._known_at, self.former = finding.asked_at, finding.former or self.former
            self.set_holder(finding.holder)
        self._tried_at = max(finding.asked_at, self._tried_at)
        self._answered.set()
        self._answered = asyncio.Event()
