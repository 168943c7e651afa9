import re
from concurrent.futures import ThreadPoolExecutor

import grpc

from interlock import Client
from interlock_proto.v1 import admission_pb2 as wire
from interlock_proto.v1.admission_pb2_grpc import AdmissionServiceStub
from support.fabrics import racks
from support.server import ADMIN_TOKEN


def test_a_borrower_is_reclaimed_and_neither_tenant_learns_of_the_others_job(
    new_server, tmp_path, cli, monkeypatch
):
    server = new_server(f"sqlite:///{tmp_path}/db", racks(2), auth=True).start()
    monkeypatch.setenv("INTERLOCK_SERVER", server.url)
    monkeypatch.setenv("INTERLOCK_TOKEN", ADMIN_TOKEN)
    refused = server.http.put("/v1/tenants/a", json={"priority": 3, "borrow_gpus": 8})
    assert "borrow_gpus: it needs max_gpus" in refused.json()["detail"]
    command = "tenant set a --priority 3 --max-gpus 0 --borrow-gpus 16"
    assert "MAY BORROW" in cli(*command.split()).stdout
    server.tenant("b", priority=0, max_gpus=16)
    submitted = cli(*["job", "submit", "guest", "--tenant", "a", "--gpus", "16", "--preemptible"])
    assert "on borrowed quota" in submitted.stdout

    with Client() as client, ThreadPoolExecutor(1) as pool:
        assert client.wait_for_notice("guest", 0.05).state == "admitted"
        noticed = pool.submit(client.wait_for_notice, "guest", 30)
        assert "being preempted" in server.submit("owner", 8, tenant="b")["reason"]["message"]
        job = noticed.result()
    assert (job.state, job.preemption.code, job.preemption.for_job) == (
        "preempting",
        "reclaim",
        "owner",
    )
    assert job.ceiling_gbps >= job.gbps > 0

    for tenant, own, other in (("a", "guest", "owner"), ("b", "owner", "guest")):
        reader = server.as_role("tenant", tenant)
        for text in (reader.get("/v1/jobs").text, reader.get("/v1/events").text):
            assert own in text
            assert other not in text
    assert "(owner)" in server.http.get("/v1/events?job=guest").json()["items"][-1]["cause"]
    assert re.search(r"guest +a +preempting", cli("job", "list").stdout)
    assert "quota back (owner)" in cli("job", "show", "guest", "--wait-for-notice").stdout
    assert server.http.get("/v1/tenants/a").json()["gpus_in_use"] == 16
    metrics = server.http.get("/metrics").text
    assert 'interlock_jobs{state="preempting"} 1.0' in metrics
    assert "interlock_jobs_borrowing 1.0" in metrics
    with grpc.insecure_channel(server.grpc) as channel:
        metadata = [("authorization", f"Bearer {ADMIN_TOKEN}")]
        call = AdmissionServiceStub(channel).GetJob
        told = call(wire.GetJobRequest(id="guest"), metadata=metadata, timeout=30).job
    assert (told.state, told.borrowing, told.preemption.code) == ("preempting", True, "reclaim")

    assert server.release("guest")["preemption"]["code"] == "reclaim"
    assert server.job("owner")["state"] == "admitted"


def test_a_wait_for_admission_sends_nothing_that_an_older_server_refuses(new_server, tmp_path):
    server = new_server(f"sqlite:///{tmp_path}/db", racks(1)).start()
    server.tenant("a")
    for job in ("runs", "waits"):
        server.submit(job, 8)
    sent = set()
    with Client(server.url) as client:
        client._servers._http.event_hooks["request"].append(lambda r: sent.update(r.url.params))
        assert client.wait("waits", 0.2).state == "queued"
    assert sent == {"wait"}
