"""interlock gateway"""

from functools import partial

import click
import uvloop

from interlock import Client, InterlockError, Refused
from interlock_agent.daemon import run_until_signalled
from interlock_cli.configuring import configurable
from interlock_cli.logs import log_options
from interlock_cli.output import refusing
from interlock_gateway.listening import Address, CannotStart
from interlock_gateway.standalone import Credentials, NotNow, Standalone


@configurable
@click.command()
@click.option("--server", metavar="URL[,URL]", help="The replicas. By default INTERLOCK_SERVER.")
@click.option("--redis", metavar="URL", required=True, help="The same as the replicas have.")
@click.option("--grpc", metavar="HOST:PORT", required=True, help="For node agents.")
@click.option("--http", metavar="HOST:PORT", help="For /metrics. By default there is none.")
@click.option("--tls", is_flag=True, help="Demand hosts' certificates on loopback too.")
@click.option("--no-auth", is_flag=True, help="For replicas with it. On loopback addresses only.")
@log_options
def gateway(
    server: str | None, redis: str, grpc: str, http: str | None, tls: bool, no_auth: bool
) -> None:
    """Hold agents' streams for the leader, and pass on what changes over Redis.

    It stores nothing. INTERLOCK_TOKEN must be a token with the role gateway.
    """
    with refusing(CannotStart, InterlockError), Client(server, timeout_s=5, retry_s=2) as client:
        address, metrics_at = Address.parse(grpc, "--grpc"), http and Address.parse(http, "--http")
        if no_auth and not address.is_loopback():
            raise CannotStart(f"--no-auth is for loopback addresses only; --grpc is {address}")
        if no_auth and tls:
            raise CannotStart("--no-auth and --tls exclude each other")
        mutual_tls = tls or not address.is_loopback()
        standalone = Standalone(address, redis, mutual_tls, partial(_ask, client))
        run_until_signalled(standalone.run(metrics_at or None), uvloop.new_event_loop)


def _ask(client: Client, signing_request: str) -> Credentials:
    try:
        given = client._gateway_credentials(signing_request)
    except InterlockError as error:
        if isinstance(error, Refused) and error.status < 500 and error.status != 429:
            raise CannotStart(f"the server refused this gateway: {error}") from None
        raise NotNow(str(error)) from None
    pems = given.certificate.encode(), given.authority.encode()
    return Credentials(given.cluster_id, given.token_id, bytes.fromhex(given.bus_key), *pems)
