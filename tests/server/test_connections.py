"""The HTTP port's limits, on a small application and with short deadlines."""

import asyncio
import socket
import ssl
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import pytest
import trustme
from starlette.requests import Request
from starlette.responses import Response

from interlock_gateway.listening import Address
from interlock_server.connections import Deadlines, Pool
from interlock_server.leader import Unavailable
from interlock_server.limits import Limiter, Limits
from interlock_server.rest.gate import read_body
from interlock_server.rest.porch import Porch
from interlock_server.rest.problems import Problem
from interlock_server.settings import Settings
from interlock_server.web import WebServer

GET = b"GET / HTTP/1.1\r\n"
FOREVER = Deadlines(3600, 3600, 3600)


async def application(scope, receive, send):
    request = Request(scope, receive)
    response = Response("ok")
    if scope["path"] == "/held":
        await response(scope, receive, lambda message: send(message | {"more_body": True}))
        while (await receive())["type"] != "http.disconnect":
            pass
        return
    if scope["path"] == "/large":
        response = Response(bytes(32 * 2**20))
    if scope["path"] == "/body":
        visit = Limiter(Limits(), float).admit(None, None, None)
        request.state.caller = SimpleNamespace(visit=visit)
        try:
            await read_body(request, 2**20, within_s=0.05)
        except Problem as problem:
            response = problem.response()
    await response(scope, receive, send)


@asynccontextmanager
async def port(most=100, deadlines=FOREVER, site=None, app=application):
    """Gives a function that connects and sends, and the limits that have been met."""
    met, writers = [], []
    server = WebServer(app, site, Pool(most, met.append, deadlines))

    async def connect(data, **options):
        reader, writer = await asyncio.open_connection(*listener.getsockname(), **options)
        writers.append(writer)
        writer.write(data)
        return reader, writer

    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            async with asyncio.timeout(60):
                yield connect, met
        finally:
            for writer in writers:
                writer.transport.abort()
            server.should_exit = True
            await serving


async def status(reader):
    """None if the connection is closed instead."""
    with suppress(ConnectionError, asyncio.IncompleteReadError):
        return int((await reader.readuntil(b"\r\n\r\n")).partition(b"HTTP/1.1 ")[2][:3])
    return None


HEADS = {
    "a long URL": (b"GET /" + b"x" * 16_000 + b" HTTP/1.1\r\n\r\n", 200),
    "too long a URL": (b"GET /" + b"x" * 17_000, 414),
    "a long header": (GET + b"a: " + b"x" * 65_000 + b"\r\n\r\n", 200),
    "too long a header": (GET + b"a: " + b"x" * 66_000 + b"\r\n\r\n", 431),
    "a header without end": (GET + b"a: " + b"x" * 2**20, 431),
    "many headers": (GET + b"a: b\r\n" * 128 + b"\r\n", 200),
    "too many headers": (GET + b"a: b\r\n" * 129 + b"\r\n", 431),
    "not HTTP": (b"\x16\x03\x01", 400),
    "too many at once": ((GET + b"\r\n") * 200, None),
    "a body that stops": (b"PUT /body HTTP/1.1\r\ncontent-length: 9\r\n\r\n{", 408),
}


@pytest.mark.parametrize("name", HEADS)
def test_what_a_connection_may_send(name, caplog):
    async def main():
        async with port() as (connect, _):
            reader, _ = await connect(HEADS[name][0])
            return await status(reader)

    assert asyncio.run(main()) == HEADS[name][1]
    assert not caplog.records, "a stranger must not be able to fill the log"


@pytest.mark.parametrize(
    "start",
    [
        GET + b"a: ",
        GET + b"\r\n" + GET + b"a: ",
        b"PUT / HTTP/1.1\r\ncontent-length: 999999\r\n\r\n",
    ],
    ids=["a head", "a second head", "a body that nobody wants"],
)
def test_trickling_earns_no_time(start):
    async def main():
        async with port(deadlines=Deadlines(0.2, 3600, 3600)) as (connect, met):
            _, writer = await connect(start)
            while not met:
                writer.write(b"x")
                await asyncio.sleep(0.01)
            return met

    assert asyncio.run(main()) == ["deadline"]


def test_an_answer_has_no_deadline_unless_it_is_left_unread():
    async def main():
        async with port(deadlines=Deadlines(1, 1, 1.5)) as (connect, met):
            held, _ = await connect(b"GET /held HTTP/1.1\r\n\r\n")
            assert await status(held) == 200
            await connect(b"GET /large HTTP/1.1\r\n\r\n")
            while not met:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            assert await held.read(2) == b"ok"
            assert (met, held.at_eof()) == (["deadline"], False)

    asyncio.run(main())


@pytest.mark.parametrize("with_tls", [False, True])
def test_silent_connections_give_way_and_busy_ones_do_not(with_tls):
    site, options = None, {}
    if with_tls:
        authority, site = (
            trustme.CA(),
            SimpleNamespace(for_web=ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)),
        )
        authority.issue_cert("127.0.0.1").configure_cert(site.for_web)
        authority.configure_trust(options.setdefault("ssl", ssl.create_default_context()))

    async def main():
        async with port(most=3, site=site) as (connect, met):
            silent = [(await connect(b""))[0] for _ in range(10)]
            for _ in range(3):
                held, _ = await connect(b"GET /held HTTP/1.1\r\n\r\n", **options)
                assert await status(held) == 200
            assert [await status(reader) for reader in silent] == [None] * 10
            assert await status((await connect(GET + b"\r\n"))[0]) is None
            assert met == ["connections"] * 11

    asyncio.run(main())


def test_only_so_many_wait_for_a_leader():
    async def main():
        elected = asyncio.Event()

        async def ask_leader(here, there, patient):
            if not patient:
                raise Unavailable("no leader can be reached")
            await elected.wait()

        settings = Settings("", Address("127.0.0.1", 0), max_connections=4)
        replica = SimpleNamespace(settings=settings, is_ready=elected.is_set, ask_leader=ask_leader)
        async with port(app=Porch(application, replica, print)) as (connect, _):
            readers = [(await connect(b"GET /v1/jobs HTTP/1.1\r\n\r\n"))[0] for _ in range(3)]
            answers = asyncio.as_completed([status(reader) for reader in readers])
            assert await next(answers) == 503
            elected.set()
            assert [await answer for answer in answers] == [200, 200]

    asyncio.run(main())
