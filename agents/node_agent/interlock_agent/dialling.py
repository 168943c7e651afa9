"""Where the server is, and how an agent proves itself to it."""

import ipaddress
import socket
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
_SHUFFLED = '{"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": true}}]}'
_TLS_OPTIONS = (
    *_OPTIONS,
    ("grpc.ssl_target_name_override", terms.SERVER_NAME),
    ("grpc.service_config", _SHUFFLED),  # or every host would take a name's first address
)

Metadata = tuple[tuple[str, str], ...]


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

    def open(self, address: str, identity: Identity | None) -> tuple[grpc.aio.Channel, Metadata]:
        loopback = self._loopback[address]
        if identity:
            credentials = grpc.ssl_channel_credentials(
                identity.authority, identity.key, identity.certificate
            )
            target = loopback or f"dns:///{address}"
            return grpc.aio.secure_channel(target, credentials, _TLS_OPTIONS), ()
        assert loopback
        metadata = () if self._no_auth else (("authorization", f"Bearer {self._token}"),)
        return grpc.aio.insecure_channel(loopback, _OPTIONS), metadata


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    is_port = port.isascii() and port.isdigit() and len(port) < 6 and 0 < int(port) < 2**16
    if not (is_port and host.strip("[]") and host.isprintable() and not set(host) & set("/ ")):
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
