"""A reading that may take long or hang for good, on a thread of its own."""

import threading
import time
from collections.abc import Callable

PATIENCE_S = 30.0
"""For a first reading. After that, the host's condition is told without it."""


class Errand:
    """One run at a time. The work leaves its result where its owner will find it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._thread: threading.Thread | None = None
        self._is_first = True
        self._started_at = 0.0

    @property
    def is_awaited(self) -> bool:
        is_recent = time.monotonic() < self._started_at + PATIENCE_S
        return self._is_first and self._is_running() and is_recent

    def start(self, work: Callable[[], None], unless_within_s: float) -> None:
        """Unless it still runs, or was started that recently."""
        now = time.monotonic()
        if self._is_running() or (self._thread and now < self._started_at + unless_within_s):
            return
        self._is_first, self._started_at = self._thread is None, now
        self._thread = threading.Thread(target=work, name=self._name, daemon=True)
        self._thread.start()

    def wait(self, until_s_after_start: float) -> None:
        if self._thread:
            self._thread.join(max(0, self._started_at + until_s_after_start - time.monotonic()))

    def _is_running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()
