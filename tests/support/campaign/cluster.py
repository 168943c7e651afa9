"""Replicas and gateways as real processes, each started again as soon as it ends."""

import asyncio
import json
import signal
import socket
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager

import httpx

from support.campaign.proxy import Proxy
from support.postgres import Postgres
from support.redis import Redis

_DISK_MB = 256
_POLL_S = 0.1


class Node:
    def __init__(self, name, folder, http, reserve_port):
        self.name = name
        self.http_port = reserve_port()
        self.address, self.grpc = f"127.0.0.1:{self.http_port}", f"127.0.0.1:{reserve_port()}"
        self.url = f"http://{self.address}"
        self.log_file = folder / f"{name}.log"
        self.serving = False
        """It has been ready since it last started."""
        self._http = http
        self._process = None
        self._ended_by = None

    async def supervise(self, command, journal):
        command = [*command, "--http", self.address, "--grpc", self.grpc, "--no-auth"]
        while True:
            with self.log_file.open("a") as log:
                print(f"== started at {journal.now():.3f} s", file=log, flush=True)
                self._process = subprocess.Popen(command, stdout=log, stderr=log)  # noqa: ASYNC220
            try:
                while (status := self._process.poll()) is None:
                    if not (self.serving or self._ended_by):
                        self.serving = await self.is_ready()
                    await asyncio.sleep(_POLL_S)
            finally:
                self._process.kill()
                self._process.wait()
            # One that starts while the database is away may give up, as any service would.
            if self.serving or (self._ended_by == signal.SIGTERM and status):
                journal.add("trouble", what=f"{self.name} exited with {status}")
            self.serving, self._ended_by = False, None

    def end(self, how):
        self.serving, self._ended_by = False, how
        self._process.send_signal(how)

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    async def get(self, path, **parameters):
        """None unless it answers 200."""
        try:
            response = await self._http.get(self.url + path, params=parameters)
        except httpx.TransportError:
            return None
        return response if response.status_code == 200 else None

    async def gauge_is_set(self, name):
        metrics = await self.get("/metrics")
        return metrics is not None and f"\n{name} 1" in metrics.text


class Gateway(Node):
    async def is_ready(self):
        return await self.gauge_is_set("interlock_gateway_linked")


class Replica(Node):
    front: Proxy
    """Between clients and it."""
    back: Proxy
    """Between it and Postgres."""

    async def is_ready(self):
        return await self.get("/readyz") is not None

    async def claims_to_lead(self):
        return await self.gauge_is_set("interlock_leader")

    async def epoch(self):
        """The leader's, or 0 if it reaches none."""
        cluster = await self.get("/v1/cluster")
        return cluster.json()["epoch"] if cluster else 0


class Cluster:
    def __init__(self, postgres, redis, http):
        self.postgres, self.redis, self.http = postgres, redis, http
        self.replicas, self.gateways = [], []

    @property
    def nodes(self):
        return [*self.replicas, *self.gateways]

    async def leaders(self):
        return [node for node in serving(self.replicas) if await node.claims_to_lead()]


def serving(nodes):
    return [node for node in nodes if node.serving]


@asynccontextmanager
async def running(*coroutines):
    """Runs them beside the block. If one fails, so does the block."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(coroutine) for coroutine in coroutines]
        try:
            yield
        finally:
            # More than once, as an HTTP call that is just connecting can swallow a cancellation.
            while tasks := [task for task in tasks if task.cancel()]:
                await asyncio.wait(tasks, timeout=1)


@asynccontextmanager
async def start_cluster(folder, journal, fabric, interlock, replicas, gateways):
    """`interlock` is the command that stands for the product."""
    fabric_file = folder / "fabric.json"
    fabric_file.write_text(json.dumps(fabric))
    async with AsyncExitStack() as stack:

        def reserve_port():
            """Bound and not listening, so that no other program gets it during a restart."""
            holder = stack.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            return holder.getsockname()[1]

        postgres = stack.enter_context(Postgres(_DISK_MB, folder / "postgres.log", reserve_port()))
        redis = stack.enter_context(Redis(reserve_port()))
        http = await stack.enter_async_context(httpx.AsyncClient(timeout=10, trust_env=False))
        cluster, database, commands = Cluster(postgres, redis, http), postgres.new_database(), {}
        for number in range(replicas):
            replica = Replica(f"replica{number}", folder, http, reserve_port)
            replica.front = await stack.enter_async_context(Proxy(replica.http_port))
            replica.back = await stack.enter_async_context(Proxy(postgres.port))
            db = database.replace(f":{postgres.port}/", f":{replica.back.port}/")
            peer = f"127.0.0.1:{reserve_port()}"
            commands[replica] = "serve", "--fabric", fabric_file, "--db", db, "--peer", peer
            cluster.replicas.append(replica)
        for number in range(gateways):
            gateway = Gateway(f"gateway{number}", folder, http, reserve_port)
            commands[gateway] = "gateway", "--server", ",".join(r.url for r in cluster.replicas)
            cluster.gateways.append(gateway)
        supervisors = (
            node.supervise([*interlock, *command, "--redis", redis.url], journal)
            for node, command in commands.items()
        )
        async with running(*supervisors):
            yield cluster
