"""Bearer tokens. Only their digests are kept."""

import hashlib
import secrets

from interlock_control.records import Role, Token

FIRST_ADMIN = "first-admin"


def digest(secret: str) -> str:
    # A generated secret has 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def new_secret() -> str:
    return "ilk_" + secrets.token_urlsafe(32)


def new_token(role: Role, tenant: str | None, label: str | None, now: float) -> tuple[Token, str]:
    secret = new_secret()
    return Token(secrets.token_hex(6), digest(secret), role, tenant, label, now), secret


def first_admin(secret: str, now: float) -> Token:
    return Token(FIRST_ADMIN, digest(secret), Role.ADMIN, None, None, now)
