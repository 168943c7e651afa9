"""The commands, as an operator uses them on a real server."""

import json
import re
import subprocess

import pytest

from interlock_topology.formats import parse_fabric
from support import ibsim
from support.fabrics import link, racks, without_hosts
from support.server import INTERLOCK, eventually
from support.streams import Stream


@pytest.fixture
def start(new_server, tmp_path, monkeypatch):
    def started(fabric, db=None):
        server = new_server(db or f"sqlite:///{tmp_path}/interlock.db", fabric).start()
        monkeypatch.setenv("INTERLOCK_SERVER", server.url)
        server.tenant("a", priority=6)
        server.tenant("b")
        return server

    return started


@pytest.fixture
def run(cli):
    return lambda line, *more, status=0: cli(*line.split(), *more, status=status).output


def test_quarantine_spares_and_maintenance_survive_a_restart(start, db, run):
    server = start(racks(4, 2), db)
    assert "b2" in run("spares set 1")
    run("health set symbol_errors --more-than 50 --within 30m")
    run("health breaker --hosts 1")
    hosts = server.submit("x", 24)["hosts"]
    run("health report dcgm --host", hosts[1], "--failed", "Xid 79")
    assert "The breaker tripped" in run("health report dcgm --host b1 --failed hot")
    assert "x would suffer" in run("switch maintain leaf-a --cause fans", status=1)
    assert "still needed by x" in run("switch drain leaf-a --cause fans --timeout 0", status=1)
    run("link maintain b1:n0-leaf-b --cause bend --until +1h")

    shown = ["health show", "health rules", "health breaker", "holds", "spares show", "job show x"]
    before = [re.sub("Ceiling.*", "", run(line)) for line in shown]
    server.restart()
    assert [re.sub("Ceiling.*", "", run(line)) for line in shown] == before
    assert "symbol_error, over 50, in 30m" in before[1]
    assert f"{hosts[1]} by b2 at position 1" in before[-1]

    run("health reset")
    assert not server.http.get("/v1/hosts/b1").json()["schedulable"]
    run("switch lift leaf-a")
    job = server.job("x")
    assert job["hosts"] == [hosts[0], job["replacements"][0]["new_host"], hosts[2]]
    run("job renew x --revision 1")
    run("health report dcgm --passed --host", hosts[1])
    kinds = [json.loads(line)["kind"] for line in run("host history --json", hosts[1]).splitlines()]
    assert kinds == [
        *("fault.raised", "hold.placed", "hold.placed"),
        *("hold.lifted", "fault.cleared", "hold.lifted"),
    ]
    assert "bend" in run("host history b1")
    assert "no switch 'leaf-z'" in run("switch history leaf-z", status=1)


def test_an_agents_word_reaches_the_rules_and_the_cabling_check(start, connect, run):
    server = start(racks(4, 4))
    agent = Stream(connect(server.grpc), "a1")
    push = agent.desired()
    assert ("symbol_errors", 120) in [(one.name, one.more_than) for one in push.watchlist.watches]
    agent.answer(push)
    run("health set symbol_errors --more-than 7")
    agent.desired(lambda state: any(one.more_than == 7 for one in state.watchlist.watches))

    def holds():
        return [hold["owner"] for hold in server.http.get("/v1/hosts/a1").json()["holds"]]

    condition = {
        "symptoms": [{"name": "pcie_downgrade", "device": "n1", "evidence": "x8\x1b of x16"}],
        "neighbours": [{"nic": "n0", "switch": "leaf-b", "port_id": "swp1"}],
    }
    agent.report(full=True, links=[{"nic": "n0", "gbps": 100, "downs": 9}], condition=condition)
    eventually(lambda: holds() == ["health:pcie_downgrade"])
    assert "n1: x8  of x16" in run("health show")
    eventually(lambda: "a1:n0 is cabled to leaf-b:swp1" in run("fabric diff"))
    agent.call.cancel()
    agent = Stream(connect(server.grpc), "a1")
    agent.desired()
    agent.report(full=True, links=[{"nic": "n0", "gbps": 50, "downs": 12}], condition={})
    eventually(lambda: holds() == ["health:flapping"])
    eventually(lambda: json.loads(run("fabric diff --json"))["counts"] == {"slow": 1})

    run("health set silent_agent --after 0.1")
    Stream(connect(server.grpc), "a1").desired()  # one that hangs before its first report
    eventually(lambda: holds() == ["health:flapping", "health:silent_agent"])
    assert 'interlock_faults{rule="flapping"} 2.0' in server.http.get("/metrics").text


def test_a_new_fabric_has_a_preview_and_a_large_loss_needs_confirming(start, run, tmp_path):
    server, file = start(racks(4, 4)), tmp_path / "new.json"
    server.submit("x", 8, hosts=["a1"])
    file.write_text(json.dumps(without_hosts(racks(4, 5, uplink=400), "a1")))
    preview = run("fabric apply --dry-run", file)
    for line in ("Hosts added +1: b5", "Links rerated +2", "Jobs losing hosts +1: x", "--force"):
        assert re.search(line, preview)
    file.write_text(json.dumps(racks(3)))
    assert "only 24 GPUs, of the 64" in run("fabric apply", file, status=1)
    assert server.http.get("/v1/hosts/b1").status_code == 200
    assert "3 hosts" in run("fabric apply --confirm", file)


def test_a_bad_scan_is_refused_and_the_last_good_one_stays(start, run, tmp_path):
    server, whole = start(racks(4, 4)), racks(4, 4)

    def scan(text, *flags, status=0):
        (tmp_path / "scan").write_text(text if isinstance(text, str) else json.dumps(text))
        return run("discover --once", *flags, "cat", tmp_path / "scan", status=status)

    assert "Missing: 8" in scan(without_hosts(whole, "b4"))
    assert "printed nothing" in scan("", status=1)
    assert "line 1" in scan(json.dumps(whole)[:-99], status=1)
    assert "lacks 41 of 66 links" in scan(racks(2), status=1)
    assert "status 1" in run("discover --once false", status=1)
    server.restart()
    gone = server.http.get("/v1/links/b4:n0-leaf-b").json()
    assert (gone["gbps"], gone["nominal_gbps"], gone["scanned_gbps"]) == (0, 100, 0)

    assert "Unexpected: 8" in scan(racks(4, 5))
    assert "All is as intended" in scan(racks(4, 5), "--grow")
    server.submit("x", 72, gbps=1)


@pytest.mark.skipif(ibsim.why_not() is not None, reason=str(ibsim.why_not()))
def test_an_uplink_that_is_unplugged_in_ibsim_starts_a_brownout_until_it_is_back(start, tmp_path):
    document = racks(2, 2, uplink=200, nics=2)
    document["links"] += [link(leaf, "spine", 200) | {"id": leaf} for leaf in ("leaf-a", "leaf-b")]
    with ibsim.Subnet(parse_fabric(json.dumps(document)).fabric, tmp_path) as subnet:
        server = start(subnet.run("ibnetdiscover"))
        server.submit("high", 16, hosts=["a1", "b1"], gbps=20)
        server.submit("low", 16, hosts=["a2", "b2"], gbps=20, tenant="b")
        command = [*INTERLOCK, "discover", "--every", "0.2", *subnet.prefix, "ibnetdiscover"]
        with subprocess.Popen(command) as discover:
            try:
                subnet.unlink("leaf-a")
                throttle = eventually(lambda: server.job("low")["throttle"], 60)
                assert (throttle["code"], throttle["assured_gbps"]) == ("brownout", 5)
                assert server.job("high")["throttle"] is None
                [finding] = server.http.get("/v1/fabric/findings").json()["items"]
                assert (finding["flaw"], [finding["name"]]) == ("missing", throttle["links"])
                subnet.relink("leaf-a")
                eventually(lambda: server.job("low")["throttle"] is None, 60)
            finally:
                discover.terminate()
        assert discover.returncode == 0


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_a_tenants_scheduler_neither_reads_anothers_names_nor_ends_a_quarantine(serve):
    server = serve(racks(3), auth=True)
    server.submit("secret", 8, tenant="b")
    [host] = server.submit("x", 8)["hosts"]
    server.http.put("/v1/spares", json={"per_zone": 0}).raise_for_status()
    report = {"host": host, "check": "test-secret", "healthy": False, "cause": "under secret"}
    server.http.post("/v1/health/reports", json={"reports": [report]}).raise_for_status()
    with server.as_role("scheduler", "a") as own:
        for path in ("health", "holds", "events", "jobs/x", f"hosts/{host}", f"events?host={host}"):
            assert "secret" not in own.get(f"/v1/{path}").raise_for_status().text
        assert own.delete(f"/v1/hosts/{host}/holds/health:test-secret").status_code == 403
        work = {"cause": "work", "maintenance": True, "force": True}
        assert own.put(f"/v1/hosts/{host}/holds/me", json=work).status_code == 403


def test_an_uplink_that_flaps_in_scans_is_not_held_against_the_hosts_behind_it(start, run):
    whole = racks(1, 4)
    server, cut_off = start(whole), without_hosts(whole, "a1")
    cut_off["links"] = [one for one in cut_off["links"] if one["a"] != "leaf-a"]
    run("health set flapping --more-than 0.5 --clear-below 0.5")
    server.http.post("/v1/fabric/scans", json=cut_off).raise_for_status()
    faults = eventually(lambda: server.http.get("/v1/health").json()["faults"])
    assert [fault["name"] for fault in faults] == ["leaf-a-spine"]
