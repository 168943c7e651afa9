"""Where the server is, and how an agent proves itself to it."""

import contextlib
import ipaddress
import socket
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Protocol

import grpc

from interlock_agent.errors import CannotRun
from interlock_agent.identity import Identity, load_identity
from interlock_proto import terms
from interlock_proto.v1 import agent_pb2 as wire
from interlock_proto.v1.agent_pb2_grpc import AgentServiceStub

_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    # Or channels to one address would share a connection, and with it gRPC's own backoff.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    ("grpc.http2.bdp_probe", 0),  # its pings would double the packets
    ("grpc.enable_channelz", 0),
    ("grpc.service_config_disable_resolution", 1),
)
_SHUFFLED = '{"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": true}}]}'
_TLS_OPTIONS = (
    *_OPTIONS,
    ("grpc.ssl_target_name_override", terms.SERVER_NAME),
    ("grpc.service_config", _SHUFFLED),  # or every host would take a name's first address
)


class Call(Protocol):
    """An open stream. Reading it raises AioRpcError when it breaks."""

    async def write(self, message: wire.ConnectRequest, /) -> None: ...

    def __aiter__(self) -> AsyncIterator[wire.ConnectResponse]: ...


class Dialler:
    def __init__(
        self, servers: str, state_dir: Path, no_auth: bool = False, token: str | None = None
    ) -> None:
        """`servers` is HOST:PORT, or several with commas between them."""
        listed = [address.strip() for address in servers.split(",") if address.strip()]
        self.addresses = tuple(dict.fromkeys(listed or [servers]))
        self.state_dir = state_dir
        self._no_auth = no_auth
        self._token = token
        self._loopback = {address: _as_loopback(*_split(address)) for address in self.addresses}
        """Each in numbers, if it is loopback. Plain text goes there and nowhere else."""
        self._remote = [address for address in self.addresses if not self._loopback[address]]
        if no_auth and self._remote:
            raise CannotRun(
                f"--no-auth is for loopback addresses only; --server has {self._remote[0]}"
            )
        if token and not (token.isascii() and token.isprintable()):
            raise CannotRun("INTERLOCK_TOKEN must be printable ASCII")

    def identity(self, host: str) -> Identity | None:
        """Read anew, so that a renewal needs no restart. None if the host needs none.

        Raises CannotRun if it has no way to prove itself.
        """
        if self._no_auth:
            return None
        identity = load_identity(self.state_dir, host)
        if identity is None and (self._remote or not self._token):
            otherwise = "" if self._remote else ", or set INTERLOCK_TOKEN, or give --no-auth"
            raise CannotRun(
                f"host {host!r} has no identity in {self.state_dir}: "
                f"run `interlock enrol`{otherwise}"
            )
        return identity

    @contextlib.asynccontextmanager
    async def call(self, address: str, identity: Identity | None) -> AsyncIterator[Call]:
        async with self._channel(address, identity) as channel:
            call = AgentServiceStub(channel).Connect(metadata=self._metadata(identity))
            try:
                yield call
            finally:
                call.cancel()

    def _channel(self, address: str, identity: Identity | None) -> grpc.aio.Channel:
        target = f"dns:///{address}"
        if loopback := self._loopback[address]:
            ip, port = loopback
            target = f"ipv6:[{ip}]:{port}" if ":" in ip else f"ipv4:{ip}:{port}"
        if identity:
            credentials = grpc.ssl_channel_credentials(
                identity.authority, identity.key, identity.certificate
            )
            return grpc.aio.secure_channel(target, credentials, _TLS_OPTIONS)
        assert loopback
        return grpc.aio.insecure_channel(target, _OPTIONS)

    def _metadata(self, identity: Identity | None) -> tuple[tuple[str, str], ...]:
        return () if identity or self._no_auth else (("authorization", f"Bearer {self._token}"),)


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    is_port = port.isascii() and port.isdigit() and len(port) < 6 and 0 < int(port) < 2**16
    if not (is_port and host.strip("[]") and host.isprintable() and not set(host) & set("/ ")):
        raise CannotRun(f"--server must be HOST:PORT, as the server's --grpc is, not {address!r}")
    return host.strip("[]"), int(port)


def _as_loopback(host: str, port: int) -> tuple[str, int] | None:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return None  # name service may be late at boot, and gRPC asks it again
    addresses = [ipaddress.ip_address(entry[4][0]) for entry in found]
    if not all(address.is_loopback for address in addresses):
        return None
    return str(min(addresses, key=lambda address: address.version)), port
