"""Emulated hosts against the real server."""

import asyncio
import json
import signal

import pytest

from interlock_agent import agent
from interlock_agent.dialling import Dialler
from interlock_emulator.fleet import Emulator, gpu_hosts
from interlock_emulator.workload import Mode
from interlock_topology.formats import read_fabric
from support.fabrics import racks
from support.server import ADMIN_TOKEN, eventually
from support.sysfs import Process


@pytest.fixture
def db(tmp_path):
    return f"sqlite:///{tmp_path}/interlock.db"


@pytest.fixture
def emulate(tmp_path):
    started = []

    def start(server, fabric, *flags, **options):
        arguments = "--server", server.grpc, "--fabric", fabric, "--state-dir", tmp_path, *flags
        started.append(Process(tmp_path / f"{len(started)}.log", "emulate", *arguments, **options))
        return started[-1]

    yield start
    for process in started:
        process.stop(signal.SIGKILL)
        assert "Traceback" not in process.log()


def test_ceilings_follow_lending_and_fail_safe_without_the_server(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(agent, "GRACE_S", 0.2)
    server = serve(racks(2, 2, uplink=100, nics=1, gpus=1))
    server.submit("one", 2, hosts=["a1", "b1"], gbps=60)
    server.submit("two", 2, hosts=["a2", "b2"], gbps=20, tenant="b")
    ceilings = {}

    def note(host, nic, limits):
        ceilings[host] = limits[0].ceiling_gbps if limits else None

    async def until(check):
        await asyncio.to_thread(eventually, check)

    async def scenario():
        dialler = Dialler(server.grpc, tmp_path, no_auth=True)
        hosts = gpu_hosts(read_fabric(server.fabric_file).fabric)
        async with Emulator(dialler, hosts, on_limits=note) as emulator:
            await emulator.all_connected()
            shared = pytest.approx({"a1": 75, "b1": 75, "a2": 25, "b2": 25}, rel=0.03)
            await until(lambda: ceilings == shared)
            assert emulator.hosts["a2"].nics["n0"].rates == {0: ceilings["a2"]}

            emulator.workload.force("one", Mode.IDLE)
            await until(lambda: (ceilings["a2"] or 100) > 90)
            emulator.workload.force("one", Mode.BUSY)
            await until(lambda: ceilings == shared)

            server.stop()
            await until(lambda: ceilings == {"a1": 60, "b1": 60, "a2": 20, "b2": 20})

    asyncio.run(scenario())
    assert set(ceilings.values()) == {None}


@pytest.mark.parametrize("flags", [[], ["--lean"]])
def test_the_command_takes_faults_as_they_are_typed(serve, emulate, flags):
    server = serve(racks(20, 20, nics=2), auth=True)
    token = {"INTERLOCK_TOKEN": ADMIN_TOKEN}
    emulator = emulate(server, server.fabric_file, "--script", "-", *flags, env=token)

    def type_in(text):
        emulator.process.stdin.write(text.encode())
        emulator.process.stdin.flush()

    def is_connected(host):
        return server.http.get(f"/v1/hosts/{host}").json()["agent_connected"]

    type_in("\ufeffnonsense\r\nlink b20 n1 25\r\n")
    eventually(lambda: server.http.get("/v1/links/b20:n1-leaf-b").json()["gbps"] == 25)
    assert all(is_connected(f"{rack}{number + 1}") for rack in "ab" for number in range(20))
    assert "line 1: there is no command 'nonsense'" in emulator.log()

    type_in("stop a3\n")
    eventually(lambda: not is_connected("a3"))
    type_in("errors a3 n0 symbol_error 12\nstart a3\n")

    def counters():
        nics = server.http.get("/v1/hosts/a3/agent").json().get("nics")
        return nics and nics[0]["counters"]

    assert eventually(counters) == {"symbol_error": 12}
    assert emulator.stop() == 0


def test_a_script_may_quit_and_a_fabric_that_is_not_the_servers_is_refused(
    serve, emulate, tmp_path
):
    server = serve(racks(2))
    (tmp_path / "other.json").write_text(json.dumps(racks(3)))
    (tmp_path / "script").write_text("wait 0.1\nquit\n")
    wrong = emulate(server, tmp_path / "other.json", "--no-auth")
    assert wrong.wait() == 1
    assert "the server refused host 'a3'" in wrong.log()
    right = emulate(server, server.fabric_file, "--no-auth", "--script", tmp_path / "script")
    assert right.wait() == 0


def test_parts_share_a_fabric_and_a_script(serve, emulate, tmp_path):
    server = serve(racks(2, 3, nics=1))
    (tmp_path / "script").write_text("link a1 n0 10\nlink a2 n0 20\n")
    flags = "--no-auth", "--script", tmp_path / "script", "--part"

    def connected():
        names = "a1", "a2", "b1", "b2", "b3"
        hosts = (server.http.get(f"/v1/hosts/{name}").json() for name in names)
        return [host["name"] for host in hosts if host["agent_connected"]]

    emulate(server, server.fabric_file, *flags, "2/2")
    eventually(lambda: server.http.get("/v1/links/a2:n0-leaf-a").json()["gbps"] == 20)
    assert connected() == ["a2", "b2"]
    emulate(server, server.fabric_file, *flags, "1/2")
    eventually(lambda: server.http.get("/v1/links/a1:n0-leaf-a").json()["gbps"] == 10)
    assert connected() == ["a1", "a2", "b1", "b2", "b3"]
