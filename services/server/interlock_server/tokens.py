"""Bearer tokens. Only their digests are kept."""

import secrets

from interlock_control.records import Role, Token
from interlock_gateway.proof import token_digest

FIRST_ADMIN = "first-admin"


def new_secret() -> str:
    return "ilk_" + secrets.token_urlsafe(32)


def new_token(
    role: Role, tenant: str | None, label: str | None, now: float, life_s: float | None
) -> tuple[Token, str]:
    secret, expires_at = new_secret(), None if life_s is None else now + life_s
    token = Token(secrets.token_hex(6), token_digest(secret), role, tenant, label, now, expires_at)
    return token, secret


def first_admin(digest: str, now: float) -> Token:
    return Token(FIRST_ADMIN, digest, Role.ADMIN, None, None, now)
