"""What a caller has shown to prove itself. Whether that is enough is for the leader to say."""

import hashlib
from collections.abc import Iterable
from urllib.parse import unquote

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from interlock_proto.terms import HOST_URI


def key_digest(certificate: x509.Certificate) -> str:
    key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(key).hexdigest()


def host_named(alternative_names: Iterable[bytes]) -> str | None:
    """From a certificate that TLS has verified."""
    names = (name.decode(errors="replace") for name in alternative_names)
    return next((unquote(n.removeprefix(HOST_URI)) for n in names if n.startswith(HOST_URI)), None)
