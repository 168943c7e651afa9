"""Takes and renews the lease, on a thread and a connection of its own.

So a long decision costs no lease, and a connection that hangs can be left behind.
"""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from interlock_server.store import StoreError
from interlock_server.store.lease import Holder, LeaseRow

_RENEWALS_PER_LEASE = 6
_LOOK_EVERY_S = 0.2
_LET_LEADER_RETURN_S = (
    1.5  # after an outage, in which its lease ran out through no fault of its own
)


@dataclass(frozen=True, slots=True)
class Finding:
    asked_at: float
    holder: Holder | None = None
    former: Holder | None = None
    """Another, who had the lease when this replica last looked."""
    failure: StoreError | None = None


class Contender:
    def __init__(
        self,
        row: LeaseRow,
        held: bool,
        wants_lease: Callable[[], bool],
        report: Callable[["Contender", Finding], None],
    ) -> None:
        """Both functions are called on its thread."""
        self.asked_at = time.monotonic()
        self._row = row
        self._held = held
        self._wants_lease = wants_lease
        self._report = report
        self._former: Holder | None = None
        self._failed_at = -math.inf
        self._hurry, self._stopped = threading.Event(), False
        threading.Thread(target=self._run, name="lease", daemon=True).start()

    def hurry(self) -> None:
        self._hurry.set()

    def stop(self) -> None:
        self._stopped = True
        self._hurry.set()

    def _run(self) -> None:
        while not self._stopped:
            self._hurry.clear()
            self.asked_at, pause_s = time.monotonic(), _LOOK_EVERY_S
            try:
                holder = self._ask_twice()
            except StoreError as error:
                self._failed_at = time.monotonic()
                self._report(self, Finding(self.asked_at, failure=error))
            else:
                self._held = holder == self._row.own
                self._report(self, Finding(self.asked_at, holder, self._former))
                if self._held:
                    pause_s = min(self._row.length_s / _RENEWALS_PER_LEASE, 1.0)
            self._hurry.wait(pause_s)
        self._row.close()

    def _ask_twice(self) -> Holder | None:
        """A connection that was cut says nothing of the database."""
        try:
            return self._ask()
        except StoreError:
            return self._ask()

    def _ask(self) -> Holder | None:
        row = self._row
        if not self._wants_lease():
            if self._held:
                row.release()
            return self._look()
        if not self._held:
            holder = self._look()
            if (
                holder not in (None, row.own)
                or self.asked_at < self._failed_at + _LET_LEADER_RETURN_S
            ):
                return holder
        return row.own if row.take() else self._look()

    def _look(self) -> Holder | None:
        holder, is_current = self._row.read()
        if holder != self._row.own:
            self._former = holder
        return holder if is_current else None
