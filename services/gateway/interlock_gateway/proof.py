"""What a caller has shown to prove itself. Whether that is enough is for the leader to say."""

import hashlib
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

import grpc
from cryptography import x509

from interlock_gateway.endings import Ended
from interlock_gateway.keys import key_digest
from interlock_proto.internal.relay_pb2 import Proof
from interlock_proto.terms import HOST_URI

_Context = grpc.aio.ServicerContext[Any, Any]

Shown = tuple[Proof, str | None]
"""With the one host that the caller may speak for, or None for any."""


def by_certificate(context: _Context) -> Shown:
    if (host := host_named(context.peer_identities() or ())) is None:
        message = "an agent needs its host's certificate, from `interlock enrol`"
        raise Ended(grpc.StatusCode.UNAUTHENTICATED, message)
    (pem,) = context.auth_context()["x509_pem_cert"]
    certificate = x509.load_pem_x509_certificate(pem)
    expires_at = certificate.not_valid_after_utc.timestamp()
    return Proof(key_digest=key_digest(certificate), expires_at=expires_at), host


def by_token(context: _Context) -> Shown:
    """Without TLS, which is on loopback only."""
    secret = bearer_secret(authorization(context))
    return Proof(token_digest="" if secret is None else token_digest(secret)), None


def authorization(context: _Context) -> str:
    metadata = context.invocation_metadata() or ()
    return next((str(value) for key, value in metadata if key == "authorization"), "")


def bearer_secret(header: str) -> str | None:
    scheme, _, secret = header.partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


def token_digest(secret: str) -> str:
    # A generated secret has 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def host_named(alternative_names: Iterable[bytes]) -> str | None:
    """From a certificate that TLS has verified."""
    names = (name.decode(errors="replace") for name in alternative_names)
    return next((unquote(n.removeprefix(HOST_URI)) for n in names if n.startswith(HOST_URI)), None)
