"""An agent's end of the stream, driven by hand."""

import queue
import time

import grpc

from interlock_proto import terms
from interlock_proto.v1 import agent_pb2 as wire


def plain_channel(address):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


def as_host(address, root, key=None, certificate=None):
    options = [("grpc.enable_http_proxy", 0), ("grpc.ssl_target_name_override", terms.SERVER_NAME)]
    return grpc.secure_channel(
        address, grpc.ssl_channel_credentials(root, key, certificate), options
    )


def two_jobs(server):
    server.tenant("a", priority=6)
    server.tenant("b")
    server.submit("high", 16, hosts=["a1", "b1"], gbps=40)
    server.submit("low", 16, hosts=["a2", "b2"], gbps=40, tenant="b")


class Stream:
    def __init__(self, channel, host=None, metadata=()):
        self._outbox, self.sequence = queue.Queue(), 0
        connect = channel.stream_stream(
            "/interlock.v1.AgentService/Connect",
            response_deserializer=wire.ConnectResponse.FromString,
        )
        self.call = connect(iter(self._outbox.get, None), metadata=metadata, timeout=120)
        self.call.add_done_callback(lambda _: self._outbox.put(None))
        if host is not None:
            self.send(register=wire.Register(host=host, enforcer="by hand"))

    def send(self, **fields):
        self.sequence += 1
        usual = {"sequence": self.sequence, "clock_s": time.monotonic()}
        self.send_bytes(wire.ConnectRequest(**usual | fields).SerializeToString())

    def send_bytes(self, data):
        self._outbox.put(data)

    def report(self, **fields):
        self.send(report=wire.Report(**fields))

    def link(self, nic, gbps):
        self.report(links=[{"nic": nic, "gbps": gbps}])

    def desired(self, wanted=lambda state: True):
        pushes = (message.desired for message in self.call if message.HasField("desired"))
        return next(filter(wanted, pushes))

    def ceiling(self, gbps):
        """Waits for the push that has it."""
        return self.desired(
            lambda state: [round(s.ceiling_gbps, 6) for s in state.settings] == [gbps]
        )

    def answer(self, state, enforcement=wire.ENFORCEMENT_CEILING, problem=""):
        results = [
            {
                "nics": one.nics,
                "lane": one.lane.index,
                "enforcement": enforcement,
                "problem": problem,
            }
            for one in state.settings
        ]
        answer = wire.Answer(
            version=state.version, in_use=state.version, error=problem, results=results
        )
        self.send(answer=answer)

    def ending(self):
        try:
            for _ in self.call:
                pass
        except grpc.RpcError as error:
            return error.code().name, error.details()
        return "OK", ""
