"""From a link's failure to the ceilings of 256 agents, while 2,048 have live streams.

The server is a real process, and the agents are the emulator's, in this one. The baseline is a bare
gRPC server that writes one message to 256 of 2,048 bare streams.
"""

import asyncio
import multiprocessing
import random
import re
import tempfile
import time
from pathlib import Path

import click
import grpc
import httpx
import numpy as np

from interlock_agent.dialling import Dialler
from interlock_emulator.fleet import Emulator, gpu_hosts, quieten_collector
from interlock_topology.formats import native
from interlock_topology.generate import Clos, generate
from support.postgres import free_port
from support.server import Server
from support.usage import cpu_s

STREAMS, AFFECTED = 2048, 256
FABRIC = Clos(shape=(32, 16, 4), oversubscription=(1, 32))
QUIET_S = 0.5  # after a repair's last step


class Arrivals:
    """When each host first hears, after `begin`."""

    def __init__(self):
        self.times, self.complete = {}, asyncio.Event()
        self.began = self.last_at = 0

    def begin(self):
        self.times.clear()
        self.complete.clear()
        self.began = time.perf_counter()

    def note(self, host, *_):
        self.last_at = time.perf_counter()
        self.times.setdefault(host, (self.last_at - self.began) * 1000)
        if len(self.times) == AFFECTED:
            self.complete.set()

    async def quiet(self):
        heard_at = None
        while heard_at != self.last_at:
            heard_at = self.last_at
            await asyncio.sleep(QUIET_S)

    async def result(self):
        await asyncio.wait_for(self.complete.wait(), 30)
        assert len(self.times) == AFFECTED
        return list(self.times.values())


def show(name, trials):
    each, last = np.percentile(trials, [50, 99]), np.percentile(np.max(trials, axis=1), [50, 99])
    print(
        f"{name}: the last agent at {last[0]:.0f} ms p50 and {last[1]:.0f} ms p99; "
        f"each agent at {each[0]:.0f} and {each[1]:.0f} ms"
    )


def resident_mb(pid):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


async def with_interlock(server, fabric, trials):
    hosts, arrivals = gpu_hosts(fabric), Arrivals()
    names, zone = list(hosts), 512
    dialler = Dialler(server.grpc, no_auth=True, state_dir=Path("unused"))
    http = httpx.AsyncClient(base_url=server.url)
    async with http, Emulator(dialler, hosts, on_limits=arrivals.note) as emulator:
        began = time.perf_counter()
        await emulator.all_connected()
        print(f"{len(hosts):,} agents connected in {time.perf_counter() - began:.1f} s")
        for job, first in enumerate((0, 64)):
            both_zones = names[first : first + 64] + names[zone + first : zone + first + 64]
            server.submit(f"job{job}", 1024, hosts=both_zones, profile="all_to_all", gbps=90)
        quieten_collector()

        await asyncio.sleep(15)
        used = cpu_s(server.process.pid)
        await asyncio.sleep(20)
        share = (cpu_s(server.process.pid) - used) / 20
        megabytes = resident_mb(server.process.pid)
        print(f"At rest the server uses {share:.1%} of a core and {megabytes:.0f} MB")

        async def by_agent(number, gbps):
            emulator.set_link(names[number % 64], "mlx5_0", gbps or 40)

        uplinks = [link for link in fabric.links.ids if re.match(r"spine1-r\d.*--core", link)]

        async def by_operator(number, gbps):
            answer = await http.patch(
                f"/v1/links/{uplinks[number % len(uplinks)]}", json={"gbps": gbps}
            )
            answer.raise_for_status()

        for name, set_link in (("A NIC slows", by_agent), ("An uplink is set down", by_operator)):
            results = []
            for number in range(trials):
                await asyncio.sleep(random.uniform(0, 0.1))
                arrivals.begin()
                await set_link(number, 0)
                results.append(await arrivals.result())
                arrivals.begin()
                await set_link(number, 400)
                await arrivals.result()
                await arrivals.quiet()
            show(name, results)


def bare_server(address):
    streams = []

    async def hold(_, context):
        streams.append(context)
        await context.write(b"hello")
        while await context.read() is not grpc.aio.EOF:
            await asyncio.gather(*(one.write(bytes(400)) for one in streams[:AFFECTED]))

    async def serve():
        handlers = {"Hold": grpc.stream_stream_rpc_method_handler(hold)}
        server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Bare", handlers)])
        server.add_insecure_port(address)
        await server.start()
        await server.wait_for_termination()

    asyncio.run(serve())


async def bare(trials):
    address, arrivals = f"127.0.0.1:{free_port()}", Arrivals()
    process = multiprocessing.get_context("spawn").Process(target=bare_server, args=(address,))
    process.start()
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]

    async def listen(number, call):
        while await call.read():
            arrivals.note(number)

    try:
        channels, calls, results = [], [], []
        for _ in range(STREAMS):
            channels.append(grpc.aio.insecure_channel(address, options))
            calls.append(channels[-1].stream_stream("/Bare/Hold")(wait_for_ready=True))
            await calls[-1].read()
        listeners = [asyncio.create_task(listen(*pair)) for pair in enumerate(calls)]
        for _ in range(trials):
            await asyncio.sleep(0.1)
            arrivals.begin()
            await calls[-1].write(b"fault")
            results.append(await arrivals.result())
        show("Baseline", results)
        for listener in listeners:
            listener.cancel()
        await asyncio.gather(*(channel.close() for channel in channels))
    finally:
        process.kill()


async def measure(trials):
    fabric = generate(FABRIC)
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder), f"sqlite:///{folder}/db", native.write_json(fabric))
        try:
            server.start().tenant("a")
            await with_interlock(server, fabric, trials)
        finally:
            server.stop()
    await bare(trials)


@click.command(help=__doc__)
@click.option("--trials", default=100, show_default=True)
def main(trials):
    asyncio.run(measure(trials))


if __name__ == "__main__":
    main()
