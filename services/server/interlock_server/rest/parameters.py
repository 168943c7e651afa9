"""Query parameters that several routes take, and the refusal of those that none does."""

from typing import Annotated

from fastapi import Query, Request

from interlock_server.rest.problems import invalid
from interlock_topology.names import quoted

Limit = Annotated[int, Query(ge=1, le=1000)]
Wait = Annotated[float, Query(ge=0, le=300, description="The most seconds to wait for.")]


async def refuse_unknown_parameters(request: Request) -> None:
    """Or a misspelled `dry_run` would really submit the job."""
    if request.query_params:
        known = [parameter.alias for parameter in request.scope["route"].dependant.query_params]
        for name in request.query_params:
            if name not in known:
                takes = f"this route takes {', '.join(known) or 'none'}"
                raise invalid(quoted(name)[1:-1], f"unknown query parameter; {takes}")
