"""A campaign from start to end: bring a cluster up, inject faults, let it settle, read it all."""

import asyncio
import re
from collections import Counter
from contextlib import asynccontextmanager, suppress
from random import Random

import httpx

from support.campaign.agents import agents_for
from support.campaign.clients import FABRIC, TENANTS, UPLINKS, Client, Watcher, workload
from support.campaign.cluster import running, serving, start_cluster
from support.campaign.faults import Scene
from support.campaign.journal import Journal
from support.server import INTERLOCK

HISTORY = "history.jsonl"

_PATIENCE_S = 60.0
"""For what takes seconds: it tells a hang from a busy machine."""
_IMPATIENT_CLIENT_S = 2.0
"""Shorter than a failover, so that abandoned calls are still under way after it."""


class Campaign:
    def __init__(self, cluster, journal, seed):
        self.cluster, self.journal = cluster, journal
        self.injected = Counter()
        self._seed = seed
        self._clients = []
        self.prober = self.new_client("prober", timeout_s=10)
        self.agents = agents_for(FABRIC, cluster, journal)
        self.watchers = [
            Watcher(way, cluster, journal, self.rng(way)) for way in ("polling", "streaming")
        ]

    def rng(self, purpose):
        """One for each purpose, so that timing cannot shift another's choices."""
        return Random(f"{self._seed}/{purpose}")

    def new_client(self, name, timeout_s=_IMPATIENT_CLIENT_S):
        self._clients.append(Client(name, self.cluster, self.journal, self.rng(name), timeout_s))
        return self._clients[-1]

    async def steady(self, rng):
        """Waits until one replica leads and decides, and another could take over."""
        while True:
            replicas, leaders = serving(self.cluster.replicas), await self.cluster.leaders()
            standbys = [replica for replica in replicas if replica not in leaders]
            if len(leaders) == 1 and standbys and await leaders[0].is_ready():
                [leader], standby = leaders, rng.choice(standbys)
                await self.prober.submit(self.prober.new_request(gpus=1), via=standby)
                await self.prober.release_all(via=standby)
                if (epoch := await standby.epoch()) and await leader.claims_to_lead():
                    return Scene(self.cluster, rng, self.prober, leader, standby, epoch)
            await asyncio.sleep(0.05)

    async def inject_under_load(self, plan):
        """Two at a time: one fault on the side, and one of the others."""
        latest = {}
        try:
            async with running(*workload(self.new_client)), asyncio.TaskGroup() as group:
                for number, fault in enumerate(plan):
                    if previous := latest.get(fault.on_the_side):
                        await previous
                    latest[fault.on_the_side] = group.create_task(self._inject(fault, number))
        except* TimeoutError:
            pass  # it is in the history, and the logs are best read from where it stopped

    async def _inject(self, fault, number):
        rng = self.rng(f"fault{number}")
        for _ in range(fault.attempts):
            async with self._patiently(f"{fault.name} and the recovery from it"):
                if await self._attempt(fault, rng):
                    self.injected[fault.name] += 1
                    return

    async def _attempt(self, fault, rng):
        aside = Scene(self.cluster, rng, self.prober)
        await aside.linger(0.8 if fault.on_the_side else 0.2)
        before = aside if fault.on_the_side else await self.steady(rng)
        began = self.journal.now()
        took_effect = await fault.strike(before)
        after = aside if fault.on_the_side else await self.steady(rng)
        self.journal.add(
            "fault",
            kind=fault.name,
            began=began,
            ended=self.journal.now(),
            took_effect=took_effect,
            cuts_database=fault.cuts_database,
            new_epoch=after.epoch != before.epoch,
            new_leader=after.leader is not before.leader,
            failover_s=before.failover_s,
        )
        return took_effect

    @asynccontextmanager
    async def _patiently(self, what):
        try:
            async with asyncio.timeout(_PATIENCE_S):
                yield
        except TimeoutError:
            self.journal.add("trouble", what=f"{what} took over {_PATIENCE_S:g} s")
            raise

    async def open(self):
        async with self._patiently("the start"):
            await until(lambda: all(node.serving for node in self.cluster.nodes))
            for name, priority in TENANTS.items():
                url = f"{self.cluster.replicas[0].url}/v1/tenants/{name}"
                while (await self.cluster.http.put(url, json={"priority": priority})).is_error:  # noqa: ASYNC110
                    await asyncio.sleep(0.1)

    async def settle(self):
        """Only gives the cluster time. The checker says whether it converged."""
        with suppress(TimeoutError):
            async with self._patiently("settling"):
                await until(lambda: all(node.serving for node in self.cluster.nodes))
                scene = await self.steady(self.rng("end"))
                for client in self._clients:
                    await client.release_all()
                for link in UPLINKS:
                    await self.prober.read_link(link)
                gpus = sum(host["gpus"] for host in FABRIC["hosts"])
                await self.prober.submit(last := self.prober.new_request(gpus=gpus, gbps=1))
                while not await self._has_spread(last["id"], scene.leader):  # noqa: ASYNC110
                    await asyncio.sleep(0.1)

    async def _has_spread(self, job_id, replica):
        events, epoch = await replica.get("/v1/events", job=job_id), await replica.epoch()
        return (
            events is not None
            and all(watcher.cursor >= events.json()["next_after"] for watcher in self.watchers)
            and all(agent.has_settled_on(epoch, job_id) for agent in self.agents)
            and all([await node.is_ready() for node in self.cluster.nodes])
        )

    async def read_the_end(self):
        leaders = await self.cluster.leaders()
        not_ready = [node.name for node in self.cluster.nodes if not await node.is_ready()]
        reader = self.cluster.replicas[0]
        epoch = await reader.epoch()
        # A leader that has just loaded tells what the database holds, and not what it remembers.
        with suppress(TimeoutError):
            async with self._patiently("the last hand-over"):
                url = f"{reader.url}/v1/cluster/handover"
                while await reader.epoch() <= epoch:
                    with suppress(httpx.TransportError):
                        await self.cluster.http.post(url, json={"epoch": epoch})
                    await asyncio.sleep(0.2)
        for node in self.cluster.nodes:
            if found := re.search(r".*\n.*Traceback.*(\n .*)*", node.log_file.read_text()):
                self.journal.add("trouble", what=f"{node.log_file.name} has: {found[0]}")
        self.journal.add(
            "final",
            leaders=[leader.name for leader in leaders],
            not_ready=not_ready,
            watchers=[watcher.name for watcher in self.watchers],
            epoch=epoch,
            jobs=await every(reader, "/v1/jobs", "cursor"),
            events=await every(reader, "/v1/events", "after"),
        )


async def until(is_so):
    while not is_so():  # noqa: ASYNC110
        await asyncio.sleep(0.05)


async def every(replica, path, cursor):
    items, place = [], {}
    while True:
        response = await replica.get(path, limit=1000, **place)
        page = response.json() if response else {"items": []}
        items += page["items"]
        if not (page["items"] and page[f"next_{cursor}"]):
            return items
        place = {cursor: page[f"next_{cursor}"]}


@asynccontextmanager
async def campaign(folder, seed, interlock=INTERLOCK, replicas=3, gateways=2):
    """Leaves the history and every log in `folder`."""
    with (folder / HISTORY).open("w") as file:
        journal = Journal(file)
        journal.add("fabric", **FABRIC)
        async with start_cluster(folder, journal, FABRIC, interlock, replicas, gateways) as cluster:
            this = Campaign(cluster, journal, seed)
            await this.open()
            async with running(*(one.run() for one in (*this.agents, *this.watchers))):
                yield this
                await this.settle()
            await this.read_the_end()
