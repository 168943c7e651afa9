import gzip
import json

from interlock import Client
from support.fabrics import racks, without_hosts


def test_a_links_rate_decides_who_may_start(serve):
    server = serve()
    path = "/v1/links/leaf-a-spine"
    expected = {"id": "leaf-a-spine", "a": "leaf-a", "b": "spine", "gbps": 0, "nominal_gbps": 800}
    assert server.http.patch(path, json={"gbps": 0}).json() == expected
    assert server.submit("job", 32, gbps=10)["reason"]["code"] == "bandwidth"
    for wrong in (-1, 801, "800"):
        assert server.http.patch(path, json={"gbps": wrong}).json()["errors"][0]["field"] == "gbps"
    assert server.http.get(path).json() == expected
    server.http.patch(path, json={"gbps": 80})
    assert server.job("job")["state"] == "admitted"
    assert server.http.get("/v1/links/nothing").status_code == 404


def test_each_owner_has_its_own_hold(serve):
    server = serve(racks(1))
    for owner in ("operator", "slurm"):
        server.http.put(f"/v1/hosts/a1/holds/{owner}", json={"cause": f"'{owner}' <b>"})
    assert server.submit("job", 8)["state"] == "queued"
    server.http.delete("/v1/hosts/a1/holds/slurm")
    host = server.http.delete("/v1/hosts/a1/holds/slurm").json()
    assert (host["schedulable"], host["agent_connected"]) == (False, False)
    assert [(h["owner"], h["cause"]) for h in host["holds"]] == [("operator", "'operator' <b>")]
    assert server.http.delete("/v1/hosts/a1/holds/operator").json()["schedulable"]
    assert server.job("job")["state"] == "admitted"


def test_a_host_under_another_name_is_a_clear_error_and_never_a_silent_mismatch(serve):
    server = serve()
    for response in (
        server.http.get("/v1/hosts/a1.cluster.local"),
        server.http.put("/v1/hosts/a1.cluster.local/holds/x", json={"cause": "fan"}),
        server.http.delete("/v1/hosts/A1/holds/x"),
        server.post("job", 8, hosts=["a1.cluster.local"], adopt=True),
    ):
        assert response.status_code in (404, 422)
        assert response.json()["detail"].endswith("did you mean 'a1'?")


def test_a_new_fabric_keeps_jobs_link_rates_and_holds(serve):
    server = serve()
    job = server.submit("job", 16, hosts=["a1", "b1"], gbps=50)
    server.http.patch("/v1/links/leaf-a-spine", json={"gbps": 500})
    server.http.put("/v1/hosts/b2/holds/operator", json={"cause": "fan"})
    server.http.put("/v1/fabric", json=without_hosts(racks(2, 2), "b2")).raise_for_status()
    larger = racks(2, 2, 1)
    answer = server.http.put("/v1/fabric", content=gzip.compress(json.dumps(larger).encode()))
    assert (answer.json()["hosts"], answer.json()["domains"]) == (5, [3, 1])
    assert server.http.get("/v1/fabric").json() == larger
    assert server.http.get("/v1/fabric", headers={"Accept-Encoding": ""}).json() == larger
    assert server.job("job") == job | {"ceiling_gbps": 500 / 8}
    assert not server.http.get("/v1/hosts/b2").json()["schedulable"]
    assert server.submit("next", 16, gbps=50)["reason"]["shortfall"]["free_gbps"] == 100

    wrong = server.http.put("/v1/fabric", json=larger | {"switches": []})
    assert (wrong.status_code, wrong.json()["code"]) == (422, "invalid_fabric")
    assert wrong.json()["detail"].startswith("links[0]: ")
    assert server.http.get("/v1/fabric").json() == larger


def test_odd_names_reach_their_routes(serve):
    link_id, host = "a/../b?c#d %2F é", "rack 1 'né' #1"
    source = json.dumps(racks(1)).replace("leaf-a-spine", link_id).replace('"a1"', f'"{host}"')
    server = serve(json.loads(source))
    with Client(server.url) as client:
        assert client.set_link(link_id, gbps=1).id == link_id
        assert client.hold(host, owner="équipe", cause="x").name == host
        server.restart()
        assert client.link(link_id).gbps == 1
        assert client.host(host).holds[0].owner == "équipe"
