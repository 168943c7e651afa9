"""Clients that record every call. None retries in secret, so each attempt is in the history."""

import asyncio
import json
from collections import deque
from contextlib import suppress
from itertools import count

import httpx

from support.fabrics import racks

GPUS_PER_HOST = 4
UPLINK_GBPS = 200
FABRIC = racks(3, 3, 3, 3, uplink=UPLINK_GBPS, nics=2, gpus=GPUS_PER_HOST)
HOSTS = [host["name"] for host in FABRIC["hosts"]]
UPLINKS = [link["id"] for link in FABRIC["links"] if link["b"] == "spine"]
TENANTS = {"high": 5, "low": 2}
JOB_PREFIX = "campaign-"
"""By which a proxy knows a transaction that writes a job."""

_JOBS_EACH = 2
_MEAN_PAUSE_S = 0.08
_RETRY_S = 0.05


class Client:
    def __init__(self, name, cluster, journal, rng, timeout_s):
        self.name, self.rng = name, rng
        self.unreleased = []
        """The jobs that it may have submitted, and does not know to be released."""
        self._cluster, self._journal, self._timeout_s = cluster, journal, timeout_s
        self._numbers = count()

    def new_request(self, **fields):
        job_id = f"{JOB_PREFIX}{self.name}-{next(self._numbers)}"
        return {"id": job_id, "tenant": self.rng.choice(list(TENANTS)), **fields}

    async def call(self, kind, subject, method, path, body=None, via=None):
        replica = via or self.rng.choice(self._cluster.replicas)
        called, outcome, status, answer = self._journal.now(), "unknown", None, None
        try:
            with suppress(httpx.TransportError):
                url = f"http://127.0.0.1:{replica.front.port}{path}"
                response = await self._cluster.http.request(
                    method, url, json=body, timeout=self._timeout_s
                )
                status = response.status_code
                if status < 500:
                    outcome, answer = "ok" if status < 300 else "refused", response.json()
        finally:  # a call that is cancelled may still take effect
            self._journal.add(
                "operation",
                client=self.name,
                via=replica.name,
                kind=kind,
                subject=subject,
                body=body,
                called=called,
                returned=self._journal.now(),
                outcome=outcome,
                status=status,
                answer=answer,
            )
        return outcome

    async def insist(self, *call, via=None):
        while (outcome := await self.call(*call, via=via)) == "unknown":  # noqa: ASYNC110
            await asyncio.sleep(_RETRY_S)
        return outcome

    async def submit(self, request, via=None):
        self.unreleased.append(request["id"])
        if await self.insist(*submission_of(request), via=via) == "refused":
            self.unreleased.remove(request["id"])

    async def release(self, job_id, via=None):
        await self.insist(*release_of(job_id), via=via)
        self.unreleased.remove(job_id)

    async def release_all(self, via=None):
        for job_id in list(self.unreleased):
            await self.release(job_id, via)

    async def read_job(self, job_id):
        await self.call("read", f"job:{job_id}", "GET", f"/v1/jobs/{job_id}")

    async def read_link(self, link):
        await self.call("read", f"link:{link}", "GET", f"/v1/links/{link}")

    async def set_link(self, link, gbps):
        await self.call("set_link", f"link:{link}", "PATCH", f"/v1/links/{link}", {"gbps": gbps})

    async def pause(self, times=1):
        await asyncio.sleep(self.rng.expovariate(1 / (times * _MEAN_PAUSE_S)))


def submission_of(request):
    return "submit", f"job:{request['id']}", "POST", "/v1/jobs", request


def release_of(job_id):
    return "release", f"job:{job_id}", "DELETE", f"/v1/jobs/{job_id}"


def random_demand(rng):
    if rng.random() < 0.2:
        return {"gpus": rng.randint(1, GPUS_PER_HOST)}
    hosts = rng.randint(2, 4)
    demand = {
        "gpus": hosts * GPUS_PER_HOST,
        "profile": rng.choice(["collective", "point_to_point", "all_to_all"]),
    }
    if rng.random() < 0.85:  # the rest get the default, which a repair may raise
        demand["gbps"] = rng.choice([15, 25, 35, 45])
    if rng.random() < 0.5:  # scattered over racks, where placement would have packed it
        demand["hosts"] = rng.sample(HOSTS, hosts)
    return demand


def workload(new_client, schedulers=4):
    """The loops of every client. They all read the jobs that any of them has touched of late."""
    recent = deque([f"{JOB_PREFIX}none"], maxlen=2 * schedulers)
    return [
        *(schedule(new_client(f"scheduler{number}"), recent) for number in range(schedulers)),
        change_links(new_client("operator")),
        *(read(new_client(f"reader{number}"), recent) for number in range(2)),
    ]


async def schedule(client, recent):
    while True:
        if len(client.unreleased) < _JOBS_EACH:
            request = client.new_request(**random_demand(client.rng))
            recent.append(request["id"])
            await client.submit(request)
        else:
            recent.append(job_id := client.rng.choice(client.unreleased))
            await client.release(job_id)
        await client.pause(2)


async def change_links(client):
    while True:
        # No rate comes up twice, so an event or a read names the call that set it.
        share = client.rng.triangular(0.2, 1, 1)
        await client.set_link(client.rng.choice(UPLINKS), share * UPLINK_GBPS)
        await client.pause(4)


async def read(client, recent):
    while True:
        if client.rng.random() < 0.8:
            await client.read_job(client.rng.choice(recent))
        else:
            await client.read_link(client.rng.choice(UPLINKS))
        await client.pause()


class Watcher:
    """Follows the events from the first, and goes on at another replica when one fails it."""

    def __init__(self, way, cluster, journal, rng):
        self.name = f"the {way} watcher"
        self.cursor = 0
        self._follow = {"polling": self._poll, "streaming": self._stream}[way]
        self._cluster, self._journal, self._rng = cluster, journal, rng

    async def run(self):
        while True:
            replica = self._rng.choice(self._cluster.replicas)
            with suppress(httpx.HTTPError):
                await self._follow(f"http://127.0.0.1:{replica.front.port}/v1/events")
            await asyncio.sleep(2 * _RETRY_S)

    async def _poll(self, url):
        query = {"after": self.cursor, "limit": 1000, "wait": 1}
        response = await self._cluster.http.get(url, params=query, timeout=3)
        page = response.raise_for_status().json()
        for event in page["items"]:
            self._see(event)
        self.cursor = page["next_after"]

    async def _stream(self, url):
        resume = {"Last-Event-ID": str(self.cursor)}
        async with self._cluster.http.stream("GET", f"{url}/stream", headers=resume) as response:
            async for line in response.raise_for_status().aiter_lines():
                if line.startswith("data: "):
                    self._see(json.loads(line.removeprefix("data: ")))

    def _see(self, event):
        self._journal.add("watched", watcher=self.name, event=event)
        self.cursor = event["sequence"]
