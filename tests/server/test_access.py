import re

import pytest
import sqlalchemy as sa
import trustme

from interlock import Client
from interlock_server.store import schema
from interlock_server.store.engine import create_engine
from support.fabrics import racks
from support.server import ADMIN_TOKEN


def test_a_tenant_sees_and_changes_only_its_own(serve):
    server = serve(auth=True)
    server.tenant("rival-corp")
    server.submit("rival-job", 16, tenant="rival-corp", hosts=["a1", "b1"], gbps=80)
    tenant = server.as_role("tenant", "a")
    body = {"id": "own", "tenant": "a", "gpus": 16, "gbps": 30}
    own = tenant.post("/v1/jobs", json=body)
    assert own.json()["reason"]["shortfall"]["others_gbps"] == 640
    assert "other tenants hold 640" in own.json()["reason"]["message"]
    assert "rival-job holds 640" in server.job("own")["reason"]["message"]

    reads = ["jobs", "jobs?tenant=rival-corp", "jobs/own", "events", "tenants", "hosts/a1"]
    for response in (own, tenant.get("/metrics"), *(tenant.get(f"/v1/{path}") for path in reads)):
        assert response.is_success
        assert "rival" not in response.text
    missing = tenant.get("/v1/jobs/rival-jo").text.replace("rival-jo", "rival-job")
    for method in ("GET", "PATCH", "DELETE"):
        assert tenant.request(method, "/v1/jobs/rival-job").text == missing
    assert tenant.get("/v1/tenants/rival-corp").status_code == 404
    assert tenant.get("/v1/events?tenant=rival-corp").status_code == 403
    assert tenant.post("/v1/jobs", json=body | {"tenant": "rival-corp"}).status_code == 403
    adopt = body | {"id": "x", "hosts": ["a2", "b2"], "adopt": True}
    assert tenant.post("/v1/jobs", json=adopt).status_code == 403
    assert server.job("rival-job")["state"] == "admitted"
    assert tenant.delete("/v1/jobs/own").json()["state"] == "released"


def test_tokens_are_stored_hashed_survive_a_restart_and_can_be_revoked(serve):
    server = serve(auth=True)
    created = server.http.post("/v1/tokens", json={"role": "viewer"}).json()
    engine = create_engine(server.db)
    with engine.connect() as connection:
        rows = [connection.execute(sa.select(t)).all() for t in schema.metadata.sorted_tables]
    engine.dispose()
    visible = f"{rows} {server.log()} {server.http.get('/v1/tokens').text}"
    assert created["id"] in visible
    assert created["token"] not in visible
    assert ADMIN_TOKEN not in visible

    server.restart()
    viewer = server.client(created["token"])
    with viewer.stream("GET", "/v1/events/stream?after=999") as stream:
        assert server.http.delete(f"/v1/tokens/{created['id']}").status_code == 204
        assert "data:" not in stream.read().decode()
    assert viewer.get("/v1/jobs").status_code == 401
    assert server.http.delete("/v1/tokens/first-admin").json()["code"] == "last_admin"
    for body in ({"role": "tenant"}, {"role": "tenant", "tenant": "nobody"}):
        assert server.http.post("/v1/tokens", json=body).json()["errors"][0]["field"] == "tenant"


def test_the_first_admin_token_is_generated_once_and_can_be_replaced(new_server, db):
    server = new_server(db, auth=True, env={}).start().restart()
    (token,) = re.findall(r"ilk_\S+", server.log())
    assert server.client(token).get("/v1/tokens").status_code == 200
    server.env = {"INTERLOCK_ADMIN_TOKEN": ADMIN_TOKEN}
    server.restart()
    assert server.client(token).get("/v1/tokens").status_code == 401
    assert server.http.get("/v1/tokens").status_code == 200


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_without_tokens_another_sites_page_is_refused(serve):
    server = serve(None, "--allow-host", "Desk.example")
    rebound = {"Host": "site.invalid:7400"}
    for headers, status in (
        (rebound, 200),
        (rebound | {"Origin": "http://site.invalid:7400"}, 403),
        (rebound | {"User-Agent": "Mozilla/5.0"}, 403),
        (rebound | {"Accept-Language": "en", "X-Forwarded-For": "127.0.0.1"}, 403),
    ):
        for path in ("/v1/jobs", "/metrics"):
            assert server.http.get(path, headers=headers).status_code == status, headers
    for status, hosts in (
        (200, "localhost:9 LOCALHOST. ui.localhost [::1]:7400 127.0.0.1 desk.example:80"),
        (403, "localhost.site.invalid 127.0.0.1.site.invalid notlocalhost [oops"),
    ):
        for host in hosts.split():
            headers = {"Host": host, "User-Agent": "Mozilla/5.0"}
            assert server.http.get("/v1/jobs", headers=headers).status_code == status, host
    for origin, status in (("https://example.invalid", 403), ("null", 403), (server.url, 200)):
        assert server.http.get("/v1/jobs", headers={"Origin": origin}).status_code == status


def test_tls(new_server, tmp_path, monkeypatch):
    authority, pem = trustme.CA(), tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    flags = "--tls-cert", pem, "--tls-key", pem
    server = new_server(f"sqlite:///{tmp_path}/db", racks(1), *flags, auth=True, scheme="https")
    with Client(server.start().url, ADMIN_TOKEN) as client:
        assert client.set_tenant("a", priority=1).name == "a"
