"""NCCL's topology XML: a dump (NCCL_TOPO_DUMP_FILE), or a cloud's hints (NCCL_TOPO_FILE)."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from xml.parsers import expat

from interlock_topology.errors import InputError
from interlock_topology.names import counted, quoted, some

MAX_CHARACTERS = 8 * 2**20
MAX_DEPTH = 32

_FIRST_TAG = re.compile(r"^[ \t]*+(?=<[a-z!?])", re.MULTILINE | re.IGNORECASE)
_NUMBER = re.compile(r"\s*+([0-9]{1,9}(?:\.[0-9]{1,9})?)")
_KINDS = {"0x03": "gpu", "0x02": "nic", "0x06": "bridge"}  # by PCI class
_MODEL = ("class", "vendor", "device", "subsystem_vendor", "subsystem_device")


@dataclass(eq=False)
class Device:
    bus_id: str
    kind: str | None
    """`gpu`, `nic` or `bridge`, if the file says."""
    model: tuple[str, ...]
    speed_gts: float | None
    width: float | None
    parent: "Device | None"
    has_children: bool = False
    nvlinks: float = 0
    port_mbps: list[float] = field(default_factory=list)

    @property
    def rate(self) -> float:
        """0 if it is not known."""
        return (self.speed_gts or 0) * (self.width or 0)

    @property
    def link(self) -> str | None:
        return f"{self.speed_gts:g} GT/s x{self.width:g}" if self.rate else None


@dataclass
class Machine:
    devices: list[Device] = field(default_factory=list)
    elements: Counter[str] = field(default_factory=Counter)
    ports_by_mbps: Counter[float] = field(default_factory=Counter)

    def count(self, kind: str | None) -> int:
        return sum(device.kind == kind for device in self.devices)

    def downgraded(self) -> list[tuple[Device, Device]]:
        """Each device whose PCIe link is slower than that of one like it, with that one."""
        found = []
        for alike in self._alike():
            best = max(alike, key=lambda device: device.rate)
            found += [(device, best) for device in alike if 0 < device.rate < best.rate]
        return found

    def warnings(self) -> list[str]:
        found = []
        if unknown := self.count(None):
            found.append(
                f"the file gives no PCI class for {counted(unknown, 'device')}, "
                "so any GPUs and NICs among them are not counted"
            )
        narrow = {
            device.parent.bus_id: device.parent.link
            for device in self.devices
            if device.parent and 0 < device.parent.rate < device.rate
        }
        if narrow:
            found.append(
                "bridges are slower than a device below them, which limits traffic to the CPU: "
                + some([f"{bus_id} ({link})" for bus_id, link in narrow.items()])
            )
        for alike in self._alike():
            most = max(device.nvlinks for device in alike)
            fastest = max(max(device.port_mbps, default=0) for device in alike)
            for device in alike:
                if device.nvlinks < most:
                    found.append(
                        f"{device.bus_id} has {device.nvlinks:g} NVLinks, "
                        f"where a GPU like it has {most:g}"
                    )
                if (slowest := min(device.port_mbps, default=fastest)) < fastest:
                    found.append(
                        f"{device.bus_id} has a port at {slowest / 1000:g} Gbit/s, "
                        f"where a NIC like it has {fastest / 1000:g}"
                    )
        return found

    def _alike(self) -> list[list[Device]]:
        groups = defaultdict(list)
        for device in self.devices:
            # One model of bridge has a different link towards the CPU than towards its devices.
            place = (device.has_children, device.has_children and device.parent is None)
            groups[device.kind, device.model, place].append(device)
        return list(groups.values())


def looks_like_xml(text: str) -> bool:
    return bool(_FIRST_TAG.search(text))


def parse_machine(text: str) -> Machine:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the XML is larger than the limit of {MAX_CHARACTERS // 2**20} MiB")
    start = first.end() if (first := _FIRST_TAG.search(text)) else 0  # after a prompt or a title
    skipped = text.count("\n", 0, start)
    builder = _Builder()
    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = _refuse_doctype  # only a DTD can declare an entity
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    try:
        parser.Parse(text[start:], True)
    except InputError as error:
        raise error.at(f"line {parser.CurrentLineNumber + skipped}") from None
    except expat.ExpatError as error:
        if not builder.finished or _FIRST_TAG.search(_from_line(text, error.lineno + skipped)):
            raise InputError(
                f"line {error.lineno + skipped}: the XML is damaged or cut short "
                f"({expat.ErrorString(error.code)})"
            ) from None
    if not builder.machine.devices:
        raise InputError("the topology has no <pci> device")
    return builder.machine


def _from_line(text: str, line: int) -> str:
    return text.split("\n", line - 1)[-1]


def _refuse_doctype(*_: object) -> None:
    raise InputError("the XML has a DOCTYPE; NCCL writes none, and entities are not read")


class _Builder:
    def __init__(self) -> None:
        self.machine = Machine()
        self.finished = False
        self._open: list[Device | None] = []  # for each open element, the device that it is in

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.lower()
        values = {name.lower(): value.strip().lower() for name, value in attributes.items()}
        if not self._open and tag != "system":
            raise InputError(
                f"the XML starts with {quoted(tag)}, and NCCL's topology with 'system'"
            )
        if len(self._open) >= MAX_DEPTH:
            raise InputError(f"the XML is nested more than {MAX_DEPTH} deep")
        self.machine.elements[tag] += 1
        device = self._open[-1] if self._open else None
        if tag == "pci":
            device = self._add_device(values, device)
        elif tag == "net" and (mbps := _number(values.get("speed"))):
            self.machine.ports_by_mbps[mbps] += 1
            if device:
                device.port_mbps.append(mbps)
        elif device and tag in ("gpu", "nic"):  # a <nic> outside a <pci> is a virtual interface
            device.kind = tag
        elif device and tag == "nvlink":
            device.nvlinks += _number(values.get("count")) or 0
        self._open.append(device)

    def end(self, _: str) -> None:
        self._open.pop()
        self.finished = not self._open

    def _add_device(self, values: dict[str, str], parent: Device | None) -> Device:
        if not values.get("busid"):
            raise InputError("a <pci> has no busid")
        if parent:
            parent.has_children = True
        device = Device(
            bus_id=values["busid"],
            kind=_KINDS.get(values.get("class", "")[:4]),
            model=tuple(values.get(name, "") for name in _MODEL),
            speed_gts=_number(values.get("link_speed")),
            width=_number(values.get("link_width")),
            parent=parent,
        )
        self.machine.devices.append(device)
        return device


def _number(text: str | None) -> float | None:
    """The number that it starts with. A speed may be empty, `Unknown` or `32 GT/s PCIe/s`."""
    return float(match[1]) if (match := _NUMBER.match(text or "")) else None
