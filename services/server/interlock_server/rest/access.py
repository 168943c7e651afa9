"""Who is calling, and what each role may do. Every route under /v1 takes one of these callers."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from interlock_control.records import Role
from interlock_server.leader import Leader
from interlock_server.rest.problems import Problem


@dataclass(frozen=True, slots=True)
class Caller:
    leader: Leader
    role: Role
    tenant: str | None
    """The one tenant whose things it sees. None sees all."""
    token_id: str | None
    """None on a server without tokens."""

    @property
    def actor(self) -> str:
        return f"{self.role}:{self.token_id or 'no-auth'}"

    def sees(self, tenant: str) -> bool:
        return self.tenant in (None, tenant)

    def require_tenant(self, tenant: str) -> None:
        if not self.sees(tenant):
            raise forbidden(f"this token is for tenant {self.tenant} only")

    def is_revoked(self) -> bool:
        return self.token_id is not None and self.token_id not in self.leader.view.records.tokens


def forbidden(detail: str) -> Problem:
    return Problem(403, "forbidden", detail)


def _allow(*roles: Role) -> Callable[[Request], Awaitable[Caller]]:
    async def caller(request: Request) -> Caller:
        found: Caller = request.state.caller
        if found.role not in roles:
            raise forbidden(f"this needs the role {' or '.join(roles)}, not {found.role}")
        return found

    return caller


Anyone = Annotated[Caller, Depends(_allow(*Role))]
Submitter = Annotated[Caller, Depends(_allow(Role.ADMIN, Role.SCHEDULER, Role.TENANT))]
Scheduler = Annotated[Caller, Depends(_allow(Role.ADMIN, Role.SCHEDULER))]
Admin = Annotated[Caller, Depends(_allow(Role.ADMIN))]
