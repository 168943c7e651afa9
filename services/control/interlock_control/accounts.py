"""Tenants, tokens and hosts' identities."""

from dataclasses import asdict

from interlock_control.commands import AddToken, Enrol, Refusal, RevokeToken, SetTenant, Why
from interlock_control.events import Kind
from interlock_control.records import Changes, Role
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


def enrol(edit: Edit, command: Enrol) -> None:
    topology = edit.state.planner.topology
    if command.host not in topology.host_index:
        raise Refusal(Why.NOT_FOUND, topology.no_gpu_host(command.host))
    cause = "it was given a certificate"
    edit.log(Kind.HOST_ENROLLED, f"host:{command.host}", cause, serial=command.serial)


def revoke_token(edit: Edit, command: RevokeToken) -> None:
    tokens = edit.state.records.tokens
    token = tokens.get(command.token_id)
    if token is None:
        raise Refusal(Why.NOT_FOUND, f"there is no token {quoted(command.token_id)}")
    if token.role is Role.ADMIN and sum(other.role is Role.ADMIN for other in tokens.values()) == 1:
        raise Refusal(Why.LAST_ADMIN, "this is the last admin token; create another first")
    edit.write(Changes(tokens={token.id: None}))
    edit.log(Kind.TOKEN_REVOKED, f"token:{token.id}", f"it had the role {token.role}", token.tenant)
