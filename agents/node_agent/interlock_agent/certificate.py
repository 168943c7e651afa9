"""What the agent needs to know of its certificate, by the standard library alone."""

import ssl
from datetime import UTC, datetime

_UTC_TIME, _VERSION = 0x17, 0xA0


def expiry(certificate: bytes) -> datetime:
    """Of one certificate in PEM. Raises ValueError. `ssl` tells this only of a peer's."""
    try:
        [(_, whole)] = _elements(ssl.PEM_cert_to_DER_cert(certificate.decode().strip()))
        fields = [body for tag, body in _elements(_elements(whole)[0][1]) if tag != _VERSION]
        _serial, _algorithm, _issuer, validity = fields[:4]
        _, (tag, end) = _elements(validity)
    except IndexError:
        raise ValueError("it is cut short") from None
    century = "" if tag != _UTC_TIME else "20" if end < b"50" else "19"
    return datetime.strptime(century + end.decode(), "%Y%m%d%H%M%SZ").replace(tzinfo=UTC)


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
