"""Tenants, tokens and hosts' identities."""

from collections.abc import Iterable
from dataclasses import asdict

from interlock_control.commands import (
    AddToken,
    Enrol,
    Refusal,
    RenewIdentities,
    RevokeIdentity,
    RevokeToken,
    SetTenant,
    Why,
)
from interlock_control.events import Kind
from interlock_control.records import Changes, Role, Token
from interlock_control.state import Edit
from interlock_topology.names import quoted


def set_tenant(edit: Edit, command: SetTenant) -> None:
    tenant = command.tenant
    old = edit.state.records.tenants.get(tenant.name)
    if old != tenant:
        edit.write(Changes(tenants={tenant.name: tenant}))
        edit.state.review_soon()
        cause = "changed" if old else "created"
        edit.log(Kind.TENANT_SET, f"tenant:{tenant.name}", cause, tenant.name, **asdict(tenant))


def add_token(edit: Edit, command: AddToken) -> None:
    token = command.token
    if token.tenant is not None and token.tenant not in edit.state.records.tenants:
        raise Refusal(Why.UNKNOWN_TENANT, f"there is no tenant {quoted(token.tenant)}", "tenant")
    edit.write(Changes(tokens={token.id: token}))
    edit.log(Kind.TOKEN_CREATED, f"token:{token.id}", f"with the role {token.role}", token.tenant)


def revoke_token(edit: Edit, command: RevokeToken) -> None:
    tokens = edit.state.records.tokens
    token = tokens.get(command.token_id)
    if token is None:
        raise Refusal(Why.NOT_FOUND, f"there is no token {quoted(command.token_id)}")
    if valid_admins(tokens.values(), edit.now) == [token]:
        raise Refusal(Why.LAST_ADMIN, "this is the last admin token; create another first")
    edit.write(Changes(tokens={token.id: None}))
    edit.log(Kind.TOKEN_REVOKED, f"token:{token.id}", f"it had the role {token.role}", token.tenant)


def valid_admins(tokens: Iterable[Token], now: float) -> list[Token]:
    return [token for token in tokens if token.role is Role.ADMIN and not token.has_expired(now)]


def enrol(edit: Edit, command: Enrol) -> None:
    identity, topology = command.identity, edit.state.planner.topology
    if identity.host not in topology.host_index:
        raise Refusal(Why.NOT_FOUND, topology.no_gpu_host(identity.host))
    had_one = identity.host in edit.state.records.identities
    edit.write(Changes(identities={identity.host: identity}))
    cause = "its key was replaced" if had_one else "it was given a certificate"
    edit.log(Kind.HOST_ENROLLED, f"host:{identity.host}", cause, key=identity.key_digest)


def renew_identities(edit: Edit, command: RenewIdentities) -> None:
    for renewed in command.identities:
        current = edit.state.records.identities.get(renewed.host)
        if current and current.key_digest == renewed.key_digest:
            edit.write(Changes(identities={renewed.host: renewed}))


def revoke_identity(edit: Edit, command: RevokeIdentity) -> None:
    """Also of a host that has left the fabric, which might return."""
    topology = edit.state.planner.topology
    if identity := edit.state.records.identities.get(command.host):
        edit.write(Changes(identities={command.host: None}))
        cause = "its key is no longer accepted"
        edit.log(Kind.HOST_REVOKED, f"host:{command.host}", cause, key=identity.key_digest)
    elif command.host not in topology.host_index:
        raise Refusal(Why.NOT_FOUND, topology.no_gpu_host(command.host))
