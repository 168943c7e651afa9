"""What happens before a route sees a request: the token is checked, and then the body's limits."""

from urllib.parse import urlencode, urlsplit

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from interlock_server.metrics import Metrics
from interlock_server.rest.access import authenticate, forbidden
from interlock_server.rest.problems import Problem, too_large
from interlock_server.service import Service
from interlock_topology.errors import InputError
from interlock_topology.formats.documents import load_json

MAX_BODY_BYTES = 4 * 2**20
MAX_BODY_CONTAINERS = 1_024

_READS_ITS_OWN_BODY = "/v1/fabric"
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


async def read_body(request: Request, limit: int) -> bytes:
    declared = request.headers.get("content-length", "")
    if declared.isdigit() and int(declared) > limit:
        raise too_large(limit)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large(limit)
    return bytes(body)


class Gate:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith("/v1/"):
            return await self._app(scope, receive, send)

        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path_format", "none")
                method = scope["method"] if scope["method"] in _METHODS else "other"
                self._metrics.requests.labels(method, route, message["status"]).inc()
            await send(message)

        try:
            receive = await self._admit(Request(scope, receive))
        except ClientDisconnect:
            return None
        except Problem as problem:
            return await problem.response()(scope, receive, counting)
        return await self._app(scope, receive, counting)

    async def _admit(self, request: Request) -> Receive:
        service: Service = request.state.service
        request.state.caller = authenticate(service, request.headers.get("authorization", ""))
        if service.settings.no_auth:
            _refuse_other_sites(request)
        scope = request.scope
        if scope["query_string"]:  # `?state=&tenant=` filters nothing
            given = [pair for pair in request.query_params.multi_items() if pair[1]]
            scope["query_string"] = urlencode(given).encode()
        if request.method in ("GET", "DELETE") or scope["path"] == _READS_ITS_OWN_BODY:
            return request.receive

        body = _checked_json(await read_body(request, MAX_BODY_BYTES))
        # It is JSON whatever the header says, so that a bare `curl -d` works.
        others = [header for header in scope["headers"] if header[0] != b"content-type"]
        scope["headers"] = [*others, (b"content-type", b"application/json")]
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await request.receive()

        return replay


def _refuse_other_sites(request: Request) -> None:
    """Without tokens, any page in a browser on this machine could otherwise send commands."""
    if (origin := request.headers.get("origin")) is not None:
        try:
            own = urlsplit(origin).netloc == request.headers.get("host")
        except ValueError:
            own = False
        if not own:
            raise forbidden("a server without tokens takes no request from another site's page")


def _checked_json(body: bytes) -> bytes:
    try:
        text = body.decode("utf-8-sig").strip()
        if text:
            load_json(text, MAX_BODY_CONTAINERS)
    except UnicodeDecodeError:
        raise Problem(422, "invalid_json", "the body is not UTF-8 text") from None
    except InputError as error:
        raise Problem(422, "invalid_json", f"body: {error}") from None
    return text.encode()
