"""Released jobs and old events are removed, if the operator asks."""

import time

from interlock import Client
from support.server import eventually


def ids(server, query=""):
    return [job["id"] for job in server.http.get(f"/v1/jobs{query}").json()["items"]]


def test_released_jobs_go_and_their_ids_are_free_again(serve):
    server = serve(None, "--keep-jobs", "1")
    server.submit("running", 8)
    for job_id in ("old", "newest"):
        server.submit(job_id, 8, tenant="b")
    cursor = server.http.get("/v1/jobs?limit=2").json()["next_cursor"]
    for job_id in ("newest", "old"):
        server.release(job_id)
    eventually(lambda: server.http.get("/v1/jobs/old").status_code == 404)
    assert ids(server, "?tenant=b") == ["newest"]
    assert ids(server.restart()) == ["running", "newest"]
    assert server.submit("old", 16)["tenant"] == "a"
    eventually(lambda: ids(server) == ["running", "old"])
    assert ids(server, f"?cursor={cursor}") == ["old"]
    assert server.http.get("/v1/tenants/a").json()["gpus_in_use"] == 24


def test_a_reader_is_told_of_events_that_it_has_missed(serve):
    server = serve()
    server.submit("job", 8)
    last = server.http.get("/v1/events").json()["next_after"]
    time.sleep(1)
    assert "pruned_through" not in server.restart().http.get("/v1/events").json()

    server.command += ["--keep-events", "1"]
    gap = {"items": [], "next_after": last, "pruned_through": last}
    server.restart()
    eventually(lambda: server.http.get("/v1/events").json() == gap)
    server.tenant("c")  # so that the removal has been committed
    eventually(lambda: server.http.get("/v1/events").json().get("pruned_through") == last + 1)
    server.command = server.command[:-2]
    server.restart().release("job")
    assert server.http.get("/v1/events").json()["pruned_through"] >= last
    with Client(server.url) as client:
        assert [(e.sequence, e.kind) for e in client.events()][-1] == (last + 2, "job.released")
