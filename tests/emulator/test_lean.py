"""The lean client against gRPC's own server."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from agent.rig import Authority

from interlock_agent.errors import CannotRun
from interlock_emulator import lean
from interlock_emulator.lean import LeanDialler
from interlock_proto.v1 import agent_pb2 as wire

REFUSAL = "no host 'gpü01' at 100%; " * 20


def echo(requests, context):
    """Answers with the caller's proof, and then with the host in each registration."""
    [proof] = context.peer_identities() or [dict(context.invocation_metadata())["authorization"]]
    yield wire.ConnectResponse(desired={"certificate": proof}).SerializeToString()
    for request in requests:
        host = wire.ConnectRequest.FromString(request).register.host
        if host == "end":
            return
        if host == "refuse":
            context.abort(grpc.StatusCode.NOT_FOUND, REFUSAL)
        yield wire.ConnectResponse(desired={"certificate": host}).SerializeToString()


class Site:
    def __init__(self, state_dir, tls):
        methods = {"Connect": grpc.stream_stream_rpc_method_handler(echo)}
        handler = grpc.method_handlers_generic_handler("interlock.v1.AgentService", methods)
        pings = ("grpc.keepalive_time_ms", 100), ("grpc.http2.max_pings_without_data", 0)
        self.server = grpc.server(ThreadPoolExecutor(2), [handler], options=pings)
        authority, token = Authority(), "t" * 300
        if tls:
            port = self.server.add_secure_port("127.0.0.1:0", authority.credentials())
        else:
            port = self.server.add_insecure_port("127.0.0.1:0")
        self.identity = authority.identity() if tls else None
        self.proof = "gpu01" if tls else f"Bearer {token}"
        self.dialler = LeanDialler(f"127.0.0.1:{port}", state_dir, token=token)
        self.server.start()

    def say(self, *hosts, on_answer=lambda: None):
        async def converse():
            async with self.dialler.call(*self.dialler.addresses, self.identity) as call:
                writer = asyncio.create_task(write(call))
                try:
                    return [on_answer() or answer.desired.certificate async for answer in call]
                finally:
                    writer.cancel()

        async def write(call):
            for host in hosts:
                await call.write(wire.ConnectRequest(register={"host": host}))

        return asyncio.run(converse())


@pytest.fixture(params=[False, True], ids=["plain", "tls"])
def site(request, tmp_path):
    site = Site(tmp_path, request.param)
    yield site
    site.server.stop(0).wait()


def test_more_than_any_window_passes_each_way(site):
    texts = ["", "small", *(str(number) * 3_500_000 for number in range(6))]
    assert site.say(*texts, "end") == [site.proof, *texts]


def test_a_refusal_keeps_its_code_and_its_words(site):
    with pytest.raises(grpc.aio.AioRpcError) as error:
        site.say("refuse")
    assert (error.value.code(), error.value.details()) == (grpc.StatusCode.NOT_FOUND, REFUSAL)


def test_a_server_that_stops_or_is_not_there_is_unavailable(site):
    for _ in range(2):
        with pytest.raises(grpc.aio.AioRpcError) as error:
            site.say(on_answer=lambda: site.server.stop(0).wait())
        assert error.value.code() is grpc.StatusCode.UNAVAILABLE
    assert "refused" in error.value.details()


def test_calls_that_are_open_or_have_failed_keep_no_other_from_its_turn(site, monkeypatch):
    async def open_several():
        async with contextlib.AsyncExitStack() as stack:
            for _ in range(2):
                opening = site.dialler.call(*site.dialler.addresses, site.identity)
                assert await anext(await stack.enter_async_context(opening))

    monkeypatch.setattr(lean, "_HANDSHAKES_AT_ONCE", 1)
    asyncio.run(open_several())
    site.server.stop(0).wait()
    for _ in range(2):
        with pytest.raises(grpc.aio.AioRpcError):
            site.say()


def test_a_server_of_another_authority_is_not_believed(tmp_path):
    site = Site(tmp_path, tls=True)
    site.identity = Authority().identity()
    with pytest.raises(grpc.aio.AioRpcError, match="CERTIFICATE_VERIFY_FAILED"):
        site.say("end")
    site.server.stop(0).wait()


def test_it_is_for_loopback_only(tmp_path):
    """A dialler opens nothing until it is asked to."""
    with pytest.raises(CannotRun, match="--lean is for loopback"):
        LeanDialler("192.0.2.1:7401", tmp_path).identity("h")
