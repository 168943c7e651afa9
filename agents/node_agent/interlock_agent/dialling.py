"""Where the server is, and how an agent proves itself to it."""

import ipaddress
import socket
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from interlock_agent.errors import CannotRun
from interlock_agent.identity import Identity, load_identity
from interlock_proto import terms

_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    # Or channels to one address would share a connection, and with it gRPC's own backoff.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    ("grpc.http2.bdp_probe", 0),  # its pings would double the packets
    ("grpc.enable_channelz", 0),
    ("grpc.service_config_disable_resolution", 1),
)

Metadata = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Dialler:
    address: str
    state_dir: Path
    no_auth: bool = False
    token: str | None = field(default=None, repr=False)
    _loopback: str | None = field(init=False)
    """The address in numbers, if it is loopback. Plain text goes there and nowhere else."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "_loopback", _as_loopback(*_split(self.address)))
        if self.no_auth and not self._loopback:
            raise CannotRun(f"--no-auth is for loopback addresses only; --server is {self.address}")
        if self.token and not (self.token.isascii() and self.token.isprintable()):
            raise CannotRun("INTERLOCK_TOKEN must be printable ASCII")

    def check(self, host: str) -> None:
        """Raises CannotRun if the host has no way to prove itself."""
        self._identity(host)

    def open(self, host: str) -> tuple[grpc.aio.Channel, Metadata]:
        """Reads the identity anew, so that a renewal needs no restart."""
        if identity := self._identity(host):
            credentials = grpc.ssl_channel_credentials(
                identity.authority, identity.key, identity.certificate
            )
            options = (*_OPTIONS, ("grpc.ssl_target_name_override", terms.SERVER_NAME))
            target = self._loopback or f"dns:///{self.address}"
            return grpc.aio.secure_channel(target, credentials, options), ()
        assert self._loopback
        metadata = () if self.no_auth else (("authorization", f"Bearer {self.token}"),)
        return grpc.aio.insecure_channel(self._loopback, _OPTIONS), metadata

    def _identity(self, host: str) -> Identity | None:
        if self.no_auth:
            return None
        identity = load_identity(self.state_dir, host)
        if identity is None and not (self.token and self._loopback):
            otherwise = ", or set INTERLOCK_TOKEN, or give --no-auth" if self._loopback else ""
            raise CannotRun(
                f"host {host!r} has no identity in {self.state_dir}: "
                f"run `interlock enrol`{otherwise}"
            )
        return identity


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    is_port = port.isascii() and port.isdigit() and len(port) < 6 and 0 < int(port) < 2**16
    if not (is_port and host.strip("[]") and host.isprintable() and "/" not in host):
        raise CannotRun(f"--server must be HOST:PORT, as the server's --grpc is, not {address!r}")
    return host.strip("[]"), int(port)


def _as_loopback(host: str, port: int) -> str | None:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return None  # name service may be late at boot, and gRPC asks it again
    addresses = [ipaddress.ip_address(entry[4][0]) for entry in found]
    if not all(address.is_loopback for address in addresses):
        return None
    first = min(addresses, key=lambda address: address.version)
    return f"ipv4:{first}:{port}" if first.version == 4 else f"ipv6:[{first}]:{port}"
