"""Two tenants' real packets through one slow link, with or without a real server and agents.

    a1 ─┐                       ┌─ b1     `high` sends from a1 to b1
        leaf-a ── uplink ── leaf-b
    a2 ─┘                       └─ b2     `low` sends from a2 to b2

Each is a network namespace. The server has one too, with a control network to the hosts.
"""

import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from support.fabrics import link
from support.namespaces import Namespace
from support.server import ADMIN_TOKEN, INTERLOCK, Server, eventually

TOOLS = ("tc", "iperf3")
DSCP = 26


class Tenant(NamedTuple):
    sender: str
    receiver: str
    priority: int
    guarantee: float
    """As a share of the link."""
    flows: int


TENANTS = {
    "high": Tenant("a1", "b1", priority=6, guarantee=3 / 8, flows=2),
    "low": Tenant("a2", "b2", priority=1, guarantee=1 / 2, flows=8),
}
_SUBNETS = {"a1": "10.1.1", "a2": "10.1.2", "b1": "10.2.1", "b2": "10.2.2"}
_UPLINK_ADDRESSES = {"a": "10.0.0.1", "b": "10.0.0.2"}
_GRPC = "192.168.0.1:7401"
_QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
_GBPS = {"": 1e-9, "K": 1e-6, "M": 1e-3, "G": 1, "T": 1e3}


def fabric(link_gbps):
    tiers = {"leaf-a": 1, "leaf-b": 1, "spine": 2}
    return {
        "version": 1,
        "hosts": [{"name": host, "gpus": 1} for host in _SUBNETS],
        "switches": [{"name": name, "tier": tier} for name, tier in tiers.items()],
        "links": [
            *(link(host, f"leaf-{host[0]}", 1, "eth0") for host in _SUBNETS),
            link("leaf-a", "spine", link_gbps),
            link("leaf-b", "spine", 2),
        ],
    }


def kernel_ceilings(namespace, netdev):
    """Gbit/s by DSCP, as iproute2 shows the agent's classes. None is no ceiling."""
    shown = namespace.run(f"tc class show dev {netdev}")
    classes = re.findall(r"htb 11c0:1(\w\w) .*?ceil (\d+)(\w?)bit", shown)
    rates = {int(dscp, 16): int(number) * _GBPS[unit] for dscp, number, unit in classes}
    return {dscp: gbps if gbps < 8000 else None for dscp, gbps in rates.items()}


class Network:
    """Hosts send whole frames of 1,514 bytes, so a receiver's counter is what crossed the wire."""

    def __init__(self, stack, link_gbps):
        self.nominal_gbps = link_gbps
        self.hosts = {host: stack.enter_context(Namespace()) for host in _SUBNETS}
        self._leaves = {rack: stack.enter_context(Namespace()) for rack in "ab"}
        self._senders = {}
        self._leaves["a"].cable("uplink", self._leaves["b"], "uplink")
        for rack, other in ("ab", "ba"):
            self._leaves[rack].run(
                f"ip address add {_UPLINK_ADDRESSES[rack]}/24 dev uplink",
                f"ip route add default via {_UPLINK_ADDRESSES[other]}",
                ["sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward"],
            )
        for name, host in self.hosts.items():
            leaf, subnet = self._leaves[name[0]], _SUBNETS[name]
            host.cable("eth0", leaf, f"to-{name}")
            leaf.run(f"ip address add {subnet}.1/24 dev to-{name}")
            host.run(
                "ip link set eth0 gso_max_segs 1",
                f"ip address add {subnet}.2/24 dev eth0",
                f"ip route add default via {subnet}.1",
            )
        self.set_link(link_gbps)
        self._receivers = {name: self._listen(tenant.receiver) for name, tenant in TENANTS.items()}

    def set_link(self, gbps):
        """With a buffer of 20 ms, which drops from its tail."""
        burst = round(gbps * 1e9 / 8 * 0.01)
        self._leaves["a"].run(
            f"tc qdisc replace dev uplink root tbf rate {gbps}gbit burst {burst} latency 20ms"
        )

    def remove_limits(self):
        """Before anything is sent. Only the processor then limits a sender."""
        self._leaves["a"].run("tc qdisc delete dev uplink root")
        for host in self.hosts.values():
            host.run("ip link set eth0 gso_max_segs 65535")

    def send(self, name):
        """Starts or resumes the tenant's flows, which take all that they can get."""
        if name in self._senders:
            self._senders[name].send_signal(signal.SIGCONT)
            return
        tenant = TENANTS[name]
        self._senders[name] = self.hosts[tenant.sender].start(
            *("iperf3", "--client", f"{_SUBNETS[tenant.receiver]}.2", "--time", 3600),
            *("--parallel", tenant.flows, "--congestion", "cubic", "--tos", DSCP << 2),
            **_QUIET,
        )

    def pause(self, name):
        self._senders[name].send_signal(signal.SIGSTOP)

    def received_gbits(self):
        def total(receiver):
            counters = Path(f"/proc/{receiver.pid}/net/dev").read_text()
            return int(re.search(r"eth0: *(\d+)", counters)[1]) * 8 / 1e9

        return {name: total(receiver) for name, receiver in self._receivers.items()}

    def rates(self, seconds):
        """Gbit/s by tenant. A delay in this process can only lower them."""
        began, before = time.monotonic(), self.received_gbits()
        time.sleep(seconds)
        after, elapsed = self.received_gbits(), time.monotonic() - began
        return {name: (after[name] - before[name]) / elapsed for name in after}

    def ceiling(self, name):
        """On the tenant's sending interface."""
        return kernel_ceilings(self.hosts[TENANTS[name].sender], "eth0").get(DSCP)

    def _listen(self, name):
        host = self.hosts[name]
        receiver = host.start("iperf3", "--server", **_QUIET)
        eventually(lambda: host.run("ss --listening --tcp --no-header"))
        return receiver


class Interlock:
    """A server, and on each host an enrolled agent with the tc enforcer, over mutual TLS."""

    def __init__(self, stack, network, folder):
        self._network = network
        self._folder = folder
        self._state = "--state-dir", str(folder / "state")
        control = stack.enter_context(Namespace())
        control.run(
            "ip link add control up type bridge", "ip address add 192.168.0.1/24 dev control"
        )
        for number, (name, host) in enumerate(network.hosts.items(), 2):
            host.cable("control", control, f"to-{name}")
            control.run(f"ip link set to-{name} master control")
            host.run(f"ip address add 192.168.0.{number}/24 dev control")
        stack.enter_context(control.entered())  # REST is on that namespace's loopback
        document = fabric(network.nominal_gbps)
        self.server = Server(folder, f"sqlite:///{folder}/db", document, "--grpc", _GRPC, auth=True)
        stack.callback(self.server.http.close)
        stack.callback(self.server.stop)
        self.server.start()
        self.server.http.put("/v1/lanes", json={"lanes": [{"dscp": DSCP}]}).raise_for_status()
        for name, tenant in TENANTS.items():
            self.server.tenant(name, tenant.priority)
        self.agents = {name: self._start_agent(control, name) for name in network.hosts}
        eventually(
            lambda: self.server.http.get("/v1/loop").json()["agents"] == len(self.agents), 120
        )

    def submit(self, name, job_id=None):
        """By default the job has its tenant's name. Returns once all its hosts hold it."""
        tenant, job_id = TENANTS[name], job_id or name
        hosts = [tenant.sender, tenant.receiver]
        gbps = tenant.guarantee * self._network.nominal_gbps
        self.server.submit(job_id, 2, tenant=name, hosts=hosts, gbps=gbps)
        eventually(lambda: self.server.job(job_id)["enforcement"] == "ceiling")

    def report_link(self, gbps):
        self.server.http.patch("/v1/links/leaf-a-spine", json={"gbps": gbps}).raise_for_status()

    def clear(self, host):
        command = [*INTERLOCK, "agent", "clear", "--host", host, *self._state]
        return self._network.hosts[host].run(command)

    def logs(self):
        return "".join(file.read_text() for file in sorted(self._folder.glob("*.log")))

    def _start_agent(self, control, name):
        env = os.environ | {"INTERLOCK_SERVER": self.server.url, "INTERLOCK_TOKEN": ADMIN_TOKEN}
        control.run([*INTERLOCK, "enrol", name, *self._state], env=env)
        with (self._folder / f"{name}.log").open("a") as log:
            return self._network.hosts[name].start(
                *(
                    *INTERLOCK,
                    "agent",
                    "--server",
                    _GRPC,
                    "--host",
                    name,
                    "--enforce",
                    "tc",
                    *self._state,
                ),
                stderr=log,
            )


@contextmanager
def bottleneck(link_gbps, folder=None):
    """The network, and Interlock on it if there is a folder for its files."""
    with ExitStack() as stack:
        network = Network(stack, link_gbps)
        yield network, folder and Interlock(stack, network, folder)
