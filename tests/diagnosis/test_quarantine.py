"""Pre-flight against a real server."""

import json
import os
from itertools import combinations

import pytest

from interlock import Client
from support import nccl
from support.fabrics import racks
from support.server import eventually


@pytest.fixture
def db(tmp_path):
    return f"sqlite:///{tmp_path}/interlock.db"


def test_a_verdict_becomes_holds_spares_and_warnings(serve, cli, command, tmp_path, monkeypatch):
    server = serve(racks(4, 2, 2))
    monkeypatch.setenv("INTERLOCK_SERVER", server.url)
    assert server.submit("train", 32)["hosts"] == ["a1", "a2", "a3", "a4"]

    def preflight(*flags, status=0):
        return json.loads(cli("preflight", *flags, "--json", status=status).stdout)

    def folder(name, speed):
        (tmp_path / name).mkdir()
        for pair in combinations(["a1", "a2", "a3", "b1", "b2", "c1", "c2"], 2):
            (tmp_path / name / "_".join(pair)).write_text(nccl.output(pair, speed(*pair)))
        return tmp_path / name

    with Client(server.url) as client:

        def faults():
            return {fault.name: fault.held for fault in client.health().faults}

        client.set_spares(1)
        (spare,) = client.spares().pools[0].hosts
        on_the_job = ["--run", command(a2=0.8), "--job", "train"]
        assert "quarantine" not in preflight(*on_the_job, "--no-quarantine", status=3)
        assert not faults()

        assert preflight(*on_the_job, status=3)["quarantine"]["held"] == ["a2"]
        (hold,) = (one for one in client.host("a2").holds if one.owner == "health:preflight")
        assert "80.00 GB/s, 80.0% of the 100.00 that like pairs reach in one rack" in hold.cause
        eventually(lambda: client.job("train").hosts == ["a1", spare, "a3", "a4"])

        # Logs from before the fault lift nothing.
        old = folder("old", lambda *_: 100)
        for file in old.iterdir():
            os.utime(file, (1e9, 1e9))
        assert preflight(old, "--quarantine")["quarantine"]["still_held"] == ["a2"]

        client.release("train")
        server.submit("other", 8, hosts=["a1"])
        client.hold("a3", owner="ops", cause="a fan")
        report = preflight("--run", command(), "--all-free")
        assert report["passed_hosts"] == ["a2", "a4", "b1", "b2", "c1", "c2"]
        assert report["quarantine"]["released"] == ["a2"]
        assert client.host("a2").schedulable

        slow_uplink = folder("uplink", lambda one, other: 60 if one[0] != other[0] == "c" else 100)
        assert preflight(slow_uplink)["blamed_links"]
        assert not faults()
        assert preflight(slow_uplink, "--quarantine")["quarantine"]["warned"] == ["leaf-c"]
        assert faults() == {"leaf-c": False}

        client.set_breaker(hosts=1)
        two_bad = folder("two", lambda *pair: 50 if {"a1", "a2"} & set(pair) else 100)
        output = cli("preflight", two_bad, "--quarantine").stdout
        assert "a[1-2]: the breaker on mass quarantine has tripped" in output
        assert faults() == {"a1": False, "a2": False}
