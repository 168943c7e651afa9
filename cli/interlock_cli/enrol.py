"""interlock enrol"""

from pathlib import Path

import click

from interlock import Client
from interlock_agent.identity import Identity, default_state_dir, save_identity
from interlock_cli.output import moment, plain, print_json, refusing
from interlock_cli.remote import remote
from interlock_gateway.keys import key_pem, new_key, signing_request


@click.command()
@click.argument("host")
@click.option(
    "--state-dir", type=click.Path(path_type=Path), help="The agent's, if it is not the default."
)
@remote
def enrol(client: Client, host: str, state_dir: Path | None, as_json: bool) -> None:
    """Get this host the identity that its agent needs. Its key never leaves it.

    HOST is its name in the fabric. The token needs the role enroller or admin.
    """
    key = new_key()
    signed = client.enrol(host, signing_request=signing_request(key))
    identity = Identity(key_pem(key), signed.certificate.encode(), signed.authority.encode())
    with refusing(OSError):
        path = save_identity(state_dir or default_state_dir(), host, identity)
    if as_json:
        print_json({"host": host, "path": str(path), "expires_at": signed.expires_at})
    else:
        click.echo(plain(f"{host} is enrolled until {moment(signed.expires_at)}, in {path}."))
