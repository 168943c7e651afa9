"""Without tokens, any page in a browser on this machine could otherwise send commands."""

import ipaddress
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from interlock_server.rest.access import forbidden
from interlock_topology.names import quoted

_FROM_BROWSERS = ("origin", "referer", "sec-fetch-site", "accept-language")


def refuse_other_sites(headers: Headers) -> None:
    if (origin := headers.get("origin")) is not None:
        try:
            own = urlsplit(origin).netloc == headers.get("host")
        except ValueError:
            own = False
        if not own:
            raise forbidden("a server without tokens takes no request from another site's page")


def refuse_rebinding(headers: Headers, own_names: Collection[str]) -> None:
    """A site that points its name at this machine is the same origin, but shows in `Host`.

    Only browsers are refused, so that other programs may go on using any name.
    """
    is_browser = headers.get("user-agent", "").startswith("Mozilla/") or any(
        name in headers for name in _FROM_BROWSERS
    )
    if is_browser and not _is_own(host := headers.get("host", ""), own_names):
        raise forbidden(
            f"a server without tokens answers no browser as {quoted(host)}; "
            "use localhost, or start it with --allow-host"
        )


def _is_own(host: str, own_names: Collection[str]) -> bool:
    try:
        name = (urlsplit(f"//{host}").hostname or "").removesuffix(".")
        if name.rpartition(".")[2] != "localhost" and name not in map(str.lower, own_names):
            ipaddress.ip_address(name)  # which no name server can point elsewhere
    except ValueError:
        return False
    return True
