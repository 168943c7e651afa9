"""Several real servers on one real Postgres."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import grpc
import psycopg
import pytest

from interlock import Client, JobRequest
from interlock_agent.identity import load_identity
from interlock_proto.internal.peer_pb2 import SupersedeRequest
from interlock_proto.internal.peer_pb2_grpc import PeerServiceStub
from interlock_proto.v1 import admission_pb2 as admission
from interlock_proto.v1.admission_pb2_grpc import AdmissionServiceStub
from interlock_server.authority import REPLICA_NAME, Authority
from support.fabrics import racks
from support.postgres import Postgres, free_port
from support.server import ADMIN_TOKEN, eventually, leads
from support.streams import Stream

BEARER = [("authorization", f"Bearer {ADMIN_TOKEN}")]


def members(server):
    cluster = server.http.get("/v1/cluster").json()
    return [(one["kind"], one["agents"]) for one in cluster.get("members", ())]


def test_a_standby_takes_any_request(serve, new_server, db, connect):
    leader = serve(auth=True)
    standby = new_server(db, auth=True).start()
    assert (leads(leader), leads(standby)) == (True, False)

    created = standby.post("job", 8)
    assert (created.status_code, created.headers["location"]) == (201, "/v1/jobs/job")
    assert leader.job("job") == standby.job("job")
    for method, path, token, body in (
        ("GET", "/v1/jobs?limit=0", ADMIN_TOKEN, None),
        ("GET", "/v1/links/a1%3An0-leaf-a", ADMIN_TOKEN, None),
        ("GET", "/v1/fabric", ADMIN_TOKEN, None),
        ("GET", "/v1/jobs/%00%ff", ADMIN_TOKEN, None),
        ("POST", "/v1/jobs", ADMIN_TOKEN, b"{"),
        ("POST", "/v1/jobs", ADMIN_TOKEN, b" " * 5 * 2**20),
        ("POST", "/v1/jobs", "wrong", b"{}"),
        ("DELETE", "/v1/reservations/none", ADMIN_TOKEN, None),
    ):
        here, there = (
            s.client(token).request(method, path, content=body) for s in (leader, standby)
        )
        assert (here.status_code, here.content) == (there.status_code, there.content), path
    large = json.dumps(racks(2, 2, 2)) + " " * 6 * 2**20
    assert standby.http.put("/v1/fabric", content=large).json()["hosts"] == 6

    with standby.http.stream("GET", "/v1/events/stream?job=later") as stream:
        leader.submit("later", 8)
        assert "job.admitted" in next(line for line in stream.iter_lines() if line[:5] == "data:")

    stub = AdmissionServiceStub(connect(standby.grpc))
    request = admission.SubmitJobRequest(job={"id": "rpc", "tenant": "a", "gpus": 8})
    assert stub.SubmitJob(request, metadata=BEARER).created
    watch = stub.WatchJob(admission.WatchJobRequest(id="rpc"), metadata=BEARER, timeout=60)
    assert next(watch).job.state == "admitted"
    leader.release("rpc")
    assert [one.job.state for one in watch][-1] == "released"
    with pytest.raises(grpc.RpcError) as refusal:
        stub.SubmitJob(request)
    assert refusal.value.code() is grpc.StatusCode.UNAUTHENTICATED
    assert ("interlock-code", "unauthenticated") in refusal.value.trailing_metadata()

    agent = Stream(connect(standby.grpc), "a1", BEARER)
    agent.desired()
    agent.report(full=True, nics=[{"nic": "n0", "link_layer": "Ethernet"}])
    eventually(lambda: leader.http.get("/v1/hosts/a1/agent").json()["nics"][0]["link_layer"])
    assert members(standby) == [("leader", 0), ("standby", 1)]


def test_a_standby_replaces_a_dead_leader_and_its_agents_stay(serve, new_server, db, connect):
    leader = serve()
    standby = new_server(db).start()
    agent = Stream(connect(standby.grpc), "a1")
    assert agent.desired().version.epoch == 1
    leader.http.put("/v1/fabric", json=racks(2, 3)).raise_for_status()
    before = leader.submit("before", 8, hosts=["b3"])
    leader.stop()
    with Client([leader.url, standby.url], retry_s=60) as client:
        assert client.submit(JobRequest(id="after", tenant="a", gpus=8, hosts=["a1"])).hosts
        assert client.job("before").hosts == before["hosts"]
    assert agent.desired(lambda state: state.jobs).version.epoch == 2
    assert not leads(leader.start())
    assert leader.job("after")["state"] == "admitted"


def test_a_leader_frozen_in_a_commit_is_replaced_and_thaws_as_a_standby(serve, new_server, db):
    old = serve(racks(1))
    new = new_server(db, racks(1)).start()
    with ThreadPoolExecutor() as pool, psycopg.connect(db) as blocker:
        blocker.execute("LOCK TABLE jobs")
        stale = pool.submit(old.post, "stale", 8)
        waiting = "SELECT 1 FROM pg_locks WHERE relation = 'jobs'::regclass AND NOT granted"
        eventually(lambda: blocker.execute(waiting).fetchone())
        old.freeze()
        blocker.rollback()
        read = pool.submit(new.http.get, "/v1/tenants/a")
        eventually(lambda: leads(new))
        assert read.result().status_code in (200, 503)
        assert new.submit("fresh", 8)["state"] == "admitted"
        first_read = pool.submit(old.http.get, "/v1/jobs/fresh")
        time.sleep(0.2)
        old.process.send_signal(signal.SIGCONT)
        assert stale.result().status_code == 503
        assert first_read.result().status_code != 404, "it answered from what it knew before"
    eventually(lambda: members(old) == [("leader", 0), ("standby", 0)])
    assert [job["id"] for job in old.http.get("/v1/jobs").json()["items"]] == ["fresh"]


def test_a_handover_and_a_shutdown_fail_no_client(serve, new_server, db, cli):
    first = serve(racks(2), "--lease", "20")
    assert "no standby" in cli("cluster", "handover", "--server", first.url, status=1).stderr
    second = new_server(db, racks(2), "--lease", "20").start()
    eventually(lambda: len(members(first)) == 2)
    numbers, done = count(), []

    def submit_until_done():
        with Client(f"{first.url}, {second.url}") as client:
            while not done:
                client.submit(JobRequest(id=f"j{next(numbers)}", tenant="a", gpus=8))

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(submit_until_done) for _ in range(3)]
        try:
            shown = cli("cluster", "handover", "--server", second.url, "--json").stdout
            assert (json.loads(shown)["epoch"], leads(second)) == (2, True)
            assert first.http.post("/v1/cluster/handover", json={"epoch": 1}).status_code == 202
            eventually(lambda: len(members(first)) == 2)
            assert second.stop(signal.SIGTERM) == 0
            eventually(lambda: leads(first), 15)  # which is less than the lease
        finally:
            done.append(True)
    assert [client.result() for client in clients] == [None] * 3
    with Client(first.url) as client:
        assert len(list(client.jobs())) == next(numbers)
        assert client.cluster().epoch == 3


@pytest.mark.usefixtures("postgres")
def test_without_the_database_any_replica_reads_and_none_decides(new_server):
    with Postgres() as own:
        db = own.new_database()
        leader, standby = new_server(db).start(), new_server(db).start()
        leader.tenant("a")
        job = standby.submit("before", 8)
        own.crash()
        time.sleep(3)  # the lease runs out
        for server in (leader, standby):
            refused = server.post("during", 8)
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
            assert server.job("before") == job
            assert server.http.get("/readyz").status_code == 503
            assert server.http.post("/v1/cluster/handover", json={"epoch": 1}).status_code == 503
        own.start()
        eventually(lambda: standby.http.get("/readyz").is_success)
        assert standby.submit("during", 8)["hosts"] != job["hosts"]


def test_what_a_standby_is_started_with_counts_once(serve, new_server, db):
    leader = serve(auth=True)
    own_token = {"INTERLOCK_ADMIN_TOKEN": "the-standbys-own-token"}
    standby = new_server(db, racks(3, 3), auth=True, env=own_token).start()
    admin = leader.client("the-standbys-own-token")
    assert admin.get("/v1/fabric").json() == racks(3, 3)
    admin.put("/v1/fabric", json=racks(4, 4)).raise_for_status()
    kept = admin.post("/v1/tokens", json={"role": "admin"}).json()["token"]
    admin.delete("/v1/tokens/first-admin").raise_for_status()
    leader.stop(signal.SIGTERM)
    eventually(lambda: leads(standby))
    assert standby.client(kept).get("/v1/fabric").json() == racks(4, 4)
    assert standby.client("the-standbys-own-token").get("/v1/fabric").status_code == 401


def test_a_standby_leaves_a_later_releases_schema_alone(new_server, db):
    leader, standby = new_server(db).start(), new_server(db).start()
    with psycopg.connect(db, autocommit=True) as connection:
        connection.execute("UPDATE interlock_version SET version_num = '9999'")
        leader.stop(signal.SIGTERM)
        assert standby.process.wait(60) == 1
        assert connection.execute("SELECT epoch FROM leader").fetchone() == (1,)
    assert "9999, is from a later release" in standby.log()


def test_only_a_replica_with_the_same_rules_may_speak_to_another(new_server, db, cli, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    leader = new_server(db, None, "--peer", address).start()
    guarded = new_server(db, auth=True)
    guarded.launch()
    assert guarded.process.wait(60) == 1
    assert "--no-auth must be given to every replica or to none" in guarded.log()

    cli("enrol", "a1", "--state-dir", tmp_path, "--server", leader.url)
    own = load_identity(tmp_path, "a1")
    options = [("grpc.enable_http_proxy", 0), ("grpc.ssl_target_name_override", REPLICA_NAME)]
    same_rules = [("interlock-no-auth", "True")]
    with psycopg.connect(db) as connection:
        (pem,) = connection.execute("SELECT pem FROM authority").fetchone()
    replicas_root, *replicas_pair = Authority(pem).for_replica()
    for pair in ((own.key, own.certificate), ()):
        tls = grpc.ssl_channel_credentials(replicas_root, *pair)
        with (
            grpc.secure_channel(address, tls, options) as channel,
            pytest.raises(grpc.RpcError) as refusal,
        ):
            PeerServiceStub(channel).Supersede(SupersedeRequest(epoch=9), metadata=same_rules)
        assert refusal.value.code().name == "UNAVAILABLE"
    tls = grpc.ssl_channel_credentials(replicas_root, *replicas_pair)
    with grpc.secure_channel(address, tls, options) as channel:
        PeerServiceStub(channel).Supersede(SupersedeRequest(epoch=1), metadata=same_rules)
    assert leads(leader)
