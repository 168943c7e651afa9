"""Which processes hold queue pairs, as iproute2's `rdma` lists them."""

import json
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

_COMMAND = ("rdma", "-j", "resource", "show", "qp")
_TIMEOUT_S = 5
_LONGEST_NAME = 64


class Holder(NamedTuple):
    device: str
    port: int
    pid: int
    command: str


def list_queue_pairs() -> dict[Holder, Counter[str]]:
    """How many each has in each state. None are found without the tool or the kernel's support."""
    try:
        done = subprocess.run(
            _COMMAND, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S, check=False
        )
        listing = json.loads(done.stdout.decode(errors="replace"), strict=False)
    except (OSError, subprocess.TimeoutExpired, ValueError):
        return {}
    found: defaultdict[Holder, Counter[str]] = defaultdict(Counter)
    for entry in _entries(listing):
        # One that is still in RESET has no port yet, and one of the kernel's has no pid.
        port, pid = entry.get("port"), entry.get("pid", 0)
        if isinstance(port, int) and isinstance(pid, int) and 0 <= pid < 2**32:
            holder = Holder(_text(entry, "ifname"), port, pid, _text(entry, "comm"))
            found[holder][_text(entry, "state") or "UNKNOWN"] += 1
    return found


def _entries(listing: object) -> Iterator[dict[str, Any]]:
    if isinstance(listing, dict):
        yield listing
    elif isinstance(listing, list):  # older releases nest them
        for part in listing:
            yield from _entries(part)


def _text(entry: dict[str, Any], key: str) -> str:
    return str(entry.get(key) or "")[:_LONGEST_NAME].encode(errors="replace").decode()
