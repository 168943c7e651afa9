"""The gateway alone, with its deadlines shortened and the test as its leader."""

import asyncio
from contextlib import asynccontextmanager

import grpc
import pytest

from interlock_gateway.channels import Directives, Ended, Fact, Facts
from interlock_gateway.checks import Inbox
from interlock_gateway.gateway import Gateway
from interlock_proto import terms
from interlock_proto.v1 import agent_pb2 as wire
from interlock_proto.v1.agent_pb2_grpc import AgentServiceStub


@asynccontextmanager
async def gateway():
    facts, directives = Facts(), Directives()
    own = Gateway(facts, directives, lambda context: None)
    server = grpc.aio.server(handlers=[own.handler()])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    running = asyncio.create_task(own.run())
    options = [("grpc.enable_http_proxy", 0), ("grpc.http2.bdp_probe", 0)]
    async with grpc.aio.insecure_channel(address, options) as channel, asyncio.timeout(60):
        yield AgentServiceStub(channel), facts, directives
    running.cancel()
    await server.stop(None)


async def registered(stub, facts, host):
    call = stub.Connect()
    await call.write(wire.ConnectRequest(sequence=1, register={"host": host}))
    return call, (await facts.get()).stream


def test_a_stream_that_says_nothing_is_ended(monkeypatch):
    async def scenario():
        async with gateway() as (stub, facts, _):
            monkeypatch.setattr(terms, "SILENCE_S", 0.2)
            call, number = await registered(stub, facts, "quiet")
            assert await facts.get() == Fact("quiet", number, None)
            monkeypatch.setattr(terms, "REGISTER_WITHIN_S", 0.2)
            return await call.code(), await stub.Connect().code()

    assert asyncio.run(scenario()) == (grpc.StatusCode.DEADLINE_EXCEEDED,) * 2


def test_a_stream_that_reads_nothing_holds_no_other_up_and_is_ended(monkeypatch):
    large = wire.DesiredState(jobs=[{"id": "x" * 1_000_000}])

    async def scenario():
        async with gateway() as (stub, facts, directives):
            (_deaf, deaf), (call, healthy) = [await registered(stub, facts, host) for host in "ab"]
            await asyncio.sleep(0.1)
            monkeypatch.setattr(terms, "SILENCE_S", 2)  # for writes; the reads have begun
            ended = asyncio.create_task(facts.get())
            pushes = 0
            while not ended.done():
                pushes += 1
                directives.put(deaf, large)
                directives.put(healthy, wire.DesiredState(version={"sequence": pushes}))
                assert (await call.read()).desired.version.sequence == pushes
            assert ended.result() == Fact("a", deaf, None)
            assert pushes > 3

    asyncio.run(scenario())


def test_both_channels_are_bounded():
    async def scenario():
        facts, directives = Facts(size=1), Directives()
        await facts.put(Fact("a", 1, wire.Report()))
        blocked = asyncio.create_task(facts.put(Fact("b", 2, wire.Report())))
        await asyncio.sleep(0)
        facts.put_end("a", 1)
        assert not blocked.done()
        assert [(await facts.get()).host for _ in range(3)] == ["a", "a", "b"]

        refusal, latest = Ended(grpc.StatusCode.ABORTED, ""), wire.DesiredState(lossless=True)
        for stream, directive in ((2, wire.DesiredState()), (1, refusal), (1, latest), (2, latest)):
            directives.put(stream, directive)
        assert list((await directives.take()).items()) == [(2, latest), (1, refusal)]

    asyncio.run(scenario())


def test_a_drifting_clock_is_not_stale_but_a_late_message_is():
    inbox = Inbox(0)
    inbox.read(wire.ConnectRequest(sequence=1, register={}).SerializeToString(), 0)

    def report(sequence, clock_s):
        return wire.ConnectRequest(
            sequence=sequence, clock_s=clock_s, report={}
        ).SerializeToString()

    for hour in range(1, 1000):
        assert inbox.read(report(hour + 1, hour * 3600 * 0.9999), hour * 3600) == wire.Report()
    with pytest.raises(Ended, match="stale"):
        inbox.read(report(1001, 999 * 3600 * 0.9999), 999 * 3600 + 31)
