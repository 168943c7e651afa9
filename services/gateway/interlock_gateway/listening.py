"""Addresses, and gRPC ports that can hold many thousands of streams."""

import ipaddress
import logging
import resource
import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import grpc

_BACKLOG = 2048
_PENDING_CALLS = 65_536  # by default gRPC cancels calls past 1,000, as when every agent reconnects
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # or a second server would share the port, and not fail
    ("grpc.server.max_pending_requests", _PENDING_CALLS),
    ("grpc.server.max_pending_requests_hard_limit", _PENDING_CALLS),
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.http2.bdp_probe", 0),  # its pings would double the packets of these small messages
    ("grpc.enable_channelz", 0),
)

COLLECT_AFTER = 20_000
"""Objects. Those of a message in flight must die young, or all get scanned."""


class CannotStart(Exception):
    """The message is for the operator."""


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, flag: str) -> "Address":
        host, colon, port = text.rpartition(":")
        if not (
            colon and port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 2**16
        ):
            raise CannotStart(f"{flag} must be HOST:PORT, not {text!r}")
        return cls(host.strip("[]") or "0.0.0.0", int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def resolve(self) -> list[tuple[socket.AddressFamily, str]]:
        """IPv4 first."""
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise CannotStart(f"cannot resolve {self.host!r}: {error}") from None
        return sorted((family, str(address[0])) for family, _, _, _, address in found)

    def listen(self) -> socket.socket:
        family, ip = self.resolve()[0]
        try:
            return socket.create_server((ip, self.port), family=family, backlog=_BACKLOG)
        except OSError as error:
            raise CannotStart(f"cannot listen on {self}: {error.strerror}") from None

    def is_loopback(self) -> bool:
        return all(ipaddress.ip_address(ip).is_loopback for _, ip in self.resolve())

    def for_others(self) -> "Address":
        """With this machine's own address or name in place of a wildcard."""
        if not any(ipaddress.ip_address(ip).is_unspecified for _, ip in self.resolve()):
            return self
        own = Address(socket.gethostname(), self.port)
        with suppress(CannotStart):
            for _, ip in own.resolve():
                if not ipaddress.ip_address(ip).is_loopback:
                    return Address(ip, self.port)
        return own


class RotatingCertificate:
    """A new connection is shown the latest. Those that are open go on."""

    def __init__(self, key: bytes, chain: bytes, clients_authority: bytes | None = None) -> None:
        self.replace(key, chain, clients_authority)
        self.credentials = grpc.dynamic_ssl_server_credentials(
            self._unseen.pop(), self._take, require_client_authentication=bool(clients_authority)
        )

    def replace(self, key: bytes, chain: bytes, clients_authority: bytes | None = None) -> None:
        self._unseen = [
            grpc.ssl_server_certificate_configuration([(key, chain)], clients_authority)
        ]

    def _take(self) -> Any:
        """On one of gRPC's threads, for each handshake. None keeps the last one."""
        try:
            return self._unseen.pop()
        except IndexError:
            return None


def _is_news(record: logging.LogRecord) -> bool:
    """gRPC logs an error if a caller hangs up just as its status is sent, and may do so first."""
    error = record.exc_info and record.exc_info[1]
    return not (isinstance(error, grpc.aio.InternalError) and "SendStatusFromServer" in str(error))


def new_server(max_message_bytes: int) -> grpc.aio.Server:
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_news)
    limit = "grpc.max_receive_message_length", max_message_bytes
    return grpc.aio.server(options=(*_OPTIONS, limit))


def bind(server: grpc.aio.Server, address: Address, tls: grpc.ServerCredentials | None) -> Address:
    """Returns the address with the port that it got."""
    address.listen().close()  # which names the cause of a failure, as gRPC does not
    try:
        if tls is None:
            return Address(address.host, server.add_insecure_port(str(address)))
        return Address(address.host, server.add_secure_port(str(address), tls))
    except RuntimeError:
        raise CannotStart(f"cannot serve gRPC on {address}") from None


def allow_many_streams() -> None:
    """Each agent's connection is an open file, and the usual limit is 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
