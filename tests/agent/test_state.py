"""What outlives the process: saved state, journals, and settings on a real interface."""

import json
import os
import signal
import subprocess

import pytest
from agent.rig import push

from interlock_agent.desired import parse
from interlock_agent.files import host_folder
from interlock_agent.node import Memory
from interlock_agent.state_folder import StateFolder
from support.server import INTERLOCK, eventually
from support.sysfs import Process, write

SETUP = {"server": "127.0.0.1:1"}


def test_any_host_name_gets_a_folder_of_its_own(tmp_path):
    names = ["a", "..", ".", "a/b", "a%2Fb", "é" * 127, "é" * 126 + "e"]
    folders = {host_folder(tmp_path, name) for name in names}
    for folder in folders:
        folder.mkdir(parents=True)
    assert set((tmp_path / "hosts").iterdir()) == folders
    assert len(folders) == len(names)


def test_from_another_setup_only_the_version_is_kept(tmp_path):
    folder, memory = StateFolder(tmp_path), Memory(parse(push(7, {3: 40})), frozenset({"j3"}))
    folder.save(memory, SETUP)
    assert folder.load(SETUP) == memory
    other = folder.load({"server": "127.0.0.1:2"}).desired
    assert (other.version, other.nics, other.settings) == (memory.desired.version, {}, ())


def test_ceilings_outlast_a_change_to_the_list_of_addresses(tmp_path):
    folder, memory = StateFolder(tmp_path), Memory(parse(push(7, {3: 40})))
    folder.save(memory, {"server": "a:1,b:1", "ports": {}})
    assert folder.load({"server": "c:1,b:1", "ports": {}}) == memory
    assert folder.load({"server": "a:1,b:1", "ports": {"n0": ["d0"]}}) != memory


def test_format_1_stays_readable_with_fields_that_it_does_not_know(tmp_path):
    folder, file = StateFolder(tmp_path), tmp_path / "desired.json"
    folder.save(Memory(parse(push())), SETUP)
    desired = {
        "version": {"cluster_id": "c", "epoch": "2", "sequence": "9"},
        "nics": [{"name": "n0", "nominal_gbps": 100}],
        "settings": [{"nics": ["n0"], "lane": {"dscp": 26}, "ceiling_gbps": 5, "later": 1}],
    }
    place = json.loads(file.read_text())["place"]
    document = {"format": 1, "place": place, "setup": SETUP, "jobs_with_processes": []}
    file.write_text(json.dumps(document | {"desired": desired}))
    loaded = folder.load(SETUP).desired
    assert (loaded.version, loaded.settings[0].limit.ceiling_gbps) == (("c", 2, 9), 5)


@pytest.mark.parametrize(
    "content",
    [
        *("", "{", "[]", "\0", '{"format": 2}', '{"format": 1}', '{"format": 1, "desired": 3}'),
        '{"format": 1, "place": 1, "setup": 1, "desired": {"version": {"epoch": "x"}}}',
    ],
)
def test_a_damaged_file_is_reported_and_passed_over(tmp_path, caplog, content):
    caplog.set_level("WARNING", "interlock.agent")  # `emulate` raises it for the whole process
    write(tmp_path / "desired.json", content)
    assert StateFolder(tmp_path).load(SETUP) == Memory()
    assert "desired.json" in caplog.text


def test_a_journal_is_on_disk_at_once_and_one_from_elsewhere_is_not_used(tmp_path):
    folder = StateFolder(tmp_path)
    folder.journal("tc")["eth0"] = {"root": "default"}
    assert dict(folder.journal("tc")) == {"eth0": {"root": "default"}}
    [file] = tmp_path.iterdir()
    _, boot, namespace, *_ = file.name.split(".")
    write(tmp_path / f"journal.earlier.{namespace}.tc.json", file.read_text())
    moved = file.rename(tmp_path / f"journal.{boot}.{namespace}0.tc.json")
    folder.drop_journals_of_earlier_boots()
    assert (dict(folder.journal("tc")), list(tmp_path.iterdir())) == ({}, [moved])
    assert folder.has_journals_elsewhere()


def test_the_highest_version_survives_a_restart(fake_server, start_agent):
    server = fake_server(push(7))
    agent = start_agent(server.address)
    server.stream().answer(7)
    assert agent.stop() == 0
    server.first = push(6)
    start_agent(server.address)
    assert "stale" in server.stream(1).answer(6).error


def test_an_observing_agent_runs_without_its_folder(fake_server, start_agent, tmp_path):
    write(tmp_path / "state" / "hosts", "a file is in the way")
    server = fake_server(push(1, {3: 40}))
    agent = start_agent(server.address)
    answer = server.stream().answer(1)
    assert (answer.error, answer.results[0].ceiling_gbps) == ("", 40)
    assert "without saved state" in agent.log()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make a network namespace")
def test_settings_on_a_real_interface_across_kills_restarts_and_clearing(tmp_path, sysfs):
    """No server runs in the namespace, so the saved state is all that the agents have."""
    script = "ip link add n0 type veth peer name far && ip link set n0 up && echo && read x"
    holder = subprocess.Popen(["unshare", "--net", "sh", "-c", script], stdin=-1, stdout=-1)
    holder.stdout.readline()
    inside = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
    state = ["--state-dir", tmp_path / "state"]
    flags = ["--server", "127.0.0.1:1", "--no-auth", "--host", "h", "--netdev", "n0=n0", *state]
    agents = []

    def start(enforcer):
        arguments = "agent", *flags, "--sysfs", sysfs.root, "--enforce", enforcer
        agents.append(Process(tmp_path / f"{len(agents)}.log", *arguments, prefix=inside))
        return agents[-1]

    def classes():
        return subprocess.check_output([*inside, "tc", "class", "show", "dev", "n0"], text=True)

    def clear():
        command = [*inside, *INTERLOCK, "agent", "clear", *state]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def start_enforcing():
        agent = start("tc")
        eventually(lambda: "ceil 3Gbit" in classes())
        return agent

    seed = f"""if True:
        from pathlib import Path
        from interlock_agent import desired, files, node, state_folder
        folder = state_folder.StateFolder(files.host_folder(Path({str(state[1])!r}), "h"))
        push = desired.wire.DesiredState.FromString({push(1, {3: 3}, ["n0"]).SerializeToString()!r})
        setup = dict(server="127.0.0.1:1", sysfs={str(sysfs.root)!r}, ports={{}})
        with folder.lock():
            folder.save(node.Memory(desired.parse(push)), setup | dict(netdevs=dict(n0="n0")))
    """
    try:
        subprocess.run([*inside, INTERLOCK[0], "-c", seed], check=True)
        agent = start_enforcing()
        assert "an enforcing agent is running" in clear().stderr
        assert (agent.stop(), classes()) == (0, "")

        start_enforcing().stop(signal.SIGKILL)
        observer = start("observe")
        eventually(lambda: not classes())
        eventually(lambda: "no stream" in observer.log())
        observer.stop()

        start_enforcing().stop(signal.SIGKILL)
        assert classes()
        assert (clear().stdout.startswith("Removed"), classes()) == (True, "")
    finally:
        for agent in agents:
            agent.stop(signal.SIGKILL)
        holder.communicate()
    assert not any("Traceback" in agent.log() for agent in agents)
