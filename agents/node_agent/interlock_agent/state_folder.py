"""A host's folder: its lock, what its agent remembers, and its enforcers' journals.

Each file is a JSON object with a `format` number. Later releases must go on reading format 1.
"""

import contextlib
import fcntl
import json
import logging
import os
import socket
import time
from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from interlock_agent.desired import Malformed, parse
from interlock_agent.files import write_atomically
from interlock_agent.linux.sysfs import read_text
from interlock_agent.node import Memory
from interlock_proto.v1 import agent_pb2 as wire

_FORMAT = 1
_SO_NETNS_COOKIE = 71

log = logging.getLogger("interlock.agent")


class Locked(Exception):
    """An enforcing agent has the folder."""


class FileJournal(MutableMapping[str, Any]):
    """There is no file while it is empty."""

    def __init__(self, path: Path) -> None:
        self._path = path
        entries = _read(path).get("entries")
        self._entries: dict[str, Any] = entries if isinstance(entries, dict) else {}

    def __getitem__(self, key: str) -> Any:
        return self._entries[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __setitem__(self, key: str, value: Any) -> None:
        self._replace(self._entries | {key: value})

    def __delitem__(self, key: str) -> None:
        entries = dict(self._entries)
        del entries[key]
        self._replace(entries)

    def _replace(self, entries: dict[str, Any]) -> None:
        if entries:
            _write(self._path, {"entries": entries})
        else:
            self._path.unlink(missing_ok=True)
        self._entries = entries


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._memory = path / "desired.json"
        # What was set in another network namespace, or before a reboot, is not on these devices.
        self._boot = read_text("/proc/sys/kernel/random/boot_id") or "boot"
        self._place = f"{self._boot}.{_network_namespace()}"

    @contextlib.contextmanager
    def lock(self, patience_s: float = 0) -> Iterator[None]:
        """Raises Locked, or OSError if the folder cannot be written."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        give_up_at = time.monotonic() + patience_s
        with (self.path / "lock").open("a") as file:
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() >= give_up_at:
                        raise Locked(
                            f"an enforcing agent is running, and holds {self.path}"
                        ) from None
                    time.sleep(0.05)
            yield

    def journal(self, enforcer: str) -> FileJournal:
        return FileJournal(self.path / f"journal.{self._place}.{enforcer}.json")

    def has_journals_elsewhere(self) -> bool:
        """In another network namespace."""
        journals = self.path.glob(f"journal.{self._boot}.*.json")
        return any(not path.name.startswith(f"journal.{self._place}.") for path in journals)

    def drop_journals_of_earlier_boots(self) -> None:
        for path in self.path.glob("journal.*.json"):
            if not path.name.startswith(f"journal.{self._boot}."):
                path.unlink()

    def save(self, memory: Memory, setup: Mapping[str, Any]) -> None:
        """`setup` is whatever must be the same for these ceilings to be set again."""
        document = {
            "place": self._place,
            "setup": setup,
            "desired": json_format.MessageToDict(
                memory.desired.push, preserving_proto_field_name=True
            ),
            "jobs_with_processes": sorted(memory.jobs_with_processes),
        }
        _write(self._memory, document)

    def load(self, setup: Mapping[str, Any]) -> Memory:
        """From another place or setup, only the highest version counts."""
        if not (document := _read(self._memory)):
            return Memory()
        push = wire.DesiredState()
        try:
            json_format.ParseDict(document["desired"], push, ignore_unknown_fields=True)
            if document["place"] != self._place or not _is_alike(document["setup"], setup):
                return Memory(parse(wire.DesiredState(version=push.version)))
            return Memory(parse(push), frozenset(document["jobs_with_processes"]))
        except (json_format.Error, Malformed, KeyError, TypeError):
            log.warning("ignoring %s: it is damaged", self._memory)
            return Memory()

    def forget(self) -> None:
        self._memory.unlink(missing_ok=True)


def _is_alike(saved: Mapping[str, Any], setup: Mapping[str, Any]) -> bool:
    """Two lists of the server's addresses that have one in common lead to the same cluster."""
    ours, theirs = (set(str(one["server"]).split(",")) for one in (setup, saved))
    return bool(ours & theirs) and {**saved, "server": setup["server"]} == setup


def _write(path: Path, document: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": _FORMAT, **document}, indent=2).encode())


def _read(path: Path) -> dict[str, Any]:
    """Empty if it is missing or of no use."""
    try:
        document = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except OSError as error:
        problem = str(error.strerror)
    except (ValueError, RecursionError):
        problem = "it is damaged"
    else:
        if isinstance(document, dict) and document.get("format") == _FORMAT:
            return document
        problem = "it is not in a format that this release knows"
    log.warning("ignoring %s: %s", path, problem)
    return {}


def _network_namespace() -> int:
    """Its cookie, which is never reused. Before Linux 5.14 there is only its inode."""
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as handle:
        return int.from_bytes(handle.getsockopt(socket.SOL_SOCKET, _SO_NETNS_COOKIE, 8), "little")
    with contextlib.suppress(OSError):
        return os.stat("/proc/self/ns/net").st_ino
    return 0
