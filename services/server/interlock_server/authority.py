"""The cluster's own certificate authority, which gives each host an identity for mutual TLS."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, unquote

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from interlock_proto.terms import SERVER_NAME

_HOST_URI = "interlock://host/"
_AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Interlock hosts' authority")])
_AUTHORITY_LIFE = timedelta(days=20 * 365)
_LIFE = timedelta(days=5 * 365)
_CLOCK_SKEW = timedelta(days=1)
_PEM = serialization.Encoding.PEM


class BadRequest(Exception):
    """A signing request that cannot be used."""


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def signing_request(key: ec.EllipticCurvePrivateKey) -> str:
    """It says nothing but the key: the server decides whose identity that gets."""
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    return builder.sign(key, hashes.SHA256()).public_bytes(_PEM).decode()


def host_named(alternative_names: Iterable[bytes]) -> str | None:
    """From a certificate that TLS has verified."""
    names = (name.decode(errors="replace") for name in alternative_names)
    return next(
        (unquote(n.removeprefix(_HOST_URI)) for n in names if n.startswith(_HOST_URI)), None
    )


def new_authority() -> str:
    """Its key and its certificate, as PEM."""
    key = new_key()
    builder = _certificate(_AUTHORITY, key.public_key(), _AUTHORITY_LIFE)
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    return (key_pem(key) + builder.sign(key, hashes.SHA256()).public_bytes(_PEM)).decode()


class Authority:
    def __init__(self, pem: str) -> None:
        key = serialization.load_pem_private_key(pem.encode(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._key = key
        self.certificate = x509.load_pem_x509_certificate(pem.encode()).public_bytes(_PEM)

    def for_server(self) -> tuple[bytes, bytes]:
        """A new key and its certificate. No host's certificate can pass for it."""
        key = new_key()
        name, usage = x509.DNSName(SERVER_NAME), ExtendedKeyUsageOID.SERVER_AUTH
        return key_pem(key), self._issue("server", key.public_key(), name, usage).public_bytes(_PEM)

    def for_host(self, host: str, request_pem: str) -> x509.Certificate:
        try:
            request = x509.load_pem_x509_csr(request_pem.encode(errors="replace"))
            key, signed = request.public_key(), request.is_signature_valid
        except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
            raise BadRequest("it is not a certificate signing request in PEM") from None
        if not (isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1"):
            raise BadRequest("its key must be ECDSA on P-256")
        if not signed:
            raise BadRequest("it is not signed by its own key")
        name = x509.UniformResourceIdentifier(_HOST_URI + quote(host, safe=""))
        return self._issue("host", key, name, ExtendedKeyUsageOID.CLIENT_AUTH)

    def _issue(
        self,
        kind: str,
        key: ec.EllipticCurvePublicKey,
        name: x509.GeneralName,
        usage: x509.ObjectIdentifier,
    ) -> x509.Certificate:
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"Interlock {kind}")])
        return (
            _certificate(subject, key, _LIFE)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
            .sign(self._key, hashes.SHA256())
        )


def _certificate(
    subject: x509.Name, key: ec.EllipticCurvePublicKey, life: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        _AUTHORITY, subject, key, x509.random_serial_number(), now - _CLOCK_SKEW, now + life
    )
