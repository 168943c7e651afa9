"""What each replica does with a request before the leader is troubled with it."""

import time
from collections import OrderedDict
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from interlock_gateway.proof import bearer_secret, token_digest
from interlock_server.cluster.replica import Replica
from interlock_server.leader import Unavailable
from interlock_server.limits import MOST_ACCOUNTS, SECONDS_PER_REQUEST, Account, Limiter, OverLimit
from interlock_server.metering import metered
from interlock_server.rest.browsers import refuse_rebinding
from interlock_server.rest.problems import Problem, as_problem, unavailable

_MOST_WAITING = 1024


class Porch:
    """A stranger has no token that this replica has seen accepted, and is known by its address."""

    def __init__(self, app: ASGIApp, replica: Replica, on_refusal: Callable[[str], None]) -> None:
        self._app = app
        self._replica = replica
        self._settings = settings = replica.settings
        self._on_refusal = on_refusal
        self._strangers = Limiter(settings.limits, time.monotonic)
        self._accepted: OrderedDict[str, None] = OrderedDict()  # digests, the latest last
        self._own_names = {settings.http.host, *settings.allowed_hosts}
        # Those that wait for a leader must leave connections for the probes.
        self._seats = min(_MOST_WAITING, settings.most_connections() // 2)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        try:
            if self._settings.no_auth:
                refuse_rebinding(headers, self._own_names)
                await self._pass_on(scope, receive, send)
            elif scope["path"].startswith("/v1/"):
                await self._with_token(headers, scope, receive, send)
            else:
                await self._without_token(scope, receive, send)
        except (Problem, OverLimit, Unavailable) as refusal:
            await as_problem(refusal).response()(scope, receive, send)

    async def _with_token(
        self, headers: Headers, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """Only a 401 is charged, so callers behind one proxy do not share a limit."""
        digest = token_digest(bearer_secret(headers.get("authorization", "")) or "")
        if digest not in self._accepted:
            self._require_balance(self._account("tokens", scope))

        async def noting(message: Message) -> None:
            if (status := message.get("status")) == 401:
                self._accepted.pop(digest, None)
                self._account("tokens", scope).spend(1)
            elif status and status < 500:
                self._accepted[digest] = None
                self._accepted.move_to_end(digest)
                if len(self._accepted) > MOST_ACCOUNTS:
                    self._accepted.popitem(last=False)
            await send(message)

        await self._pass_on(scope, receive, noting)

    async def _without_token(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A probe is never refused, since it may share its address with a flood."""
        if scope["path"] == "/healthz":
            return await self._app(scope, receive, send)
        is_probe = scope["path"] == "/readyz"
        account = self._account("probes" if is_probe else "pages", scope)
        if is_probe and account.wait_s(1):
            return await self._own_readiness()(scope, receive, send)
        self._require_balance(account)
        account.spend(1)
        answering = self._app(scope, receive, send)
        return await metered(answering, lambda took_s: account.spend(took_s / SECONDS_PER_REQUEST))

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith("/v1/") and not self._replica.is_ready():
            await self._wait_for_leader()
        await self._app(scope, receive, send)

    async def _wait_for_leader(self) -> None:
        """Raises Unavailable, at once if too many wait already."""
        self._seats -= 1
        try:
            await self._replica.ask_leader(_nothing, _nothing, patient=self._seats >= 0)
        finally:
            self._seats += 1

    def _own_readiness(self) -> Response:
        if self._replica.is_ready():
            return JSONResponse({"status": "ready"})
        return unavailable("no leader that can decide is in reach").response()

    def _account(self, kind: str, scope: Scope) -> Account:
        """One for each kind, so that polling keeps no new token out."""
        address, _ = scope.get("client") or ("", 0)
        return self._strangers.account(f"{kind} {address:.64}")  # a proxy may give any text

    def _require_balance(self, account: Account) -> None:
        if wait_s := account.wait_s(1):
            self._on_refusal("strangers")
            raise OverLimit("too many requests without a valid token come from here", wait_s)


async def _nothing(_: object) -> None:
    pass
