"""Saves what the agent remembers, on a thread of its own: no push waits for the disk."""

import logging
import threading
from collections.abc import Callable

from interlock_agent.node import Memory
from interlock_agent.state_folder import Locked

_GAP_S = 1.0  # ceilings can move ten times a second
_LAST_SAVE_WITHIN_S = 5.0

log = logging.getLogger("interlock.agent")


class Saver:
    def __init__(self, save: Callable[[Memory], None]) -> None:
        self._save = save
        self._latest: Memory | None = None
        self._has_work, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="saver", daemon=True)
        self._thread.start()

    def remember(self, memory: Memory) -> None:
        self._latest = memory
        self._has_work.set()

    def close(self) -> None:
        self._closing.set()
        self._has_work.set()
        self._thread.join(_LAST_SAVE_WITHIN_S)

    def _work(self) -> None:
        saved, is_failing, is_last = None, False, False
        while not is_last:
            self._has_work.wait()
            self._has_work.clear()
            is_last, memory = self._closing.is_set(), self._latest
            if memory is not None and memory is not saved:
                try:
                    self._save(memory)
                    saved, is_failing = memory, False
                except (OSError, Locked) as error:
                    if not is_failing:
                        log.warning("cannot save the desired state: %s", error)
                    is_failing = True
            self._closing.wait(_GAP_S)
