"""Emulators in processes of their own, which a benchmark can question as they run."""

import asyncio
import logging
import math
import multiprocessing
import os
import threading
import time
from collections import Counter

import uvloop

from interlock_emulator.fleet import Emulator, Part, quieten_collector
from interlock_emulator.workload import Mode

WATCHED_NIC = "mlx5_0"


class Parts:
    """Any thread may ask. Times are `time.monotonic`, which all processes share."""

    def __init__(self, count, log_file, hosts, phases, dialler):
        """Each waits for `connect`."""
        context = multiprocessing.get_context("spawn")
        self._lock, self._pipes, self.processes = threading.Lock(), [], []
        for number in range(1, count + 1):
            ours, theirs = context.Pipe()
            arguments = theirs, log_file, Part(number, count), hosts, phases, dialler
            self.processes.append(context.Process(target=_run, args=arguments, daemon=True))
            self.processes[-1].start()
            self._pipes.append(ours)
            theirs.close()
        for pipe in self._pipes:
            pipe.recv()

    def ask(self, question, *arguments):
        """Each part's answer, from the method of `_Remote` that has this name."""
        with self._lock:
            for pipe in self._pipes:
                pipe.send((question, arguments))
            return [pipe.recv() for pipe in self._pipes]

    def count(self, question):
        return sum(self.ask(question), Counter())

    def stop(self):
        for process in self.processes:
            process.kill()
            process.join()


class _Remote:
    def __init__(self, dialler, hosts, phases, part):
        self._emulator = Emulator(dialler, hosts, phases, self._on_limits, part)
        self._ceilings, self._cut_at, self._moved_at = {}, {}, 0
        self._running = None

    def connect(self):
        async def run():
            async with self._emulator:
                await self._emulator.all_connected()
                quieten_collector()
                await self._emulator.run_on()

        self._running = asyncio.create_task(run())

    def addresses(self):
        if self._running.done():
            self._running.result()
        return Counter(self._emulator.connected.values())

    def epochs(self):
        return Counter(orders.desired.version.epoch for orders in self._orders())

    def totals(self):
        totals = Counter()
        for orders in self._orders():
            ceilings = (setting.limit.ceiling_gbps for setting in orders.desired.settings)
            totals["pushes"] += orders.pushes
            totals["limited"] += any(
                gbps and gbps < max(orders.desired.nics.values()) for gbps in ceilings
            )
        return totals + Counter(losses=self._emulator.streams_lost)

    def set_link(self, host, gbps):
        """Returns when it did."""
        if host not in self._emulator.hosts:
            return 0
        self._emulator.set_link(host, WATCHED_NIC, gbps)
        return time.monotonic()

    def watch(self, jobs, hosts):
        """The jobs never pause, so that only a fault moves their ceilings."""
        self._ceilings = dict.fromkeys(self._emulator.hosts.keys() & hosts, math.inf)
        for job in jobs:
            self._emulator.workload.force(job, Mode.BUSY)

    def forget_cuts(self):
        """Returns when a watched ceiling last moved."""
        self._cut_at.clear()
        return self._moved_at

    def cuts(self):
        """When each watched host first had its ceiling lowered."""
        return self._cut_at

    def _orders(self):
        return (self._emulator.hosts[host].agent.orders for host in self._emulator.connected)

    def _on_limits(self, host, nic, limits):
        if nic == WATCHED_NIC and host in self._ceilings:
            self._moved_at = time.monotonic()
            ceiling = (limits and limits[0].ceiling_gbps) or math.inf
            if ceiling < self._ceilings[host]:
                self._cut_at.setdefault(host, self._moved_at)
            self._ceilings[host] = ceiling


def _run(pipe, log_file, part, hosts, phases, dialler):
    logging.basicConfig(filename=log_file, format="%(asctime)s %(message)s")
    logging.getLogger("interlock").setLevel(logging.INFO)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    logging.getLogger("interlock.agent").setLevel(logging.ERROR)

    async def serve():
        remote, asked = _Remote(dialler, hosts, phases, part), asyncio.Event()
        asyncio.get_running_loop().add_reader(pipe.fileno(), asked.set)
        pipe.send("ready")
        while await asked.wait():
            asked.clear()
            if pipe.poll():
                question, arguments = pipe.recv()
                pipe.send(getattr(remote, question)(*arguments))

    uvloop.run(serve())
