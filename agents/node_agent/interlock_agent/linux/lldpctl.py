"""Reads what `lldpctl` prints, as `json0` or as `json`. Any device on a cable may have written it.

In `json0` each element is a list of objects. `json` unwraps a list of one and an object with only
a value, and turns an object's name into its key.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from interlock_agent.hardware import Neighbour
from interlock_agent.text import printable

_AGE = re.compile(r"(\d{1,6}) days?, (\d\d):(\d\d):(\d\d)", re.ASCII)

_Object = dict[str, Any]


class Unreadable(Exception):
    """The message says why."""


class Advert(NamedTuple):
    interface: str
    system_name: str
    chassis_id: str
    port_id: str
    port_description: str
    is_switch: bool
    """It says that it bridges or routes."""
    age_s: int
    """Since it came, or last changed."""

    @property
    def neighbour(self) -> Neighbour:
        return Neighbour(self.system_name or self.chassis_id, self.port_id, self.port_description)


def parse(output: bytes) -> list[Advert]:
    try:
        document = json.loads(output.decode(errors="replace"), strict=False)
    except (ValueError, RecursionError):
        raise Unreadable("what lldpctl prints is not JSON") from None
    if not (isinstance(document, dict) and "lldp" in document):
        raise Unreadable("what lldpctl prints is not a list of neighbours")
    adverts = (
        _advert(interface, entry)
        for listing in _objects(document["lldp"])
        for interface, entry in _named(listing.get("interface"), having="chassis")
    )
    return [advert for advert in adverts if advert.interface and advert.neighbour.switch]


def _advert(interface: str, entry: _Object) -> Advert:
    name, chassis = next(_named(entry.get("chassis"), having="id"), ("", {}))
    port = next(iter(_objects(entry.get("port"))), {})
    age = _AGE.fullmatch(_text(entry.get("age")))
    days, hours, minutes, seconds = map(int, age.groups()) if age else (0, 0, 0, 0)
    return Advert(
        interface,
        name,
        _text(chassis.get("id")),
        _text(port.get("id")),
        _text(port.get("descr")),
        is_switch=any(
            capability.get("type") in ("Bridge", "Router") and capability.get("enabled") is True
            for capability in _objects(chassis.get("capability"))
        ),
        age_s=((days * 24 + hours) * 60 + minutes) * 60 + seconds,
    )


def _objects(element: object) -> list[_Object]:
    members = element if isinstance(element, list) else [element]
    return [member for member in members if isinstance(member, dict)]


def _named(element: object, having: str) -> Iterator[tuple[str, _Object]]:
    """Each object with its name. `having` is a key of every such object."""
    for member in _objects(element):
        keyed = [(k, v) for k, v in member.items() if isinstance(v, dict) and having in v]
        for name, inner in keyed or [(member.get("name", ""), member)]:
            yield _text(name), inner


def _text(element: object) -> str:
    if isinstance(element, list) and element:
        element = element[0]
    if isinstance(element, dict):
        element = element.get("value")
    return printable(element) if isinstance(element, str) else ""
