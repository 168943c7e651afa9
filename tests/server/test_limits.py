"""The limits on a caller: their arithmetic on a clock that the test moves, then on a server."""

import asyncio
import select
import socket
from types import SimpleNamespace

import grpc
import pytest

from interlock import JobRequest
from interlock_control.commands import Refusal, Submit
from interlock_control.records import Role
from interlock_proto.v1 import admission_pb2 as wire
from interlock_proto.v1.admission_pb2_grpc import AdmissionServiceStub
from interlock_server import limits, metering
from interlock_server.limits import Limiter, Limits, OverLimit
from interlock_server.metering import in_leader, metered, take_turn
from interlock_server.requests import from_wire
from support.cluster import Cluster
from support.fabrics import racks
from support.server import eventually

TENANT = Role.TENANT, "a", "token"

on_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def limiter(clock):
    return Limiter(Limits(rate=10, burst=100, in_flight=5), clock)


def let_in(limiter, *who):
    """How many requests get in, one after another at one moment."""
    for count in range(5000):
        try:
            limiter.admit(*who).end()
        except OverLimit:
            return count
    return "all"


def test_a_burst_and_then_the_rate(limiter, clock):
    assert let_in(limiter, *TENANT) == 100
    clock.now += 2
    assert let_in(limiter, *TENANT) == 20
    clock.now += 3600
    assert let_in(limiter, *TENANT) == 100


def test_who_shares_an_account_and_who_gets_more(limiter, clock):
    for who, count in (
        ((Role.TENANT, "a", "1"), 100),
        ((Role.TENANT, "a", "2"), 0),
        ((Role.SCHEDULER, "a", "3"), 0),
        ((Role.SCHEDULER, "b", "4"), 100),
        ((Role.VIEWER, None, "a"), 100),
        ((Role.VIEWER, None, "b"), 100),
        *(
            ((Role(role), None, role), 1000)
            for role in ["admin", "scheduler", "enroller", "gateway"]
        ),
        ((Role.ADMIN, None, None), "all"),
    ):
        assert let_in(limiter, *who) == count, who
    assert let_in(Limiter(Limits(rate=0, burst=1), clock), *TENANT) == "all"


def test_size_and_time_count_as_requests(limiter):
    visit = limiter.admit(*TENANT)
    visit.charge_bytes(10 * 64 * 1024 + 5)
    for _ in range(41):
        visit.charge_time(0.001)
    assert let_in(limiter, *TENANT) == int(100 - 10 - 20.5)


def test_a_debt_is_bounded_and_retry_after_covers_it(limiter, clock):
    visit = limiter.admit(*TENANT)
    visit.charge_time(3600)
    with pytest.raises(OverLimit) as refusal:
        limiter.admit(*TENANT)
    assert (refusal.value.retry_after_s, visit.pause_s()) == (11, 12.5)
    clock.now += 11
    assert let_in(limiter, *TENANT) == 10


def test_requests_in_flight(limiter):
    visits = [limiter.admit(*TENANT) for _ in range(5)]
    assert let_in(limiter, *TENANT) == 0
    visits[0].end()
    visits[0].end()
    limiter.admit(*TENANT)
    assert let_in(limiter, *TENANT) == 0


def test_memory_is_bounded_and_a_busy_account_is_kept(limiter, monkeypatch):
    monkeypatch.setattr(limits, "MOST_ACCOUNTS", 3)
    idle = Role.VIEWER, None, "idle"
    assert (let_in(limiter, *idle), let_in(limiter, *TENANT)) == (100, 100)
    for number in range(10):
        limiter.account(str(number))
        assert let_in(limiter, *TENANT) == 0
    assert let_in(limiter, *idle) == 100


def test_commands_that_got_in_together_stop_once_one_has_been_dear(limiter):
    cluster = Cluster(racks(2))
    first, second = (limiter.admit(*TENANT) for _ in range(2))

    def submit(job_id, visit):
        request = from_wire(JobRequest(id=job_id, tenant="a", gpus=8))
        return cluster.do(Submit(request, meter=lambda: in_leader(visit)))

    first.charge_time(0.56)
    assert submit("first", first).created, "its own debt does not stop it"
    with pytest.raises(OverLimit):
        submit("second", second)
    assert "second" not in cluster.state.records.jobs


def test_only_a_requests_own_steps_are_charged(clock, monkeypatch):
    monkeypatch.setattr(metering, "time", SimpleNamespace(monotonic=clock))
    charged = []

    async def work(*steps):
        for seconds in steps:
            clock.now += seconds
            await asyncio.sleep(0)
        return "done"

    async def main():
        another = asyncio.create_task(work(50, 50))
        assert await metered(work(1, 2), charged.append) == await another == "done"
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await metered(asyncio.Event().wait(), charged.append)

    asyncio.run(main())
    assert sum(charged) == 3


def test_a_tick_gets_in_between_dear_requests(clock):
    limiter, order = Limiter(Limits(), clock), []

    async def request():
        await take_turn(visit := limiter.admit(*TENANT))
        visit.charge_time(0.35)
        order.append("request")

    async def tick():
        order.append("tick")
        clock.now += 1

    async def main():
        await asyncio.gather(request(), request(), tick())

    asyncio.run(main())
    assert order == ["request", "tick", "request"]


def test_a_tenants_waiting_jobs():
    cluster = Cluster(racks(1))

    def submit(job_id, tenant="a", **fields):
        request = from_wire(JobRequest(id=job_id, tenant=tenant, gpus=8, **fields))
        return cluster.do(Submit(request, most_waiting=1)).job.state

    assert [submit("1"), submit("2"), submit("2"), submit("3", "b"), submit("4", queue=False)] == [
        *("admitted", "queued", "queued", "queued", "deferred")
    ]
    cluster.replace_fabric(racks(1))
    with pytest.raises(Refusal, match="only 1 job waiting"):
        submit("5")
    cluster.release("1")
    assert submit("5") == "queued"


def rpc_refusal(server, connect, client):
    stub = AdmissionServiceStub(connect(server.grpc))
    metadata = [("authorization", client.headers["authorization"])]
    try:
        stub.ListJobs(wire.ListJobsRequest(), metadata=metadata)
    except grpc.RpcError as error:
        return error.code().name, dict(error.trailing_metadata())["interlock-code"]
    return None


@on_sqlite
def test_rest_and_grpc_share_one_account(serve, connect):
    server = serve(None, "--rate-limit", "1", "--rate-burst", "30", auth=True)
    tenant, sibling, other = (server.as_role("tenant", name) for name in "aab")
    tenant.post("/v1/jobs", content=b" " * 4 * 2**20)  # it counts as 65
    refused = sibling.get("/v1/jobs")
    assert (refused.status_code, refused.json()["code"]) == (429, "rate_limited")
    assert int(refused.headers["retry-after"]) >= 1
    assert rpc_refusal(server, connect, tenant) == ("RESOURCE_EXHAUSTED", "rate_limited")
    assert other.get("/v1/jobs").status_code == 200
    metrics = server.http.get("/metrics").text
    assert 'interlock_limited_total{limit="rate"} 0.0' not in metrics
    assert 'interlock_limited_total{limit="in_flight"} 0.0' in metrics

    stranger = server.client("wrong")
    eventually(lambda: stranger.get("/v1/jobs").status_code == 429)
    assert other.get("/v1/jobs").status_code == 200
    for probe in ("/healthz", "/readyz", "/readyz", "/readyz"):
        assert stranger.get(probe).status_code == 200


def test_a_wait_or_stream_counts_until_its_client_goes(new_server, postgres, connect):
    db, flags = postgres.new_database(), ("--max-in-flight", "1", "--max-waiting-jobs", "1")
    leader, standby = (new_server(db, None, *flags, auth=True).start() for _ in range(2))
    leader.tenant("a", max_gpus=0)
    leader.submit("waiting", 8)
    assert standby.post("one-more", 8).json()["code"] == "queue_full"
    tenant = leader.as_role("tenant", "a")
    bearer = tenant.headers["authorization"]

    def is_full():
        return tenant.get("/v1/jobs").status_code == 429

    def fill_and_leave(server, path):
        """Two at once, so that the refusal of one shows that the other is in."""
        address = "127.0.0.1", server.port
        with socket.create_connection(address) as one, socket.create_connection(address) as two:
            for connection in (one, two):
                request = f"GET {path} HTTP/1.1\r\nAuthorization: {bearer}\r\n\r\n"
                connection.sendall(request.encode())
            answers = b""
            while b" 429 " not in answers:
                answers += select.select([one, two], [], [], 60)[0][0].recv(4096)
            assert is_full()

    for server in (leader, standby):
        for path in ("/v1/jobs/waiting?wait=300", "/v1/events/stream"):
            fill_and_leave(server, path)
            eventually(lambda: not is_full())
        stub = AdmissionServiceStub(connect(server.grpc))
        watch = stub.WatchEvents(wire.WatchEventsRequest(), metadata=[("authorization", bearer)])
        next(watch)
        assert is_full()
        assert rpc_refusal(server, connect, tenant) == ("RESOURCE_EXHAUSTED", "rate_limited")
        watch.cancel()
        eventually(lambda: not is_full())
