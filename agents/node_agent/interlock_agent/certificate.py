"""What the agent needs to know of its certificate, by the standard library alone."""

import contextlib
import ssl
import tempfile
from datetime import UTC, datetime
from pathlib import Path

_UTC_TIME, _VERSION = 0x17, 0xA0
_NO_CHECK_TIME = 0x200000  # OpenSSL's flag, which `ssl` does not name
_HANDSHAKE_ROUNDS = 3


def expiry(certificate: bytes) -> datetime:
    """Of one certificate in PEM. Raises ValueError. `ssl` tells this only of a peer's."""
    try:
        [(_, whole)] = _elements(ssl.PEM_cert_to_DER_cert(certificate.decode().strip()))
        fields = [body for tag, body in _elements(_elements(whole)[0][1]) if tag != _VERSION]
        _serial, _algorithm, _issuer, validity = fields[:4]
        _, (tag, end) = _elements(validity)
        century = "" if tag != _UTC_TIME else "20" if end < b"50" else "19"
        return datetime.strptime(century + end.decode(), "%Y%m%d%H%M%SZ").replace(tzinfo=UTC)
    except (IndexError, ValueError):
        raise ValueError("it is not a certificate in PEM") from None


def proven_names(key: bytes, certificate: bytes, authority: bytes, folder: Path) -> object:
    """As a server would learn them, by a handshake in memory. Raises ValueError if it fails.

    Dates are not checked, since this host's clock is not the one that counts. `ssl` reads a key
    only from a file, so there is one in `folder` for a moment.
    """
    client, server = (
        ssl.SSLContext(side) for side in (ssl.PROTOCOL_TLS_CLIENT, ssl.PROTOCOL_TLS_SERVER)
    )
    client.check_hostname, client.verify_mode = False, ssl.CERT_NONE
    server.verify_mode = ssl.CERT_REQUIRED
    server.verify_flags |= _NO_CHECK_TIME
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        server.load_verify_locations(cadata=authority.decode())
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".trial.") as file:
            file.write(key + b"\n" + certificate)
            file.flush()
            for context in (client, server):
                context.load_cert_chain(file.name)
        ends = client.wrap_bio(down, up), server.wrap_bio(up, down, server_side=True)
        for end in ends * _HANDSHAKE_ROUNDS:
            with contextlib.suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except ssl.SSLError as error:
        raise ValueError(
            f"it does not go with this host's key and authority ({error.reason})"
        ) from None
    return (ends[1].getpeercert() or {}).get("subjectAltName")


def _elements(der: bytes) -> list[tuple[int, bytes]]:
    """The tag and the body of each."""
    elements = []
    while der:
        tag, length, start = der[0], der[1], 2
        if length >= 0x80:
            start += length - 0x80
            length = int.from_bytes(der[2:start])
        elements.append((tag, der[start : start + length]))
        der = der[start + length :]
    return elements
