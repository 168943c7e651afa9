import socket

import grpc
import trustme
from cryptography import x509

from interlock_agent.identity import load_identity
from interlock_gateway import keys, proof
from interlock_proto.v1 import admission_pb2
from interlock_proto.v1.admission_pb2_grpc import AdmissionServiceStub
from interlock_server import authority
from support.fabrics import racks
from support.postgres import free_port
from support.server import ADMIN_TOKEN
from support.streams import Stream, as_host

NO_PROXY = ("grpc.enable_http_proxy", 0)


def bearer(token):
    return [("authorization", f"Bearer {token}")]


def test_a_host_enrols_in_one_command_and_speaks_only_for_itself(
    new_server, db, cli, connect, tmp_path, monkeypatch
):
    site, pem, api = trustme.CA(), tmp_path / "server.pem", f"127.0.0.1:{free_port()}"
    site.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    site.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    flags = "--tls-cert", pem, "--tls-key", pem, "--grpc-api", api
    server = new_server(db, racks(2, 2), *flags, auth=True, scheme="https").start()
    monkeypatch.setenv("INTERLOCK_SERVER", server.url)
    token = cli("token", "create", "--role", "enroller", "--token", ADMIN_TOKEN).stdout.strip()
    monkeypatch.setenv("INTERLOCK_TOKEN", token)
    assert "a1 is enrolled" in cli("enrol", "a1", "--state-dir", tmp_path).stdout
    assert "did you mean 'a1'" in cli("enrol", "A1", "--state-dir", tmp_path, status=1).stderr
    assert server.http.get("/v1/events").json()["items"][-1]["kind"] == "host.enrolled"
    junk = server.http.post("/v1/hosts/a1/certificate", json={"signing_request": "\ud7ff"})
    assert junk.json()["errors"][0]["field"] == "signing_request"

    server.restart()
    own = load_identity(tmp_path, "a1")
    with as_host(server.grpc, own.authority, own.key, own.certificate) as channel:
        assert len(Stream(channel, "a1").desired().nics) == 8
        assert Stream(channel, "a2").ending() == (
            "PERMISSION_DENIED",
            "the certificate is for the host 'a1', not 'a2'",
        )

    key, elsewhere = keys.new_key(), authority.Authority(authority.new_authority())
    foreign = elsewhere.for_host("a1", keys.signing_request(key), 60).certificate.encode()
    for channel in (
        connect(server.grpc),
        as_host(server.grpc, own.authority),
        as_host(server.grpc, own.authority, keys.key_pem(key), foreign),
    ):
        with channel:
            assert Stream(channel, "a1").ending()[0] == "UNAVAILABLE"

    trusting = grpc.ssl_channel_credentials(site.cert_pem.bytes())
    with grpc.secure_channel(api, trusting, [NO_PROXY]) as channel:
        request = admission_pb2.GetHostRequest(name="a1")
        assert (
            AdmissionServiceStub(channel).GetHost(request, metadata=bearer(ADMIN_TOKEN)).host.gpus
        )
        assert Stream(channel, "a1", bearer(ADMIN_TOKEN)).ending()[0] == "UNAUTHENTICATED"


def test_on_loopback_without_tls_an_agent_needs_a_token_that_could_enrol_it(serve, connect):
    server = serve(auth=True)
    channel = connect(server.grpc)
    viewer = server.http.post("/v1/tokens", json={"role": "viewer"}).json()["token"]
    for metadata in ((), bearer("wrong"), bearer(viewer)):
        assert Stream(channel, "a1", metadata).ending()[0] == "UNAUTHENTICATED"
    assert Stream(channel, "a1", bearer(ADMIN_TOKEN)).desired().nics


def test_any_host_name_survives_its_certificate():
    own, request = authority.Authority(authority.new_authority()), keys.new_key()
    name = "gpu 01%2F,é" + "x" * 200
    identity = own.for_host(name, keys.signing_request(request), 60)
    certificate = x509.load_pem_x509_certificate(identity.certificate.encode())
    (names,) = (one.value for one in certificate.extensions if one.oid._name == "subjectAltName")
    assert proof.host_named(one.value.encode() for one in names) == name


def test_a_busy_grpc_port_stops_a_second_server_before_it_takes_over(new_server, db):
    first = new_server(db).start()
    with socket.create_server(("127.0.0.1", 0)) as busy:
        for address in (first.grpc, f"127.0.0.1:{busy.getsockname()[1]}"):
            second = new_server(db, None, "--grpc", address)
            second.launch()
            assert second.process.wait(120) == 1
            assert second.log().startswith(f"Error: cannot listen on {address}: Address already")
    first.tenant("a")
