import json
import signal
from itertools import islice

from prometheus_client.parser import text_string_to_metric_families

from support.fabrics import racks


def test_the_audit_trail_says_who_did_what_and_is_the_same_after_a_restart(serve):
    server = serve(racks(1), auth=True)
    scheduler = server.as_role("scheduler")
    for job_id in ("first", "second"):
        scheduler.post("/v1/jobs", json={"id": job_id, "tenant": "a", "gpus": 8})
    server.release("first")

    events = server.http.get("/v1/events").json()["items"]
    assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
    assert [(e["kind"], *e["subjects"], e["actor"].partition(":")[0]) for e in events[-4:]] == [
        ("job.admitted", "job:first", "scheduler"),
        ("job.queued", "job:second", "scheduler"),
        ("job.released", "job:first", "admin"),
        ("job.admitted", "job:second", "interlock"),
    ]
    assert events[-1]["details"]["hosts"] == ["a1"]

    def paged(query):
        found, after = [], 0
        while (page := server.http.get(f"/v1/events?limit=1&after={after}&{query}").json())[
            "items"
        ]:
            found, after = found + page["items"], page["next_after"]
        return found

    for _ in ("from memory", "from the database"):
        assert paged("") == events
        assert paged("job=second") == [events[-3], events[-1]]
        assert paged("tenant=b") == [event for event in events if event["tenant"] == "b"] != []
        server.restart()


def test_the_stream_resumes_follows_and_does_not_hold_up_a_shutdown(serve):
    server = serve()
    server.submit("before", 8)
    last = server.http.get("/v1/events").json()["next_after"]
    server.submit("missed", 8)
    with server.http.stream(
        "GET", "/v1/events/stream", headers={"Last-Event-ID": str(last)}
    ) as stream:
        server.submit("live", 8)
        events = (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:"))
        assert [event["subjects"] for event in islice(events, 2)] == [["job:missed"], ["job:live"]]
        assert server.stop(signal.SIGTERM) == 0
        assert list(events) == []


def test_metrics(serve):
    server = serve()
    server.submit("running", 24)
    server.submit("waiting", 16)
    samples = {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(server.http.get("/metrics").text)
        for sample in family.samples
    }
    assert all(key[0].startswith("interlock_") for key in samples)
    assert samples["interlock_gpus_in_use",] == 24
    assert samples["interlock_jobs_waiting", "gpus"] == 1
    assert samples["interlock_http_requests_total", "POST", "/v1/jobs", "201"] == 2
