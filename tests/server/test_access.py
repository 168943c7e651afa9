import re

import sqlalchemy as sa
import trustme

from interlock import Client
from interlock_server.store import schema
from interlock_server.store.engine import create_engine
from support.fabrics import racks
from support.server import ADMIN_TOKEN

READERS = "admin scheduler tenant viewer"
RULES = {
    "GET /v1/events": READERS,
    "GET /v1/events/stream": READERS,
    "GET /v1/fabric": READERS,
    "PUT /v1/fabric": "admin",
    "GET /v1/hosts/{name}": READERS,
    "PUT /v1/hosts/{name}/holds/{owner}": "admin scheduler",
    "DELETE /v1/hosts/{name}/holds/{owner}": "admin scheduler",
    "GET /v1/hosts/{name}/agent": "admin scheduler viewer",
    "POST /v1/hosts/{name}/certificate": "admin enroller",
    "GET /v1/lanes": READERS,
    "PUT /v1/lanes": "admin",
    "GET /v1/loop": READERS,
    "PATCH /v1/loop": "admin",
    "POST /v1/loop/what-if": READERS,
    "GET /v1/reservations": READERS,
    "GET /v1/reservations/{name}": READERS,
    "PUT /v1/reservations/{name}": "admin",
    "DELETE /v1/reservations/{name}": "admin",
    "GET /v1/jobs": READERS,
    "POST /v1/jobs": "admin scheduler tenant",
    "GET /v1/jobs/{job_id}": READERS,
    "PATCH /v1/jobs/{job_id}": "admin scheduler tenant",
    "DELETE /v1/jobs/{job_id}": "admin scheduler tenant",
    "GET /v1/links/{link_id}": READERS,
    "PATCH /v1/links/{link_id}": "admin",
    "GET /v1/tenants": READERS,
    "GET /v1/tenants/{name}": READERS,
    "PUT /v1/tenants/{name}": "admin",
    "GET /v1/tokens": "admin",
    "POST /v1/tokens": "admin",
    "DELETE /v1/tokens/{token_id}": "admin",
}


def test_every_route_with_every_role(serve):
    server = serve(auth=True)
    roles = [*READERS.split(), "enroller"]
    clients = {role: server.as_role(role, "a" if role == "tenant" else None) for role in roles}
    strangers = [server.client(None), server.client("wrong")]
    paths = strangers[0].get("/openapi.json").json()["paths"]
    routes = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    open_routes = {"GET /", "GET /healthz", "GET /readyz", "GET /metrics"}
    assert routes == RULES.keys() | open_routes

    def status(client, route):
        with client.stream(*re.sub(r"\{\w+\}", "x", route).split()) as response:
            return response.status_code

    for route, allowed in RULES.items():
        assert [status(client, route) for client in strangers] == [401, 401], route
        let_in = [role for role, client in clients.items() if status(client, route) != 403]
        assert let_in == allowed.split(), route
    assert {status(strangers[0], route) for route in open_routes} == {200}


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


def test_without_tokens_another_sites_page_is_refused(serve):
    server = serve()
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
