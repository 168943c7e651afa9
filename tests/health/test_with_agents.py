"""From a host's files, a script's faults and real LLDP frames to holds and findings."""

import json
import signal
import sys

import pytest

from support.fabrics import racks, without_hosts
from support.lldp import Network
from support.namespaces import why_not
from support.server import INTERLOCK, eventually
from support.sysfs import Process, Sysfs

# In front of a command, this runs it with a full report every second and not every ten.
HURRIED = (
    sys.executable,
    "-c",
    "import sys, interlock_agent.agent as agent, interlock_cli.main as cli;"
    f"agent._REVIEW_EVERY_S = 1; cli.main(sys.argv[{1 + len(INTERLOCK)}:])",
)
FAULTS = {  # by host: the rule, the fault and its repair
    "a2": ("crc_errors", "errors a2 n0 rx_crc_errors_phy 1e6", ""),
    "a3": ("icrc_errors", "errors a3 n0 rx_icrc_encapsulated 1", ""),
    "a4": ("retransmissions", "errors a4 n0 roce_adp_retrans 1e6", ""),
    "a5": ("cnp_storm", "errors a5 n0 np_cnp_sent 1e9", ""),
    "a6": ("gpu_throttled", "hot a6 3", "cool a6 3"),
    "a7": ("silent_agent", "stop a7", "start a7"),
    "a8": ("flapping", "flap a8 n0 3 0", ""),
    "b1": ("pfc_storm", "storm b1 n0 on", "storm b1 n0 off"),
}
SHORT = {"within_s": 4, "clear_after_s": 0}
RULES = {
    **dict.fromkeys(["symbol_errors", "crc_errors", "icrc_errors"], SHORT),
    **dict.fromkeys(["retransmissions", "cnp_storm"], SHORT),
    "pfc_storm": SHORT | {"more_than": 100, "action": "hold"},
    "pfc_paused": SHORT | {"more_than": 0.01},
    "gpu_throttled": {"after_s": 0, "clear_after_s": 0},
    "silent_agent": {"after_s": 1},
}


@pytest.fixture
def db(tmp_path):
    return f"sqlite:///{tmp_path}/interlock.db"


@pytest.fixture
def start(tmp_path):
    started = []

    def start(server, command, *flags, **options):
        usual = "--server", server.grpc, "--no-auth", "--state-dir", tmp_path / "state"
        started.append(
            Process(tmp_path / f"{len(started)}.log", command, *usual, *flags, **options)
        )
        return started[-1]

    yield start
    for process in started:
        process.stop(signal.SIGKILL)
    for process in started:
        assert "Traceback" not in process.log()


def holds(server):
    """The cause of each, by its host and rule."""
    faults = server.http.get("/v1/health").json()["faults"]
    return {
        (f["name"], f["check"]): f["cause"] for f in faults if f["held"] and f["kind"] == "host"
    }


def test_each_rule_holds_its_host_and_lets_it_go(serve, start, tmp_path):
    fabric = racks(10, 12, nics=1)
    server = serve(fabric)
    server.http.patch("/v1/health/rules", json={"rules": RULES}).raise_for_status()
    server.submit("stormy", 16, hosts=["b1", "b2"])
    sysfs = Sysfs(tmp_path / "sys").add("n0").add("unused", 0)
    sysfs.write("n0", "counters/symbol_error", 900)
    sysfs.set_pcie("n0")
    (tmp_path / "others.json").write_text(json.dumps(without_hosts(fabric, "a1")))
    start(server, "agent", "--host", "a1", "--sysfs", sysfs.root, prefix=HURRIED)
    flags = "--fabric", tmp_path / "others.json", "--script", "-"
    emulator = start(server, "emulate", *flags, prefix=HURRIED)

    def type_in(*lines):
        emulator.process.stdin.write("".join(f"{line}\n" for line in lines).encode())
        emulator.process.stdin.flush()

    for host in "a1", *FAULTS:
        eventually(lambda at=f"/v1/hosts/{host}/agent": server.http.get(at).json().get("nics"), 60)
    assert holds(server) == {}

    sysfs.write("n0", "counters/symbol_error", 9000)
    sysfs.set_pcie("n0", width=8)
    type_in(*(fault for _, fault, _ in FAULTS.values()), "cable b3 n0 leaf-a swp9")
    expected = {("a1", "symbol_errors"), ("a1", "pcie_downgrade")}
    expected |= {(host, rule) for host, (rule, _, _) in FAULTS.items()}
    causes = {}

    def is_all_seen():
        causes.update(holds(server))  # some end by themselves
        return causes.keys() >= expected and "has paused" in causes["b1", "pfc_storm"]

    eventually(is_all_seen, 60)
    assert causes.keys() == expected
    assert not server.http.get("/v1/hosts/a1").json()["schedulable"]
    assert causes["a1", "symbol_errors"].startswith("n0: symbol_error rose by ")
    assert "32 GT/s x8, not 32 GT/s x16" in causes["a1", "pcie_downgrade"]
    assert causes["a6", "gpu_throttled"].startswith("GPU 3: hardware thermal slowdown at 92 C")
    assert "enters at leaf-b, and has paused 1 NIC: b2:n0" in causes["b1", "pfc_storm"]

    sysfs.set_pcie("n0")
    type_in(*(repair for _, _, repair in FAULTS.values()))
    eventually(lambda: list(holds(server)) == [("a8", "flapping")], 60)  # which takes hours
    assert server.http.get("/v1/hosts/a1").json()["schedulable"]
    [finding] = eventually(lambda: server.http.get("/v1/fabric/findings").json()["items"])
    assert finding["message"] == "b3:n0 is cabled to leaf-a:swp9, not to leaf-b"


def test_two_swapped_cables_are_both_named(serve, start, cli):
    if reason := why_not("lldpd", "nsenter"):
        pytest.skip(reason)
    fabric = racks(1, 1, nics=2)
    for link in fabric["links"]:
        if "a_port" in link:
            link["b_port"] = link["a_port"].replace("n", "swp")
    with Network() as network:
        a1, b1, leaf_a, leaf_b = map(network.add, ["a1", "b1", "leaf-a", "leaf-b.example"])
        network.cable(a1, "n0", leaf_a, "swp0")
        network.cable(b1, "n0", leaf_b, "swp0")
        network.cable(a1, "n1", leaf_b, "swp1")
        network.cable(b1, "n1", leaf_a, "swp1")
        server = serve(fabric)
        for name, host in ("a1", a1), ("b1", b1):
            host.wait_for("swp0", "swp1", "leaf-a", "leaf-b.example")
            flags = "--host", name, "--lldp-socket", host.socket
            start(server, "agent", *flags, prefix=host.agent_prefix)
        eventually(lambda: len(server.http.get("/v1/fabric/findings").json()["items"]) >= 2, 60)

        diff = "fabric", "diff", "--server", server.url
        findings = json.loads(cli(*diff, "--json").stdout)["items"]
        assert sorted((one["flaw"], one["source"], one["message"]) for one in findings) == [
            ("miscabled", "lldp", "a1:n1 is cabled to leaf-b:swp1, not to leaf-a:swp1"),
            ("miscabled", "lldp", "b1:n1 is cabled to leaf-a:swp1, not to leaf-b:swp1"),
        ]
        table = cli(*diff, "--check", status=1).stdout
        assert "a1:n1-leaf-a" in table
        assert "b1:n1-leaf-b" in table
