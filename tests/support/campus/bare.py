"""The least that can hold agents' streams: it parses nothing, and sends only heartbeats."""

import asyncio
import multiprocessing
import time

import grpc

from interlock_agent.identity import Identity, save_identity
from interlock_proto import terms
from interlock_proto.v1 import agent_pb2 as wire
from interlock_server import authority
from support.postgres import free_port


class BareServer:
    def __init__(self, hosts, state_dir=None):
        """With a `state_dir` it demands certificates, and puts the hosts' there."""
        self.address = f"127.0.0.1:{free_port()}"
        context = multiprocessing.get_context("spawn")
        self.bytes_read = context.RawValue("q")
        tls = state_dir and _enrol(hosts, state_dir)
        arguments = self.address, next(iter(hosts.values())), tls, self.bytes_read
        self.process = context.Process(target=_run, args=arguments, daemon=True)
        self.process.start()

    def stop(self):
        self.process.kill()
        self.process.join()


def _enrol(hosts, state_dir):
    signer, key = authority.Authority(authority.new_authority()), authority.new_key()
    request, pem = authority.signing_request(key), authority.key_pem(key)
    for host in hosts:
        certificate = signer.for_host(host, request, 86_400).certificate.encode()
        save_identity(state_dir, host, Identity(pem, certificate, signer.certificate))
    return [(pem, signer.for_listener(request))], signer.certificate


def _run(address, nics, tls, bytes_read):
    desired = wire.DesiredState(
        version=wire.Version(cluster_id="bare", epoch=1, sequence=1),
        nics=[wire.Nic(name=nic, nominal_gbps=gbps) for nic, gbps in nics.items()],
    )
    push = wire.ConnectResponse(desired=desired).SerializeToString()
    heartbeat = wire.ConnectResponse(heartbeat=wire.Heartbeat()).SerializeToString()

    async def hold(_, context):
        answer, due_at = push, 0
        while (message := await context.read()) is not grpc.aio.EOF:
            bytes_read.value += len(message)
            if time.monotonic() >= due_at:
                await context.write(answer)
                answer, due_at = heartbeat, time.monotonic() + terms.SILENCE_S / 2

    async def serve():
        methods = {"Connect": grpc.stream_stream_rpc_method_handler(hold)}
        handler = grpc.method_handlers_generic_handler("interlock.v1.AgentService", methods)
        server = grpc.aio.server(handlers=[handler], options=[("grpc.http2.bdp_probe", 0)])
        if tls:
            server.add_secure_port(address, grpc.ssl_server_credentials(*tls, True))
        else:
            server.add_insecure_port(address)
        await server.start()
        await server.wait_for_termination()

    asyncio.run(serve())
