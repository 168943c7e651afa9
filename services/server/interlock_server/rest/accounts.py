"""/v1/tenants and /v1/tokens"""

from fastapi import APIRouter, Response

from interlock import api
from interlock_admission.tenants import Tenant
from interlock_control.commands import AddToken, Refusal, RevokeToken, SetTenant, Why
from interlock_control.records import Role
from interlock_server import tokens
from interlock_server.rest import answers
from interlock_server.rest.access import Admin, Reader
from interlock_topology.names import quoted

router = APIRouter(tags=["accounts"])


@router.put("/v1/tenants/{name}")
async def set_tenant(caller: Admin, name: api.Name, request: api.TenantRequest) -> api.Tenant:
    """Creates the tenant, or replaces all its settings."""
    tenant = Tenant(name, **request.model_dump())
    await caller.leader.execute(SetTenant(tenant, actor=caller.actor))
    return answers.tenant(caller.leader.view, tenant)


@router.get("/v1/tenants")
async def list_tenants(caller: Reader) -> api.TenantList:
    view = caller.leader.view
    names = sorted(filter(caller.sees, view.records.tenants))
    return api.TenantList(items=[answers.tenant(view, view.records.tenants[n]) for n in names])


@router.get("/v1/tenants/{name}")
async def get_tenant(caller: Reader, name: str) -> api.Tenant:
    view = caller.leader.view
    if name not in view.records.tenants or not caller.sees(name):
        raise Refusal(Why.NOT_FOUND, f"there is no tenant {quoted(name)}")
    return answers.tenant(view, view.records.tenants[name])


@router.post("/v1/tokens", status_code=201)
async def create_token(
    caller: Admin, request: api.TokenRequest, response: Response
) -> api.NewToken:
    """The answer is the only place where the token is ever shown."""
    token, secret = tokens.new_token(
        Role(request.role), request.tenant, request.label, caller.leader.now(), request.expires_in_s
    )
    await caller.leader.execute(AddToken(token, actor=caller.actor))
    response.headers["Cache-Control"] = "no-store"
    return api.NewToken(**answers.token(token).model_dump(), token=secret)


@router.get("/v1/tokens")
async def list_tokens(caller: Admin) -> api.TokenList:
    return api.TokenList(items=list(map(answers.token, caller.leader.view.records.tokens.values())))


@router.delete("/v1/tokens/{token_id}", status_code=204)
async def revoke_token(caller: Admin, token_id: str) -> None:
    await caller.leader.execute(RevokeToken(token_id, actor=caller.actor))
