"""The faults. Each strikes, heals what it broke, and returns whether it took effect."""

import asyncio
import signal
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random

import httpx

from support.campaign.clients import JOB_PREFIX, Client
from support.campaign.cluster import Cluster, Replica, serving

_TRAP_S = 3.0
_FULL_DISK_S = 10.0


@dataclass
class Scene:
    """What a fault finds. One that runs on the side is told of no leader."""

    cluster: Cluster
    rng: Random
    prober: Client
    leader: Replica | None = None
    standby: Replica | None = None
    epoch: int = 0
    failover_s: float | None = None

    async def linger(self, longest_s):
        await asyncio.sleep(self.rng.uniform(0.1, 1) * longest_s)

    async def succession(self, since=None):
        """Waits for a later epoch to acknowledge a new job, and notes how long that took."""
        began = since or time.monotonic()
        while await self.standby.epoch() <= self.epoch:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await self.prober.submit(self.prober.new_request(gpus=1), via=self.standby)
        self.failover_s = time.monotonic() - began
        await self.prober.release_all(via=self.standby)


@dataclass(frozen=True)
class Fault:
    strike: Callable
    share: int
    """How many of it a deck has."""
    on_the_side: bool = False
    """It needs no steady leader, and so overlaps the faults that do."""
    cuts_database: bool = False
    attempts: int = 10
    """It is tried again until it takes effect."""

    @property
    def name(self):
        return self.strike.__name__


FAULTS = []


def fault(share, **traits):
    def register(strike):
        FAULTS.append(Fault(strike, share, **traits))
        return strike

    return register


def decks(rng):
    """Faults without end, shuffled a deck at a time so that every kind gets its share."""
    deck = [one for one in FAULTS for _ in range(one.share)]
    while True:
        yield from rng.sample(deck, len(deck))


@contextmanager
def frozen(node):
    node.freeze()
    try:
        yield
    finally:
        node.thaw()


def has_written_a_job(asked):
    return JOB_PREFIX.encode() in asked.rpartition(b"BEGIN")[2]


def is_inside_a_write(asked, answer):
    return has_written_a_job(asked) and answer.endswith(b"Z\0\0\0\5T")  # ready, in a transaction


def confirms_a_write(asked, answer):
    return has_written_a_job(asked) and b"COMMIT\0" in answer


def acknowledges_a_change(asked, answer):
    is_change = max(map(asked.rfind, (b"POST /", b"DELETE /", b"PATCH /"))) > asked.rfind(b"GET /")
    return is_change and answer.startswith(b"HTTP/1.1 20")


async def cut_at(proxy, matches):
    async with proxy.holding_answer(matches, _TRAP_S) as connection:
        if connection:
            connection.cut()
        return connection is not None


@fault(4)
async def kill_leader(scene):
    scene.leader.end(signal.SIGKILL)
    await scene.succession()
    return True


@fault(2)
async def terminate_leader(scene):
    scene.leader.end(signal.SIGTERM)
    await scene.succession()
    return True


@fault(7)
async def hand_over(scene):
    url = f"{scene.rng.choice([scene.leader, scene.standby]).url}/v1/cluster/handover"
    asked_at = time.monotonic()
    try:
        (await scene.cluster.http.post(url, json={"epoch": scene.epoch})).raise_for_status()
    except httpx.HTTPError:
        return False
    await scene.succession(since=asked_at)
    return True


@fault(2)
async def freeze_leader(scene):
    with frozen(scene.leader):
        await scene.succession()
        await scene.linger(0.5)
    return True


@fault(2)
async def freeze_leader_in_transaction(scene):
    """It holds the lock on the leader's row, which its successor needs."""
    async with scene.leader.back.holding_answer(is_inside_a_write, _TRAP_S) as connection:
        return connection is not None and await freeze_leader(scene)


@fault(6)
async def freeze_leader_briefly(scene):
    with frozen(scene.leader):
        await scene.linger(1)
    return True


@fault(2)
async def kill_standby(scene):
    scene.standby.end(signal.SIGKILL)
    return True


@fault(2, cuts_database=True)
async def stall_leader_database(scene):
    """Its last transaction reaches Postgres once another leads. Only the fence stops it."""
    with scene.leader.back.stalled():
        await scene.succession()
        await scene.linger(0.5)
    return True


@fault(1, cuts_database=True)
async def refuse_leader_database(scene):
    with scene.leader.back.refusing():
        await scene.succession()
        await scene.linger(0.5)
    return True


@fault(1, cuts_database=True)
async def outlive_successor(scene):
    """Nobody tells the old leader, and its successor's agents and gateways come to it."""
    with scene.leader.back.refusing():
        with frozen(scene.leader):
            await scene.succession()
            await asyncio.sleep(1)
            for other in serving(scene.cluster.replicas):
                if other is not scene.leader:
                    other.end(signal.SIGKILL)
        await asyncio.sleep(2)
    return True


@fault(3, cuts_database=True)
async def refuse_standby_database(scene):
    with scene.standby.back.refusing() as connections:
        await scene.linger(1)
    return connections > 0


@fault(7, cuts_database=True)
async def cut_database_connections(scene):
    return scene.leader.back.cut() > 0


@fault(5, cuts_database=True)
async def cut_before_commit(scene):
    return await cut_at(scene.leader.back, is_inside_a_write)


@fault(12, cuts_database=True)
async def lose_answer_to_commit(scene):
    return await cut_at(scene.leader.back, confirms_a_write)


@fault(2, cuts_database=True)
async def crash_postgres(scene):
    await asyncio.to_thread(scene.cluster.postgres.crash)
    await scene.linger(3)  # sometimes past the lease
    await asyncio.to_thread(scene.cluster.postgres.start)
    return True


@fault(2, cuts_database=True)
async def fill_disk(scene):
    """It counts once Postgres has failed to write."""
    postgres = scene.cluster.postgres
    before, deadline = postgres.failed_writes(), time.monotonic() + _FULL_DISK_S
    try:
        while postgres.failed_writes() == before and time.monotonic() < deadline:
            await asyncio.to_thread(postgres.fill_disk)  # again, as Postgres frees old WAL
            await asyncio.sleep(0.1)
        await scene.linger(1)
    finally:
        postgres.free_disk()
    await asyncio.to_thread(postgres.revive)
    return postgres.failed_writes() > before


@fault(20, on_the_side=True)
async def lose_answer_to_client(scene):
    return await cut_at(scene.rng.choice(scene.cluster.replicas).front, acknowledges_a_change)


@fault(8, on_the_side=True)
async def cut_client_connections(scene):
    return scene.rng.choice(scene.cluster.replicas).front.cut() > 0


@fault(2, on_the_side=True)
async def kill_gateway(scene):
    if gateways := serving(scene.cluster.gateways):
        scene.rng.choice(gateways).end(signal.SIGKILL)
    return bool(gateways)


@fault(1, on_the_side=True, attempts=1)
async def flush_redis(scene):
    """It is never counted for as long as Interlock keeps no key there."""
    redis = scene.cluster.redis.client
    keys = redis.dbsize()
    redis.flushall()
    return keys > 0


@fault(7, on_the_side=True)
async def cut_redis_connections(scene):
    redis = scene.cluster.redis.client
    return sum(redis.client_kill_filter(_type=kind) for kind in ("pubsub", "normal")) > 0


@fault(2, on_the_side=True)
async def restart_redis(scene):
    redis = scene.cluster.redis
    others = len(redis.client.client_list()) - 1
    redis.crash()
    await scene.linger(1)
    await asyncio.to_thread(redis.start)
    return others > 0
