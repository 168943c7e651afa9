"""Hosts and switches that are network namespaces, each with a real lldpd."""

import json
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from support.namespaces import Namespace
from support.server import eventually


class Speaker:
    """A switch or a host. It speaks every second, on whatever interfaces it is given."""

    def __init__(self, stack, folder, name):
        self.namespace = stack.enter_context(Namespace())
        self.socket, settings = (
            folder / f"{self.namespace.name}.{end}" for end in ("sock", "conf")
        )
        settings.write_text(
            f"configure system hostname {name}\n"
            "configure lldp tx-interval 1\n"
            "configure lldp tx-hold 100\n"  # so that a busy machine expires nobody
            "configure lldp portidsubtype ifname\n"
        )
        self.process = self.namespace.start(
            *("lldpd", "-d", "-k", "-u", self.socket, "-O", settings),
            *("-p", self.socket.with_suffix(".pid")),
            stderr=subprocess.DEVNULL,
        )

    @property
    def agent_prefix(self):
        """For an agent that has the namespace's /sys, and can still reach a server on loopback."""
        return "nsenter", "--mount", "--target", str(self.process.pid)

    @property
    def root(self):
        """The namespace's own /sys, which `ip netns exec` has mounted for lldpd."""
        return Path(f"/proc/{self.process.pid}/root/sys")

    def configure(self, *words):
        self.namespace.run(["lldpcli", "-u", self.socket, "configure", *words])

    def neighbours(self, form="json0"):
        command = "lldpctl", "-u", self.socket, "-f", form
        return subprocess.run(command, capture_output=True, timeout=30).stdout

    def wait_for(self, *texts):
        """Until lldpd lists them all."""
        eventually(lambda: all(json.dumps(text).encode() in self.neighbours() for text in texts))


class Network(ExitStack):
    """Leaving it ends every lldpd, and removes the namespaces."""

    def __enter__(self):
        # lldpd gives up root, and the path of a socket must be short.
        self._folder = Path(tempfile.mkdtemp(prefix="lldp"))
        self._folder.chmod(0o755)
        self.callback(shutil.rmtree, self._folder)
        return self

    def add(self, name):
        return Speaker(self, self._folder, name)

    def cable(self, host, interface, switch, port):
        host.namespace.cable(interface, switch.namespace, port)

    def move(self, switch, port, other_switch, other_port):
        """A cable's far end. The host keeps its interface, and sees the carrier drop."""
        switch.namespace.run(f"ip link set {port} netns {other_switch.namespace.name} name moving")
        other_switch.namespace.run(f"ip link set moving name {other_port} up")
