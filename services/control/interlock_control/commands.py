"""Everything that can be asked of the state, and the ways in which it may say no."""

from dataclasses import dataclass
from enum import StrEnum

from interlock_admission.tenants import Tenant
from interlock_control.events import SYSTEM
from interlock_control.records import Request, StoredFabric, Token


class Why(StrEnum):
    NOT_FOUND = "not_found"
    UNKNOWN_TENANT = "unknown_tenant"
    INVALID = "invalid_request"
    UNSATISFIABLE = "unsatisfiable"
    ID_TAKEN = "id_taken"
    GPUS_TAKEN = "gpus_taken"
    WRONG_STATE = "wrong_state"
    HOSTS_BUSY = "hosts_busy"
    LAST_ADMIN = "last_admin"


class Refusal(Exception):
    """Raised before the command has changed anything."""

    def __init__(self, why: Why, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.why = why
        self.field = field


@dataclass(frozen=True, kw_only=True)
class Command:
    actor: str = SYSTEM


@dataclass(frozen=True)
class Submit(Command):
    request: Request
    dry_run: bool = False


@dataclass(frozen=True)
class Renew(Command):
    job: str
    candidates: frozenset[str] | None = None
    tenant: str | None = None
    """The only tenant whose job it may be."""


@dataclass(frozen=True)
class Release(Command):
    job: str
    tenant: str | None = None


@dataclass(frozen=True)
class Tick(Command):
    """Time has passed."""

    stalled_s: float = 0.0
    """For this much of it no command could be applied, so it counts against no lease."""


@dataclass(frozen=True)
class SetTenant(Command):
    tenant: Tenant


@dataclass(frozen=True)
class PlaceHold(Command):
    host: str
    owner: str
    cause: str


@dataclass(frozen=True)
class LiftHold(Command):
    host: str
    owner: str


@dataclass(frozen=True)
class SetLink(Command):
    link: str
    gbps: float


@dataclass(frozen=True)
class ReplaceFabric(Command):
    fabric: StoredFabric
    force: bool = False


@dataclass(frozen=True)
class AddToken(Command):
    token: Token


@dataclass(frozen=True)
class RevokeToken(Command):
    token_id: str
