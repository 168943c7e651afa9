"""Takes the usual submission straight to its route, since FastAPI's way costs more than placing it.

Any other request goes the long way, and so does one that is not valid, so FastAPI words the error.
"""

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from interlock import api
from interlock_server.rest import jobs
from interlock_server.rest.access import SUBMITTERS, Caller
from interlock_server.rest.problems import EXPECTED, as_problem

(_ROUTE,) = (
    route
    for route in jobs.router.routes
    if isinstance(route, APIRoute) and route.endpoint is jobs.submit_job
)


class Express:
    """It stands behind the gate, which has checked the token and the limits, and read the body."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (request := _usual_submission(scope)) is None:
            return await self._app(scope, receive, send)
        scope["route"] = _ROUTE
        try:
            response = await _submit(Request(scope).state.caller, request)
        except EXPECTED as error:
            response = as_problem(error).response()
        return await response(scope, receive, send)


def _usual_submission(scope: Scope) -> api.JobRequest | None:
    if (scope["method"], scope["path"], scope["query_string"]) != ("POST", _ROUTE.path, b""):
        return None
    try:
        return api.JobRequest.model_validate(Request(scope).state.document)
    except ValidationError:
        return None


async def _submit(caller: Caller, request: api.JobRequest) -> Response:
    head = Response(status_code=_ROUTE.status_code or 200)
    del head.headers["content-length"]
    job = await jobs.submit_job(caller.require_role(SUBMITTERS), request, head)
    body = job.model_dump_json(by_alias=True)
    return Response(body, head.status_code, head.headers, "application/json")
