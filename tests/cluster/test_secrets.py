"""No secret reaches a log, at the most talkative level and while things go wrong."""

import re
import signal

import psycopg
import trustme

from interlock_gateway import keys
from interlock_server.authority import Authority
from support.gateway import Gateway
from support.server import ADMIN_TOKEN, eventually
from support.streams import Stream, as_host

DB_PASSWORD, REDIS_PASSWORD = "database-s3cret", "redis-s3cret"


def test_no_secret_is_logged(new_server, db, redis, tmp_path, monkeypatch, request):
    site, pem = trustme.CA(), tmp_path / "server.pem"
    issued = site.issue_cert("127.0.0.1")
    issued.private_key_and_cert_chain_pem.write_to_path(pem)
    site.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    redis.client.acl_setuser(
        "site", enabled=True, passwords=f"+{REDIS_PASSWORD}", commands=["+@all"], channels=["*"]
    )
    bus = redis.url.replace("//", f"//site:{REDIS_PASSWORD}@")
    flags = "--redis", bus, "--log-level", "debug", "--tls-cert", pem, "--tls-key", pem
    leader, standby = servers = [
        new_server(
            db.replace("@", f":{DB_PASSWORD}@"), None, *flags, *more, auth=True, scheme="https"
        ).start()
        for more in ((), ("--log-format", "json"))
    ]
    token = standby.http.post("/v1/tokens", json={"role": "gateway"}).json()
    gateway = Gateway(tmp_path, servers, bus, "--tls", "--log-level", "debug", token=token["token"])
    request.addfinalizer(gateway.stop)
    gateway.start()

    key = keys.new_key()
    body = {"signing_request": keys.signing_request(key)}
    host = standby.http.post("/v1/hosts/a1/certificate", json=body).json()
    pems = host["authority"].encode(), keys.key_pem(key), host["certificate"].encode()
    with as_host(gateway.grpc, *pems) as channel:
        assert Stream(channel, "a1").desired().nics
    for server in servers:  # secrets where they do not belong
        mistake = {"signing_request": keys.key_pem(key).decode()}
        assert server.http.post("/v1/hosts/a1/certificate", json=mistake).status_code == 422
        assert server.http.get(f"/v1/jobs?token={ADMIN_TOKEN}").status_code == 422
        assert server.client(f"{ADMIN_TOKEN}x").get("/v1/jobs").status_code == 401

    pem.write_bytes(issued.private_key_pem.bytes())
    redis.client.acl_deluser("site")
    with psycopg.connect(db) as connection:
        (authority,) = connection.execute("SELECT pem FROM authority").fetchone()
        connection.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
    for words in ("keeping the certificate", "invalid username-password", "terminating connection"):
        eventually(lambda words=words: words in leader.log() + standby.log())
    eventually(lambda: "invalid username-password" in gateway.log())
    for process in (gateway, standby, leader):
        process.stop(signal.SIGTERM)

    bus_key = Authority(authority).bus_key(token["id"])
    secrets = [ADMIN_TOKEN, token["token"][4:], DB_PASSWORD, REDIS_PASSWORD]
    secrets += [bus_key.hex(), repr(bus_key)[2:-1], "PRIVATE KEY"]
    for private in (authority, keys.key_pem(key).decode(), issued.private_key_pem.bytes().decode()):
        secrets.append(re.search(r"PRIVATE KEY-----\n(.*)", private)[1])
    for process in (gateway, standby, leader):
        assert [secret for secret in secrets if secret in process.log()] == []
