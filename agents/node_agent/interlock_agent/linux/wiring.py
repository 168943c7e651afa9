"""Finds the ports that the fabric's NIC names stand for. Other ports are never looked at."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from interlock_agent.hardware import NoSuchNic
from interlock_agent.linux.sysfs import list_names, read_number, read_text
from interlock_agent.port import Port

_NUMBERED = re.compile(r"(.+):([0-9]{1,3})")


@dataclass(frozen=True)
class Wiring:
    """What the operator has said, where the fabric's names are not the host's."""

    sysfs: Path = Path("/sys")
    ports: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The devices or interfaces that make up a NIC."""
    netdevs: Mapping[str, str] = field(default_factory=dict)
    """The interface of a NIC, or of one of its ports."""

    def device_folder(self, device: str) -> Path:
        return self.sysfs / "class" / "infiniband" / device

    def interface_folder(self, interface: str) -> Path:
        return self.sysfs / "class" / "net" / interface

    def cabled_interfaces(self, port: Port) -> list[str]:
        """An Ethernet port's own, or the members of its bond."""
        if port.infiniband or not port.netdev:
            return []
        members = read_text(self.interface_folder(port.netdev) / "bonding" / "slaves")
        return [port.netdev] if members is None else sorted(members.split())


class PortFinder:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._found: dict[tuple[str, str], Port] = {}

    def find(self, nic: str) -> tuple[Port, ...]:
        names = self._wiring.ports.get(nic, (nic,))
        netdevs = self._wiring.netdevs
        for_whole_nic = netdevs.get(nic) if len(names) == 1 else None
        return tuple(self._port(nic, name, netdevs.get(name, for_whole_nic)) for name in names)

    def _port(self, nic: str, name: str, netdev: str | None) -> Port:
        # A port that has vanished is still that port, and is down.
        port = self._rdma_port(nic, name, netdev) or self._found.get((nic, name))
        if port is None and (netdev or name in list_names(self._wiring.interface_folder(""))):
            port = Port(nic, None, 1, netdev or name, infiniband=False)
        if port is None:
            devices = ", ".join(list_names(self._wiring.device_folder(""))) or "none"
            raise NoSuchNic(
                f"this host has no port or interface {name!r} (RDMA devices: {devices}); "
                f"give its agent --ports {nic}=DEV or --netdev {nic}=IFACE"
            )
        self._found[nic, name] = port
        return port

    def _rdma_port(self, nic: str, name: str, netdev: str | None) -> Port | None:
        numbered = _NUMBERED.fullmatch(name)
        device, number = (numbered[1], int(numbered[2])) if numbered else (name, 1)
        if device not in list_names(self._wiring.device_folder("")):
            return None
        folder = self._wiring.device_folder(device) / "ports" / str(number)
        if not os.path.isdir(folder):
            return None
        infiniband = read_text(folder / "link_layer") != "Ethernet"
        return Port(nic, device, number, netdev or self._netdev(device, number), infiniband)

    def _netdev(self, device: str, number: int) -> str | None:
        folder = self._wiring.device_folder(device)
        # The first GID is the port's own. Later ones may be a VLAN's.
        if name := read_text(folder / "ports" / str(number) / "gid_attrs" / "ndevs" / "0"):
            return name
        interfaces = folder / "device" / "net"
        for name in list_names(interfaces):
            if (read_number(interfaces / name / "dev_port") or 0) == number - 1:
                return name
        return None
