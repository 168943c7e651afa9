"""How a server is started, and the combinations that it refuses."""

import ipaddress
import socket
from dataclasses import dataclass, field
from pathlib import Path

from interlock_admission.queue import QueueRules
from interlock_topology.formats import Assumptions

_BACKLOG = 2048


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


@dataclass(frozen=True)
class Settings:
    db: str = field(repr=False)
    http: Address
    fabric: Path | None = None
    assumptions: Assumptions = field(default_factory=Assumptions)
    grpc: Address | None = None
    grpc_api: Address | None = None
    redis: str | None = field(default=None, repr=False)
    no_auth: bool = False
    admin_token: str | None = field(default=None, repr=False)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    rules: QueueRules = field(default_factory=QueueRules)

    def agents_need_tls(self) -> bool:
        """It uses the cluster's own authority, and so does not depend on --tls-cert."""
        exposed = self.grpc is not None and not self.grpc.is_loopback()
        return not self.no_auth and (exposed or self.tls_cert is not None)

    def check(self) -> None:
        for flag, address in {
            "--http": self.http,
            "--grpc": self.grpc,
            "--grpc-api": self.grpc_api,
        }.items():
            if self.no_auth and address and not address.is_loopback():
                raise CannotStart(f"--no-auth is for loopback addresses only; {flag} is {address}")
        if (self.tls_cert is None) != (self.tls_key is None):
            raise CannotStart("--tls-cert and --tls-key go together")
        for address in filter(None, (self.http, self.grpc_api)):
            if self.tls_cert is None and not address.is_loopback():
                raise CannotStart(
                    f"{address} is not a loopback address, so tokens would cross the network in "
                    "the clear; give --tls-cert and --tls-key"
                )
        if (token := self.admin_token) and not (token.isascii() and token.isprintable()):
            raise CannotStart("INTERLOCK_ADMIN_TOKEN must be printable ASCII")
