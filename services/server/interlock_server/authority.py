"""The cluster's own certificate authority, which gives each host an identity for mutual TLS."""

import hashlib
import hmac
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from interlock_control.records import Identity
from interlock_gateway.keys import key_digest, key_pem, new_key, signing_request
from interlock_proto.terms import HOST_URI, SERVER_NAME

REPLICA_NAME = "replica.interlock.internal"

_AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Interlock hosts' authority")])
_AUTHORITY_LIFE = timedelta(days=20 * 365)
_LISTENER_LIFE = timedelta(days=1)
_CLOCK_SKEW = timedelta(days=1)
_PEM = serialization.Encoding.PEM
_SERVES, _DIALS = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH


class BadRequest(Exception):
    """A signing request that cannot be used."""


def new_authority() -> str:
    """Its key and its certificate, as PEM."""
    key = new_key()
    return (key_pem(key) + _root(key)).decode()


def _root(key: ec.EllipticCurvePrivateKey) -> bytes:
    builder = _certificate(_AUTHORITY, key.public_key(), _AUTHORITY_LIFE)
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    return builder.sign(key, hashes.SHA256()).public_bytes(_PEM)


class Authority:
    def __init__(self, pem: str) -> None:
        key = serialization.load_pem_private_key(pem.encode(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._key, self._secret = key, key.private_numbers().private_value.to_bytes(32)
        self.certificate = x509.load_pem_x509_certificate(pem.encode()).public_bytes(_PEM)

    def for_listener(self, request_pem: str) -> bytes:
        """What agents are shown. It is short-lived, since a gateway may cease to be trusted."""
        key, name = _requested_key(request_pem), x509.DNSName(SERVER_NAME)
        return self._issue("server", key, name, [_SERVES], _LISTENER_LIFE).public_bytes(_PEM)

    def for_own_listener(self) -> tuple[bytes, bytes]:
        """A new key and its certificate."""
        key = new_key()
        return key_pem(key), self.for_listener(signing_request(key))

    def for_replica(self) -> tuple[bytes, bytes, bytes]:
        """The replicas' root, a new key and its certificate.

        The root is not the hosts', so no host gets past the handshake. Its key is derived, so that
        every replica makes the same.
        """
        secret = int.from_bytes(self._derived("replicas' root")[:31]) + 1
        root_key = ec.derive_private_key(secret, ec.SECP256R1())
        key, name = new_key(), x509.DNSName(REPLICA_NAME)
        issued = self._issue(
            "replica", key.public_key(), name, [_SERVES, _DIALS], _AUTHORITY_LIFE, root_key
        )
        return _root(root_key), key_pem(key), issued.public_bytes(_PEM)

    def for_host(self, host: str, request_pem: str, life_s: float) -> Identity:
        return self._identity(host, _requested_key(request_pem), life_s)

    def renewed(self, identity: Identity, life_s: float) -> Identity:
        key = x509.load_pem_x509_certificate(identity.certificate.encode()).public_key()
        assert isinstance(key, ec.EllipticCurvePublicKey)
        return replace(self._identity(identity.host, key, life_s), enrolled_at=identity.enrolled_at)

    def bus_key(self, token_id: str) -> bytes:
        """Signs one gateway token's frames on Redis. Derived, so that every leader knows it."""
        return self._derived(f"bus key {token_id}")

    def _derived(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, purpose.encode(), hashlib.sha256)

    def _identity(self, host: str, key: ec.EllipticCurvePublicKey, life_s: float) -> Identity:
        name = x509.UniformResourceIdentifier(HOST_URI + quote(host, safe=""))
        issued = self._issue("host", key, name, [_DIALS], timedelta(seconds=life_s))
        pem, expires_at = issued.public_bytes(_PEM).decode(), issued.not_valid_after_utc.timestamp()
        return Identity(host, key_digest(issued), pem, datetime.now(UTC).timestamp(), expires_at)

    def _issue(
        self,
        kind: str,
        key: ec.EllipticCurvePublicKey,
        name: x509.GeneralName,
        usages: list[x509.ObjectIdentifier],
        life: timedelta,
        signer: ec.EllipticCurvePrivateKey | None = None,
    ) -> x509.Certificate:
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"Interlock {kind}")])
        return (
            _certificate(subject, key, life)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.ExtendedKeyUsage(usages), critical=False)
            .sign(signer or self._key, hashes.SHA256())
        )


def _requested_key(request_pem: str) -> ec.EllipticCurvePublicKey:
    try:
        request = x509.load_pem_x509_csr(request_pem.encode(errors="replace"))
        key, signed = request.public_key(), request.is_signature_valid
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise BadRequest("it is not a certificate signing request in PEM") from None
    if not (isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1"):
        raise BadRequest("its key must be ECDSA on P-256")
    if not signed:
        raise BadRequest("it is not signed by its own key")
    return key


def _certificate(
    subject: x509.Name, key: ec.EllipticCurvePublicKey, life: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        _AUTHORITY, subject, key, x509.random_serial_number(), now - _CLOCK_SKEW, now + life
    )
