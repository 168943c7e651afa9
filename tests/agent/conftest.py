import signal

import pytest
from agent.rig import FakeServer

from support.sysfs import Process, Sysfs


@pytest.fixture
def sysfs(tmp_path):
    return Sysfs(tmp_path / "sys")


@pytest.fixture
def fake_server():
    servers = []

    def start(*arguments):
        servers.append(FakeServer(*arguments))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def start_agent(tmp_path, sysfs):
    """Starts agents, and ends them after the test. None may have logged a traceback."""
    agents = []

    def start(address, *flags, host="gpu01", no_auth=True, **options):
        arguments = ["--server", address, "--host", host, "--sysfs", sysfs.root, *flags]
        arguments += ["--state-dir", tmp_path / "state", *["--no-auth"] * no_auth]
        agents.append(Process(tmp_path / f"agent{len(agents)}.log", "agent", *arguments, **options))
        return agents[-1]

    yield start
    for agent in agents:
        agent.stop(signal.SIGKILL)
    for agent in agents:
        assert "Traceback" not in agent.log()
