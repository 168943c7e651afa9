"""A typed client for the REST API."""

import math
import os
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, Literal, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from interlock import api
from interlock.errors import InterlockError, Refused, Unreachable

DEFAULT_SERVER = "http://127.0.0.1:7400"

_LONGEST_WAIT_S = 30.0
_PAGE = 1000
_FABRIC_TIMEOUT_S = 300.0
_RENEWALS_PER_LEASE = 3

_Model = TypeVar("_Model", bound=BaseModel)


class Client:
    """Talks to one server. Safe to share between threads.

    `server` and `token` default to INTERLOCK_SERVER and INTERLOCK_TOKEN. A request that gets no
    answer, or a 503, is sent again for up to `retry_s` seconds.
    """

    def __init__(
        self,
        server: str | None = None,
        token: str | None = None,
        *,
        timeout_s: float = 30.0,
        retry_s: float = 10.0,
    ) -> None:
        server = server or os.environ.get("INTERLOCK_SERVER") or DEFAULT_SERVER
        token = (token or os.environ.get("INTERLOCK_TOKEN") or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise InterlockError("the token has a character that no token has")
        self._server = server if "://" in server else f"http://{server}"
        self._timeout_s = timeout_s
        self._retry_s = retry_s
        try:
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            self._http = httpx.Client(base_url=self._server, headers=headers)
        except httpx.InvalidURL as error:
            raise InterlockError(f"{server!r} is not a server's address: {error}") from None
        if self._http.base_url.scheme not in ("http", "https") or not self._http.base_url.host:
            raise InterlockError(f"{server!r} is not a server's address, such as {DEFAULT_SERVER}")

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()

    def submit(self, request: api.JobRequest, *, dry_run: bool = False) -> api.Job:
        """The job, admitted or queued. Sending the same request again is safe."""
        return self._call(api.Job, "POST", "/jobs", request, dry_run=dry_run or None)

    def job(self, job_id: str) -> api.Job:
        return self._call(api.Job, "GET", _path("jobs", job_id))

    def jobs(self, *, state: str | None = None, tenant: str | None = None) -> Iterator[api.Job]:
        """In order of arrival."""
        cursor = None
        while True:
            page = self._call(
                api.JobPage, "GET", "/jobs", state=state, tenant=tenant, limit=_PAGE, cursor=cursor
            )
            yield from page.items
            if (cursor := page.next_cursor) is None:
                return

    def wait(self, job_id: str, timeout_s: float | None = None) -> api.Job:
        """Blocks while the job is queued, and keeps its lease alive. On a timeout it still is."""
        deadline = math.inf if timeout_s is None else time.monotonic() + timeout_s
        job = self.job(job_id)
        while job.state == "queued" and (left := deadline - time.monotonic()) > 0:
            if job.lease_s:
                self._renew_if_allowed(job_id)
                left = min(left, job.lease_s / _RENEWALS_PER_LEASE)
            job = self._call(api.Job, "GET", _path("jobs", job_id), wait=min(left, _LONGEST_WAIT_S))
        return job

    def renew(self, job_id: str, *, candidates: Sequence[str] | None = None) -> api.Job:
        patch = api.JobPatch(candidates=None if candidates is None else list(candidates))
        return self._call(api.Job, "PATCH", _path("jobs", job_id), patch)

    def release(self, job_id: str) -> api.Job:
        return self._call(api.Job, "DELETE", _path("jobs", job_id))

    def set_tenant(
        self,
        name: str,
        *,
        priority: int,
        max_gpus: int | None = None,
        ceiling_gbps: float | None = None,
    ) -> api.Tenant:
        """Creates the tenant, or replaces all its settings."""
        body = api.TenantRequest(priority=priority, max_gpus=max_gpus, ceiling_gbps=ceiling_gbps)
        return self._call(api.Tenant, "PUT", _path("tenants", name), body)

    def tenant(self, name: str) -> api.Tenant:
        return self._call(api.Tenant, "GET", _path("tenants", name))

    def tenants(self) -> list[api.Tenant]:
        return self._call(api.TenantList, "GET", "/tenants").items

    def create_token(
        self,
        role: Literal["admin", "scheduler", "tenant", "viewer", "enroller"],
        *,
        tenant: str | None = None,
        label: str | None = None,
    ) -> api.NewToken:
        """Never sent twice, since each sending makes a token."""
        body = api.TokenRequest(role=role, tenant=tenant, label=label)
        response = self._send("POST", "/tokens", content=_json(body), retry=False)
        return self._parse(api.NewToken, response)

    def tokens(self) -> list[api.Token]:
        return self._call(api.TokenList, "GET", "/tokens").items

    def revoke_token(self, token_id: str) -> None:
        self._send("DELETE", _path("tokens", token_id))

    def host(self, name: str) -> api.Host:
        return self._call(api.Host, "GET", _path("hosts", name))

    def hold(self, host: str, *, owner: str, cause: str) -> api.Host:
        """Keeps new jobs off the host. Those on it go on."""
        body = api.HoldRequest(cause=cause)
        return self._call(api.Host, "PUT", _path("hosts", host, "holds", owner), body)

    def lift_hold(self, host: str, *, owner: str) -> api.Host:
        return self._call(api.Host, "DELETE", _path("hosts", host, "holds", owner))

    def link(self, link_id: str) -> api.Link:
        return self._call(api.Link, "GET", _path("links", link_id))

    def set_link(self, link_id: str, *, gbps: float) -> api.Link:
        return self._call(api.Link, "PATCH", _path("links", link_id), api.LinkPatch(gbps=gbps))

    def agent(self, host: str) -> api.Agent:
        """What the host's agent reports and holds. Refused if none is connected."""
        return self._call(api.Agent, "GET", _path("hosts", host, "agent"))

    def enrol(self, host: str, *, signing_request: str) -> api.HostCertificate:
        body = api.EnrolRequest(signing_request=signing_request)
        return self._call(api.HostCertificate, "POST", _path("hosts", host, "certificate"), body)

    def set_reservation(
        self,
        name: str,
        *,
        tenant: str,
        domain: str,
        gbps: float,
        level: str | None = None,
        starts_at: float | None = None,
        ends_at: float | None = None,
    ) -> api.Reservation:
        """Keeps `gbps` of the domain's uplinks for the tenant, or replaces such a reservation."""
        body = api.ReservationRequest(
            tenant=tenant,
            domain=domain,
            gbps=gbps,
            level=level,
            starts_at=starts_at,
            ends_at=ends_at,
        )
        return self._call(api.Reservation, "PUT", _path("reservations", name), body)

    def reservation(self, name: str) -> api.Reservation:
        return self._call(api.Reservation, "GET", _path("reservations", name))

    def reservations(self) -> list[api.Reservation]:
        return self._call(api.ReservationList, "GET", "/reservations").items

    def delete_reservation(self, name: str) -> None:
        self._send("DELETE", _path("reservations", name))

    def lanes(self) -> api.LaneTable:
        return self._call(api.LaneTable, "GET", "/lanes")

    def set_lanes(
        self, lanes: Sequence[api.LaneRequest], *, lossless: bool = True, arbitrated: bool = False
    ) -> api.LaneTable:
        body = api.LaneTableRequest(lanes=list(lanes), lossless=lossless, arbitrated=arbitrated)
        return self._call(api.LaneTable, "PUT", "/lanes", body)

    def loop(self) -> api.Loop:
        return self._call(api.Loop, "GET", "/loop")

    def set_loop(self, *, frozen: bool) -> api.Loop:
        return self._call(api.Loop, "PATCH", "/loop", api.LoopPatch(frozen=frozen))

    def what_if(
        self, *, links: Sequence[str] = (), switches: Sequence[str] = ()
    ) -> api.DrainPreview:
        """What draining these would do to the running jobs. It changes nothing."""
        body = api.DrainRequest(links=list(links), switches=list(switches))
        return self._call(api.DrainPreview, "POST", "/loop/what-if", body)

    def fabric(self) -> str:
        """The fabric file, as JSON."""
        return self._send("GET", "/fabric").text

    def replace_fabric(self, file: bytes, *, force: bool = False) -> api.FabricSummary:
        """`file` is the content of a fabric file, which may be gzipped."""
        query = {"force": force or None}
        response = self._send("PUT", "/fabric", query, file, extra_s=_FABRIC_TIMEOUT_S)
        return self._parse(api.FabricSummary, response)

    def events(
        self,
        *,
        after: int = 0,
        tenant: str | None = None,
        job: str | None = None,
        follow: bool = False,
    ) -> Iterator[api.Event]:
        """In order and without gaps. With `follow` it goes on to wait for new ones."""
        wait = _LONGEST_WAIT_S if follow else None
        while True:
            query = {"after": after, "tenant": tenant, "job": job, "limit": _PAGE, "wait": wait}
            page = self._call(api.EventPage, "GET", "/events", **query)
            yield from page.items
            if not follow and len(page.items) < _PAGE:
                return
            after = page.next_after

    def _renew_if_allowed(self, job_id: str) -> None:
        """A viewer may wait too, and the job may just have been released."""
        try:
            self.renew(job_id)
        except Refused as refusal:
            if refusal.code not in ("forbidden", "wrong_state"):
                raise

    def _call(
        self,
        answer: type[_Model],
        method: str,
        path: str,
        body: BaseModel | None = None,
        /,
        **query: Any,
    ) -> _Model:
        content = None if body is None else _json(body)
        return self._parse(answer, self._send(method, path, query, content, query.get("wait") or 0))

    def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        content: bytes | None = None,
        extra_s: float = 0,
        *,
        retry: bool = True,
    ) -> httpx.Response:
        params = {key: value for key, value in (query or {}).items() if value is not None}
        is_json = content is not None and path != "/fabric"
        headers = {"Content-Type": "application/json"} if is_json else {}
        timeout = httpx.Timeout(self._timeout_s + extra_s, connect=self._timeout_s)
        deadline, pause = None, 0.05
        while True:
            try:
                response = self._http.request(
                    method,
                    f"/v1{path}",
                    params=params,
                    content=content,
                    headers=headers,
                    timeout=timeout,
                )
            except httpx.RequestError as error:
                failure: InterlockError = Unreachable(f"no answer from {self._server}: {error}")
            else:
                if response.is_success:
                    return response
                failure = Refused(_problem(response))
                if response.status_code not in (502, 503, 504):
                    raise failure
            deadline = deadline or time.monotonic() + self._retry_s
            if not retry or time.monotonic() + pause > deadline:
                raise failure
            time.sleep(random.uniform(pause / 2, pause))
            pause = min(2 * pause, 2.0)

    def _parse(self, answer: type[_Model], response: httpx.Response) -> _Model:
        try:
            return answer.model_validate_json(response.content)
        except ValidationError:
            raise InterlockError(f"{self._server} does not answer as Interlock does") from None


def _json(body: BaseModel) -> bytes:
    # Leaving defaults out lets a newer client talk to an older server.
    return body.model_dump_json(exclude_defaults=True).encode()


def _path(*parts: str) -> str:
    if "" in parts:
        raise InterlockError("a name is empty")
    # Dots are escaped too, or a name such as ".." would lead to another route.
    return "".join("/" + quote(part, safe="").replace(".", "%2E") for part in parts)


def _problem(response: httpx.Response) -> api.Problem:
    try:
        return api.Problem.model_validate_json(response.content)
    except ValidationError:
        status, title = response.status_code, response.reason_phrase
        detail = f"{response.url} answered {status} {title}"
        return api.Problem(title=title, status=status, detail=detail, code="http_error")
