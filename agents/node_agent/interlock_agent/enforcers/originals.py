"""What each interface had before an enforcer changed it, kept in the journal."""

import errno
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from interlock_agent.enforcers.interface import Journal
from interlock_agent.enforcers.netlink import Interface, Netlink

log = logging.getLogger(__name__)

Original = dict[str, Any]
Restore = Callable[[Interface, Original], None]


class Originals:
    """An entry belongs to one interface index in one boot.

    So it follows an interface that is renamed, and is void for another that takes its name.
    """

    def __init__(self, enforcer: str, journal: Journal, netlink: Netlink, restore: Restore) -> None:
        self._prefix = f"{enforcer}/"
        self._journal = journal
        self._netlink = netlink
        self._restore = restore
        self._boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()

    def get(self, interface: Interface) -> Original:
        entry = self._journal.get(self._key(interface))
        return dict(entry["original"]) if entry and entry["boot"] == self._boot else {}

    def set(self, interface: Interface, original: Original) -> None:
        """Writes only a change, since each write waits for the disk."""
        if original == self.get(interface):
            return
        if original:
            entry = {"boot": self._boot, "name": interface.name, "original": original}
            self._journal[self._key(interface)] = entry
        else:
            del self._journal[self._key(interface)]

    def undo(self, name: str) -> None:
        """After a failure the entry stays, so that the next call tries again."""
        try:
            self._undo(self._netlink.interface(name))
        except OSError as error:
            if error.errno != errno.ENODEV:
                log.warning("%s could not be restored: %s", name, reason(error))

    def undo_all(self) -> list[str]:
        """Returns what could not be undone."""
        failures = []
        for key in [key for key in self._journal if key.startswith(self._prefix)]:
            try:
                self._undo(self._netlink.interface(int(key.removeprefix(self._prefix))))
            except OSError as error:
                if error.errno != errno.ENODEV:
                    failures.append(f"{self._journal[key]['name']}: {reason(error)}")
                    continue
            self._journal.pop(key, None)
        return failures

    def _undo(self, interface: Interface) -> None:
        if original := self.get(interface):
            self._restore(interface, original)
            self.set(interface, {})

    def _key(self, interface: Interface) -> str:
        return f"{self._prefix}{interface.index}"


def reason(error: OSError) -> str:
    return error.strerror or str(error)
