"""A real server, and agents driven by hand."""

import math
import signal
import time

from interlock_proto import terms
from interlock_proto.v1 import agent_pb2 as wire
from support.fabrics import racks, without_hosts
from support.postgres import Postgres
from support.server import eventually
from support.streams import Stream, two_jobs


def get(server, path):
    return server.http.get(f"/v1/{path}").json()


def events(server, kind):
    return [event for event in get(server, "events?limit=1000")["items"] if event["kind"] == kind]


def test_reports_go_up_and_ceilings_come_down(serve, connect):
    server = serve()
    two_jobs(server)
    high, low = (Stream(connect(server.grpc), host) for host in ("a1", "a2"))
    state = low.ceiling(50)
    assert [(nic.name, nic.nominal_gbps) for nic in state.nics] == [
        (f"n{n}", 100) for n in range(8)
    ]
    assert [(job.id, len(job.nics)) for job in state.jobs] == [("low", 8)]
    assert (state.settings[0].fallback_gbps, state.version.epoch) == (40, 1)
    assert [get(server, f"hosts/{host}")["agent_connected"] for host in ("a2", "b2")] == [
        True,
        False,
    ]

    high.report(jobs=[{"id": "high", "activity": wire.ACTIVITY_IDLE}])
    assert low.ceiling(98).version.sequence > state.version.sequence
    assert (server.job("high")["idle"], server.job("high")["ceiling_gbps"]) == (True, 40)
    high.report(intents=[{"job": "high"}], jobs=[{"id": "high", "activity": wire.ACTIVITY_BUSY}])
    low.ceiling(50)

    high.link("n3", 0)
    low.ceiling(98)
    assert server.job("high")["throttle"]["code"] == "broken"
    assert eventually(lambda: events(server, "job.broken"))[0]["details"]["links"] == [
        "a1:n3-leaf-a"
    ]
    assert "interlock_jobs_broken 1.0" in server.http.get("/metrics").text
    high.call.cancel()
    eventually(lambda: not get(server, "hosts/a1")["agent_connected"])
    assert get(server.restart(), "links/a1:n3-leaf-a")["gbps"] == 0, "silence repairs nothing"
    assert Stream(connect(server.grpc), "a2").ceiling(98).provisional


def test_the_operator_overrules_an_agent_only_once_it_is_gone(serve, connect):
    server, path = serve(), "/v1/links/a1:n0-leaf-a"
    agent = Stream(connect(server.grpc), "a1")
    agent.link("n0", 25)
    eventually(lambda: events(server, "link.changed"))
    answer = server.http.patch(path, json={"gbps": 100}).json()
    assert (answer["gbps"], answer["observed_gbps"]) == (25, 25)
    assert server.post("job", 16, hosts=["a1", "a2"], gbps=50).json()["state"] == "queued"
    agent.call.cancel()
    eventually(lambda: not get(server, "hosts/a1")["agent_connected"])
    assert server.http.patch(path, json={"gbps": 100}).json()["gbps"] == 100
    assert server.job("job")["state"] == "admitted"


def test_a_job_says_honestly_how_it_is_held(serve, connect):
    server = serve()
    two_jobs(server)

    def becomes(enforcement):
        eventually(lambda: server.job("low")["enforcement"] == enforcement)

    first, second = (Stream(connect(server.grpc), host) for host in ("a2", "b2"))
    state = first.desired()
    first.answer(state)
    eventually(lambda: get(server, "hosts/a2/agent")["up_to_date"])
    assert server.job("low")["enforcement"] == "accounted"
    second.answer(second.desired())
    becomes("ceiling")

    first.answer(state, problem="n0 stops at 255 Gbit/s\0")
    becomes("accounted")
    (failure,) = eventually(lambda: events(server, "enforcement.failed"))
    assert (failure["subjects"], failure["cause"]) == (
        ["host:a2", "job:low"],
        "n0 stops at 255 Gbit/s ",
    )
    assert "255" in get(server, "hosts/a2/agent")["nics"][0]["lanes"][0]["problem"]
    first.answer(state, wire.ENFORCEMENT_WEIGHTED)
    eventually(lambda: events(server, "enforcement.restored"))
    assert server.job("low")["enforcement"] == "accounted"
    server.http.put("/v1/lanes", json={"lanes": [{"dscp": 0}], "arbitrated": True})
    becomes("weighted")

    stray = {"nic": "n1", "where": "priority 2", "mean_gbps": 30}
    for mean_gbps in (math.nan, 7):
        first.report(
            full=True, strays=[stray], nics=[{"nic": "n1", "sent": {"mean_gbps": mean_gbps}}]
        )
        eventually(lambda: get(server, "hosts/a2/agent")["nics"][1]["sent"])
    eventually(lambda: get(server, "hosts/a2/agent")["nics"][1]["sent"]["mean_gbps"] == 7)
    (bypass,) = eventually(lambda: events(server, "lane.bypassed"))
    assert bypass["cause"].startswith("30 Gbit/s leaves n1 in priority 2")


BAD = {
    "not a message": (lambda s: s.send_bytes(b"\xff" * 9), "INVALID_ARGUMENT", "not a Connect"),
    "repeated": (lambda s: s.send(sequence=1, report={}), "INVALID_ARGUMENT", "2 was due"),
    "skipped": (lambda s: s.send(sequence=9, report={}), "INVALID_ARGUMENT", "2 was due"),
    "twice": (lambda s: s.send(register={"host": "b1"}), "INVALID_ARGUMENT", "no other may"),
    "no clock": (lambda s: s.send(clock_s=math.inf), "INVALID_ARGUMENT", "clock_s"),
    "stale": (
        lambda s: s.send(
            clock_s=time.monotonic() - 90, report={"links": [{"nic": "n0", "gbps": 0}]}
        ),
        *("INVALID_ARGUMENT", "stale"),
    ),
    "NaN": (lambda s: s.link("n0", math.nan), "INVALID_ARGUMENT", "gbps"),
    "negative": (lambda s: s.link("n0", -1), "INVALID_ARGUMENT", "gbps"),
    "far off": (lambda s: s.report(intents=[{"starts_in_s": 1e9}]), "INVALID_ARGUMENT", "starts"),
    "long": (lambda s: s.link("n" * 2000, 1), "INVALID_ARGUMENT", "1,024 bytes"),
    "many": (lambda s: s.report(jobs=[{}] * 3000), "RESOURCE_EXHAUSTED", "items"),
    "large": (lambda s: s.link("n" * terms.MAX_MESSAGE_BYTES, 1), "RESOURCE_EXHAUSTED", "256 KiB"),
    "huge": (lambda s: s.send_bytes(bytes(5 * 2**20)), "RESOURCE_EXHAUSTED", ""),
    "flood": (lambda s: [s.report() for _ in range(9000)], "RESOURCE_EXHAUSTED", "a second"),
}


def test_bad_input_costs_only_its_own_stream(serve, connect):
    server = serve()
    two_jobs(server)
    channel = connect(server.grpc)
    bystander = Stream(channel, "a2")
    for name, (offend, code, words) in BAD.items():
        stream = Stream(channel, "a1")
        stream.desired()
        offend(stream)
        ending = stream.ending()
        assert (ending[0], words in ending[1]) == (code, True), (name, ending)
        bystander.report()
    unregistered = Stream(channel)
    unregistered.link("n0", 0)
    assert unregistered.ending()[0] == "INVALID_ARGUMENT"
    assert Stream(channel, "a1.cluster.local").ending() == (
        "NOT_FOUND",
        "the fabric has no host 'a1.cluster.local'; did you mean 'a1'?",
    )
    assert Stream(channel, "\0é" * 300).ending()[0] == "NOT_FOUND"

    assert events(server, "link.changed") == []
    server.http.patch("/v1/links/leaf-a-spine", json={"gbps": 400})
    bystander.ceiling(10)


def test_an_agent_changes_nothing_but_its_own_hosts_links(serve, connect):
    server = serve()
    two_jobs(server)
    agent = Stream(connect(server.grpc), "a2")
    others = [{"nic": name, "gbps": 0} for name in ("leaf-a-spine", "a1:n0-leaf-a", "a1:n0", "n9")]
    agent.report(links=others, jobs=[{"id": "high", "activity": wire.ACTIVITY_IDLE}])
    agent.send()  # a kind of message from a later release
    agent.report(links=[{"nic": "n1", "gbps": 1e6}, {"nic": "n2"}, {"nic": "n0", "gbps": 90}])
    changed = eventually(lambda: events(server, "link.changed"))
    assert [event["subjects"] for event in changed] == [["link:a2:n0-leaf-a"]]
    assert not server.job("high")["idle"]


def test_streams_end_when_replaced_removed_deposed_or_stopped(new_server, db, connect):
    server = new_server(db).start()
    channel = connect(server.grpc)
    old = Stream(channel, "a1")
    old.desired()
    new, removed = Stream(channel, "a1"), Stream(channel, "b2")
    assert old.ending()[0] == "ABORTED"
    assert get(server, "hosts/a1")["agent_connected"]
    removed.desired()
    server.http.put("/v1/fabric", json=without_hosts(racks(2, 2), "b2")).raise_for_status()
    assert removed.ending()[0] == "NOT_FOUND"

    successor = new_server(db).start()
    assert new.ending() == ("UNAVAILABLE", "another server has taken over this database")
    assert Stream(channel, "a1").ending()[0] == "UNAVAILABLE"
    last = Stream(connect(successor.grpc), "a1")
    assert last.desired().version.epoch == 2
    assert successor.stop(signal.SIGTERM) == 0
    assert last.ending() == ("UNAVAILABLE", "the server is stopping")


def test_brownout_goes_on_without_the_database_and_is_saved_afterwards(
    postgres, new_server, connect
):
    with Postgres() as own:
        server = new_server(own.new_database()).start()
        two_jobs(server)
        high, low = (Stream(connect(server.grpc), host) for host in ("a1", "a2"))
        low.ceiling(50)
        own.crash()
        eventually(lambda: server.http.get("/readyz").status_code == 503)
        high.link("n0", 10)
        low.ceiling(90)
        assert get(server, "links/a1:n0-leaf-a")["gbps"] == 10
        own.start()
        eventually(lambda: server.http.get("/readyz").status_code == 200)
        assert len(eventually(lambda: events(server, "throttle.started"))) == 1
        assert get(server.restart(), "links/a1:n0-leaf-a")["gbps"] == 10
        server.stop()


def test_a_job_that_its_agent_sees_outlives_its_lease(serve, connect):
    server = serve()
    agent = Stream(connect(server.grpc), "a1")
    agent.desired()
    first = server.submit("job", 8, hosts=["a1"], lease_s=2)
    agent.report(jobs=[{"id": "job", "running": True}])
    eventually(lambda: server.job("job")["lease_expires_at"] != first["lease_expires_at"])
    assert server.job("job")["state"] == "admitted"
    agent.report(jobs=[{"id": "job", "running": False}])
    eventually(lambda: server.job("job")["release_cause"] == "its lease ran out")
