"""The usual submission takes a shorter way to its route, and another to Postgres."""

import asyncio

import pytest

from interlock_control.events import Event
from interlock_control.records import Changes
from interlock_server.store import Store
from support.fabrics import racks

TIMES = ("submitted_at", "admitted_at", "ceiling_gbps")  # a ceiling comes with the next tick


def seen(response):
    headers = {name: response.headers.get(name) for name in ("content-type", "location")}
    body = [pair for pair in response.json().items() if pair[0] not in TIMES]
    return response.status_code, sorted(response.headers), headers, body


def test_both_ways_to_the_route_give_the_same_answers(new_server, tmp_path):
    job = {"id": "first", "tenant": "a", "gpus": 16}
    calls = [
        ("tenant", job),
        ("tenant", job),
        ("tenant", job | {"gpus": 8}),
        ("tenant", job | {"id": "deferred", "queue": False}),
        ("tenant", job | {"id": "queued"}),
        ("tenant", job | {"id": "never", "gpus": 800}),
        ("tenant", job | {"tenant": "b"}),
        ("tenant", job | {"adopt": True, "hosts": ["a1", "a2"]}),
        ("tenant", job | {"gpus": "many"}),
        ("viewer", job),
        ("viewer", []),
    ]

    def answers(name, query):
        server = new_server(f"sqlite:///{tmp_path}/{name}", racks(2), auth=True).start()
        server.tenant("a")
        with server.as_role("tenant", "a") as tenant, server.as_role("viewer") as viewer:
            clients = {"tenant": tenant, "viewer": viewer}
            found = [seen(clients[who].post(f"/v1/jobs{query}", json=body)) for who, body in calls]
        lines = server.http.get("/metrics").text.splitlines()
        return found, [line for line in lines if '"/v1/jobs"' in line and "_total" in line]

    found, counted = answers("short", "")
    assert (found, counted) == answers("long", "?dry_run=false")
    assert [one[0] for one in found] == [201, 200, 409, 200, 201, 422, 403, 403, 422, 403, 403]
    assert len(counted) == 5


@pytest.mark.parametrize("text", ["plain", 'q"\\n%s', "é😀", "nul\0"])
def test_postgres_gives_back_the_events_that_it_was_given(postgres, text):
    events = [
        Event(0.1 * number, "kind", "actor", None, ("one", "two"), "cause", {"text": text})
        for number in range(1, 6)
    ]

    async def store_and_read():
        store = Store(postgres.new_database())
        await store.migrate()
        await store.take_over()
        lasts = [await store.commit(Changes(events=some)) for some in (events[:2], events[2:])]
        stored = await store.events(0, 10, 10, None, None)
        await store.close()
        return lasts, stored

    assert asyncio.run(store_and_read()) == ([2, 5], list(enumerate(events, 1)))
