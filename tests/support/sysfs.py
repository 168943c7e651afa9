"""A folder that stands for /sys, and a real `interlock agent` process that reads it."""

import os
import shutil
import signal
import subprocess

from support.server import INTERLOCK

H100_PORTS = ["mlx5_0", "mlx5_1", "mlx5_4", "mlx5_5", "mlx5_6", "mlx5_7", "mlx5_8", "mlx5_9"]


class Sysfs:
    def __init__(self, root):
        self.root = root
        self.devices = root / "class" / "infiniband"
        self.devices.mkdir(parents=True)

    def copy(self, tree):
        """File by file, since the originals are read-only."""
        for path in filter(lambda path: path.is_file(), tree.rglob("*")):
            write(self.devices / path.relative_to(tree), path.read_text())
        return self

    def port(self, name):
        device, _, number = name.partition(":")
        return self.devices / device / "ports" / (number or "1")

    def add(self, name, gbps=100, link_layer="InfiniBand"):
        self.write(name, "link_layer", link_layer)
        self.write(name, "counters/port_xmit_data", 0)
        self.write(name, "counters/port_rcv_data", 0)
        self.set_link(name, gbps)
        return self

    def write(self, name, file, value):
        write(self.port(name) / file, f"{value}\n")

    def set_link(self, name, gbps):
        """As the kernel has it, a port that is down still shows a rate."""
        self.write(name, "rate", f"{gbps or 10:g} Gb/sec (4X)")
        self.write(name, "phys_state", "5: LinkUp" if gbps else "2: Polling")
        self.write(name, "state", "4: ACTIVE" if gbps else "1: DOWN")

    def send(self, name, gigabits):
        words = int((self.port(name) / "counters/port_xmit_data").read_text())
        self.write(name, "counters/port_xmit_data", words + round(gigabits * 1e9 / 32))

    def set_pcie(self, device, speed="32.0 GT/s PCIe", width=16):
        files = {"current_link_speed": speed, "current_link_width": width}
        for file, value in (files | {"max_link_speed": "32.0 GT/s", "max_link_width": 16}).items():
            write(self.devices / device / "device" / file, f"{value}\n")

    def remove(self, device):
        shutil.rmtree(self.devices / device)

    def set_interface(self, name, **files):
        for file, value in files.items():
            write(self.root / "class" / "net" / name / file.replace("__", "/"), f"{value}\n")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def one_host(nics, host="gpu01"):
    """A fabric file, in which each link's id is its NIC's name."""
    return {
        "version": 1,
        "hosts": [{"name": host, "gpus": 8}],
        "switches": [{"name": "leaf", "tier": 1}],
        "links": [
            {"id": nic, "a": host, "a_port": nic, "b": "leaf", "gbps": gbps}
            for nic, gbps in nics.items()
        ],
    }


class Process:
    """`interlock` in the background, with its standard error in a file."""

    def __init__(self, log_file, *arguments, env=None, prefix=()):
        self._log_file = log_file
        with log_file.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, *INTERLOCK, *map(str, arguments)],
                stdin=subprocess.PIPE,
                stderr=log,
                env=os.environ | (env or {}),
            )

    def log(self):
        return self._log_file.read_text()

    def wait(self):
        status = self.process.wait(60)
        self.process.stdin.close()
        return status

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.wait()
