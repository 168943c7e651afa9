"""All of one tenant's names are marked. The mark must reach an admin, and never another tenant."""

import json

import grpc
import pytest

from interlock_proto.v1 import admission_pb2 as wire
from interlock_proto.v1.admission_pb2_grpc import AdmissionServiceStub
from support.fabrics import racks, without_hosts
from support.server import ADMIN_TOKEN, eventually
from support.streams import Stream

MARK = "canary"
RIVAL = "canary-corp"
FABRIC = racks(3, 3)

pytestmark = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


class Witness:
    """Keeps all that it is told."""

    def __init__(self, server, channel, token):
        self.heard = []
        self.http = server.client(token)
        self.stub = AdmissionServiceStub(channel)
        self.options = {"metadata": [("authorization", f"Bearer {token}")], "timeout": 120}
        self.watches = [self.stub.WatchEvents(wire.WatchEventsRequest(), **self.options)]

    def ask(self, method, path, body=None):
        response = self.http.request(method, path, json=body)
        assert response.status_code < 500
        self.heard.append(f"{path}: {response.headers} {response.text}")
        return response

    def call(self, name, /, **fields):
        try:
            answer = getattr(self.stub, name)(
                getattr(wire, f"{name}Request")(**fields), **self.options
            )
        except grpc.RpcError as error:
            answer = error.details(), error.trailing_metadata()
        self.heard.append(f"{name}: {answer}")

    def submit(self, job_id, gpus, **fields):
        body = {"id": job_id, "tenant": "a", "gpus": gpus, **fields}
        self.call("SubmitJob", job=body, dry_run=True)
        self.ask("POST", "/v1/jobs", body | {"queue": False, "id": f"{job_id}-now"})
        self.ask("DELETE", f"/v1/jobs/{job_id}-now")
        return self.ask("POST", "/v1/jobs", body).json()

    def look_around(self):
        for path in ("tenants", "reservations", "loop", "lanes", "fabric", "tokens", "cluster"):
            self.ask("GET", f"/v1/{path}")
        for path in ("events?limit=1000", "jobs?state=queued", "jobs?state=released"):
            self.ask("GET", f"/v1/{path}")
        for host in ("a1", "a2", "b3"):
            self.ask("GET", f"/v1/hosts/{host}")
            self.ask("GET", f"/v1/hosts/{host}/agent")
            self.call("GetHost", name=host)
        for near_miss in ("canar-job", "canar-corp", "canar-share"):  # for "did you mean"
            for kind in ("jobs", "tenants", "reservations", "hosts", "links"):
                self.ask("GET", f"/v1/{kind}/{near_miss}")
            self.call("GetJob", id=near_miss)
        for cursor in range(12):
            self.ask("GET", f"/v1/jobs?limit=1&cursor={cursor}")
        self.call("ListJobs")
        self.ask("POST", "/v1/loop/what-if", {"switches": ["spine"]})

    def hear_streams_until(self, last_job):
        with self.http.stream("GET", "/v1/events/stream") as stream:
            self._hear_until("stream", stream.iter_lines(), last_job)
        events, *jobs = self.watches
        self._hear_until("WatchEvents", events, last_job)
        for watch in jobs:
            self.heard += [f"WatchJob: {message}" for message in watch]

    def marked(self):
        return [text for text in self.heard if MARK in text.lower()]

    def _hear_until(self, name, messages, words):
        for message in messages:
            self.heard.append(f"{name}: {message}")
            if words in str(message):
                return


def test_a_tenant_learns_no_name_of_anothers(serve, connect):
    server = serve(FABRIC, "--patience", "0", auth=True)
    channel = connect(server.grpc)
    server.tenant(RIVAL, priority=7)
    server.tenant("a", max_gpus=40)

    def token(role, tenant, label=None):
        body = {"role": role, "tenant": tenant, "label": label}
        return server.http.post("/v1/tokens", json=body).json()["token"]

    rival = server.client(token("scheduler", RIVAL, "canary-label"))
    admin = Witness(server, channel, ADMIN_TOKEN)
    tenant, scheduler, viewer = confined = [
        Witness(server, channel, token(role, "a")) for role in ("tenant", "scheduler", "viewer")
    ]

    def everyone_looks():
        for witness in (admin, *confined):
            witness.look_around()

    def watch(job_id):
        for witness in (admin, *confined):
            request = wire.WatchJobRequest(id=job_id)
            witness.watches.append(call := witness.stub.WatchJob(request, **witness.options))
            witness.heard.append(f"WatchJob: {next(call)}")

    share = {"tenant": RIVAL, "domain": "leaf-a", "gbps": 400}
    server.http.put("/v1/reservations/canary-share", json=share).raise_for_status()
    server.submit("canary-job", 16, tenant=RIVAL, hosts=["a1", "b1"], gbps=40)
    assert tenant.submit("own", 16, hosts=["a2", "b2"], gbps=40)["state"] == "admitted"
    assert tenant.submit("wide", 16, gbps=90)["reason"]["code"] == "bandwidth"
    assert tenant.submit("pinned", 8, hosts=["a1"])["reason"]["code"] == "gpus"
    assert tenant.submit("large", 32)["reason"]["code"] == "quota"
    assert tenant.submit("never", 8, selector={"a": "b"})["code"] == "unsatisfiable"
    assert scheduler.submit("taken", 8, hosts=["a1"], adopt=True)["code"] == "gpus_taken"
    server.submit("canary-waiter", 48, tenant=RIVAL, gbps=1)
    assert tenant.submit("later", 8)["reason"]["code"] == "behind"
    for job_id in ("own", "wide", "later"):
        watch(job_id)
    everyone_looks()

    cause = "job=canary-job, of canary-corp (in canary-share) broke own fan."
    rival.put("/v1/hosts/b3/holds/epilog:canary-job", json={"cause": cause}).raise_for_status()
    (hold,) = scheduler.ask("DELETE", "/v1/hosts/b3/holds/other").json()["holds"]
    assert (hold["owner"], hold["cause"]) == ("***", "***, of *** (in ***) broke own fan.")
    agent = Stream(channel, "a1", admin.options["metadata"])
    agent.answer(agent.desired(lambda state: state.jobs), problem="canary-job has no lane")
    eventually(lambda: "enforcement.failed" in server.http.get("/v1/events?limit=1000").text)
    server.http.patch("/v1/links/leaf-a-spine", json={"gbps": 200}).raise_for_status()
    eventually(lambda: "canary-job" in server.http.get("/v1/events?job=own").text)
    everyone_looks()

    smaller = json.dumps(without_hosts(FABRIC, "b1", "b2"))
    server.http.put("/v1/fabric?force=true", content=smaller).raise_for_status()
    metrics = server.http.get("/metrics").text
    for job_id in ("canary-waiter", "canary-job"):
        server.release(job_id)
    everyone_looks()
    for job_id in ("own", "wide", "later"):
        server.release(job_id)
    server.submit("the-end", 1)
    for witness in (admin, *confined):
        witness.hear_streams_until("the-end")

    assert MARK not in metrics + server.http.get("/metrics").text
    assert (tenant.marked(), scheduler.marked(), viewer.marked()) == ([], [], [])
    # Or this would pass because nothing had been there to leak.
    assert {text.partition(": ")[0].partition("?")[0] for text in admin.marked()} >= {
        *("/v1/jobs", "/v1/tenants", "/v1/reservations", "/v1/events", "/v1/tokens"),
        *("/v1/loop", "/v1/loop/what-if", "/v1/hosts/b3", "/v1/hosts/a1/agent", "stream"),
        *("GetHost", "ListJobs", "WatchJob", "WatchEvents"),
    }
