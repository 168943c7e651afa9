"""Where one of the fabric's NICs is on this host."""

from typing import NamedTuple


class Port(NamedTuple):
    nic: str
    """Its name in the fabric. Several ports may make up one NIC."""
    device: str | None
    """Under /sys/class/infiniband. None for a plain network interface."""
    number: int
    netdev: str | None
    infiniband: bool
