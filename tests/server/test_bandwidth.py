"""Lanes, reservations and the loop, over REST and from the command line."""

import json
import re
import time

import pytest

from support.server import eventually


def test_all_of_it_survives_a_restart(serve):
    server = serve()
    server.submit("before", 16, hosts=["a1", "b1"], gbps=10)
    lanes = [{"dscp": 10, "unlimited": True}, {"dscp": 26, "service_level": 5}]
    server.http.put("/v1/lanes", json={"lanes": lanes, "lossless": False}).raise_for_status()
    after = server.submit("after", 16, hosts=["a2", "b2"], gbps=10)
    assert after["lane"] == {"index": 1, "dscp": 26, "service_level": 5}
    body = {"tenant": "a", "domain": "leaf-a", "gbps": 500, "ends_at": time.time() + 3600}
    made = server.http.put("/v1/reservations/r", json=body).json()
    assert (made["level"], made["state"], made["booked_gbps"]) == ("rack", "active", 160)
    assert server.http.patch("/v1/loop", json={"frozen": True}).json()["frozen"]

    paths = ["/v1/lanes", "/v1/reservations", "/v1/loop"]
    before = [server.http.get(path).json() for path in paths]
    server.restart()
    assert [server.http.get(path).json() for path in paths] == before
    assert [server.job(job_id)["lane"]["dscp"] for job_id in ("before", "after")] == [0, 26]
    assert server.job("after")["ceiling_gbps"] == 10, "ceilings are not stored"


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_a_tenant_learns_that_it_gave_way_but_not_to_whom(serve):
    server = serve(auth=True)
    server.tenant("rival-corp", priority=7)
    server.submit("rival-job", 16, tenant="rival-corp", hosts=["a1", "b1"], gbps=40)
    server.submit("own", 16, hosts=["a2", "b2"], gbps=40)
    body = {"tenant": "rival-corp", "domain": "leaf-a", "gbps": 400}
    server.http.put("/v1/reservations/rival-share", json=body).raise_for_status()
    server.http.patch("/v1/links/leaf-a-spine", json={"gbps": 200})
    eventually(lambda: "throttle.started" in server.http.get("/v1/events?job=own").text)

    def all_that_is_seen(client):
        reads = ["jobs/own", "events?job=own", "loop", "reservations"]
        answers = [client.get(f"/v1/{path}") for path in reads]
        answers.append(client.post("/v1/loop/what-if", json={"switches": ["spine"]}))
        return [answer.raise_for_status().text for answer in answers]

    tenant = server.as_role("tenant", "a")
    assert all("rival" in text for text in all_that_is_seen(server.http))
    assert not any("rival" in text for text in all_that_is_seen(tenant))
    assert "higher priorities go first" in tenant.get("/v1/jobs/own").json()["throttle"]["message"]
    assert tenant.get("/v1/reservations/rival-share").status_code == 404


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_the_commands(serve, cli, monkeypatch):
    server = serve()
    monkeypatch.setenv("INTERLOCK_SERVER", server.url)

    def run(command, status=0):
        result = cli(*command.split(), status=status)
        return result.stderr if status else result.stdout

    assert re.search(r"1 +10 +1 +4 +3 +unlimited", run("lanes set 26 10:SL=4:weight=3:unlimited"))
    assert json.loads(run("lanes show --json"))["lanes"][0]["priority"] == 3
    assert "qos_ca_sl2vl 0,0,0,0,1," in run("lanes opensm")
    server.submit("high", 16, hosts=["a1", "b1"], gbps=40)
    server.submit("low", 16, hosts=["a2", "b2"], gbps=40, priority=0)
    assert re.search(r"low +a +0 +40 +50 +2 +broken: nothing", run("loop what-if --switch spine"))
    run("link set leaf-a-spine --gbps 400")
    eventually(lambda: re.search(r"low +a +0 +40 +10 +brownout: .* \(high\)", run("loop show")))
    assert re.search(r"Ceiling +10 Gbit/s a GPU\nThrottled +brownout", run("job show low"))
    assert "frozen since" in run("loop freeze")
    assert "is running" in run("loop thaw")

    reserve = "reservation set r --tenant b --domain leaf-b --gbps"
    assert "pending" in run(f"{reserve} 100 --from +1h --until 2099-01-09T08:00Z")
    assert json.loads(run("reservation list --json"))[0]["ends_at"] == 4071628800
    assert "deleted" in run("reservation delete r")

    for command, status, words in (
        ("lanes set 26 27", 1, "lanes[1].priority: 3 is lane 0's too"),
        ("lanes set 64", 1, "dscp: Input should be less than or equal to 63"),
        ("lanes set 10:unlimited", 1, "at least one must not be"),
        ("lanes set 26:vl=1", 2, "is not like 26"),
        ("lanes opensm --vls 1", 1, "the lanes need 2 virtual lanes"),
        ("loop what-if", 1, "at least one link or switch"),
        ("loop what-if --switch leaf", 1, "switches: the fabric has no switch 'leaf'"),
        (f"{reserve} 500", 1, "it would fit with gbps=160"),
        (f"{reserve} 1 --until 2020-01-01", 1, "ends_at: that time has passed"),
        (f"{reserve} 1 --from +2h --until +1h", 1, "must be after starts_at"),
        (f"{reserve} 1 --from 01/02/2027", 2, "is not a time"),
        (f"{reserve} 1 --domain spine", 1, "the top level, which has no uplinks"),
        (f"{reserve} 1 --domain x", 1, "no domain 'x'; it has leaf-a, leaf-b"),
        (f"{reserve} 1 --level pod", 1, "levels are rack, zone"),
        (f"{reserve} 1 --tenant x", 1, "there is no tenant 'x'"),
        ("reservation delete r", 1, "there is no reservation 'r'"),
        ("host agent a1", 1, "no agent is connected"),
    ):
        assert words in run(command, status), command
