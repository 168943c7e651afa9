"""The agent's process and the server's, on the public sysfs trees."""

import pytest

from support.server import ADMIN_TOKEN, eventually
from support.sysfs import H100_PORTS, one_host


@pytest.fixture
def db(tmp_path):
    return f"sqlite:///{tmp_path}/interlock.db"


def link_gbps(server, link):
    return server.http.get(f"/v1/links/{link}").json()["gbps"]


def reported(server):
    """Each NIC's figures, once there has been a full report."""

    def nics():
        agent = server.http.get("/v1/hosts/gpu01/agent").json()
        return agent.get("reported_at") and {nic["nic"]: nic for nic in agent["nics"]}

    return eventually(nics)


def test_a_host_with_12_ports_and_8_cabled(data, sysfs, serve, start_agent):
    sysfs.copy(data / "sysfs" / "h100").add("mlx5_2", 0).add("mlx5_3", 0).add("mlx5_10", 0)
    sysfs.set_link("mlx5_bond_0", 0)
    sysfs.set_pcie("mlx5_4", width=8)
    server = serve(one_host(dict.fromkeys(H100_PORTS, 400)))
    agent = start_agent(server.grpc)
    nics = reported(server)
    assert {nic: figures["gbps"] for nic, figures in nics.items()} == dict.fromkeys(H100_PORTS, 400)
    assert nics["mlx5_4"]["pcie"] == {"speed": 32, "max_speed": 32, "width": 8, "max_width": 16}
    host = server.http.get("/v1/hosts/gpu01").json()
    assert (host["schedulable"], host["holds"], host["agent_connected"]) == (True, [], True)

    sysfs.write("mlx5_5", "rate", "200 Gb/sec (2X NDR)")
    eventually(lambda: link_gbps(server, "mlx5_5") == 200)
    sysfs.write("mlx5_5", "state", "1: DOWN")
    eventually(lambda: link_gbps(server, "mlx5_5") == 0)
    assert link_gbps(server, "mlx5_6") == 400

    # What changes while the server is away reaches its successor.
    server.stop()
    sysfs.set_link("mlx5_5", 400)
    sysfs.set_link("mlx5_6", 100)
    server.start()
    eventually(lambda: (link_gbps(server, "mlx5_5"), link_gbps(server, "mlx5_6")) == (400, 100))
    assert agent.stop() == 0
    eventually(lambda: not server.http.get("/v1/hosts/gpu01").json()["agent_connected"])


def test_second_ports_unknown_nics_and_unknown_hosts(data, sysfs, serve, start_agent):
    sysfs.copy(data / "sysfs" / "procfs")
    nominal = {"hfi1_0": 100, "mlx4_0": 40, "mlx4_0:2": 40, "mlx5_0": 100, "net0": 400}
    server = serve(one_host(nominal))
    stranger = start_agent(server.grpc, host="gpu01.cluster.local")
    start_agent(server.grpc)
    assert "--ports net0=" in reported(server)["net0"]["state"]
    sysfs.set_link("mlx4_0:2", 0)
    expected = nominal | {"mlx4_0:2": 0, "mlx5_0": 25}
    eventually(lambda: {nic: link_gbps(server, nic) for nic in nominal} == expected)

    assert stranger.wait() == 1
    [message] = stranger.log().splitlines()
    assert "gpu01.cluster.local" in message
    assert "'gpu01'" in message


def test_a_loopback_server_takes_a_good_token_and_no_tls(sysfs, serve, start_agent, cli, tmp_path):
    sysfs.add("mlx5_0", 50)
    server = serve(one_host({"mlx5_0": 100}), auth=True)
    stranger = start_agent(server.grpc, no_auth=False, env={"INTERLOCK_TOKEN": "a-wrong-one"})
    assert stranger.wait() == 1
    assert "the server refused host 'gpu01'" in stranger.log()
    start_agent(server.grpc, no_auth=False, env={"INTERLOCK_TOKEN": ADMIN_TOKEN})
    eventually(lambda: link_gbps(server, "mlx5_0") == 50)

    flags = "--server", server.url, "--token", ADMIN_TOKEN, "--state-dir", tmp_path / "state"
    cli("enrol", "gpu01", *flags)
    enrolled = start_agent(server.grpc, no_auth=False)
    eventually(lambda: "the server does not use TLS there" in enrolled.log())
