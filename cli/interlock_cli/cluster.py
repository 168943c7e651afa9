"""interlock cluster"""

import click

from interlock import Client, Cluster
from interlock_cli.output import moment, print_fields, print_json, print_table
from interlock_cli.remote import remote


@click.group()
def cluster() -> None:
    """Show the replicas and gateways, or hand leadership over."""


@cluster.command()
@remote
def show(client: Client, as_json: bool) -> None:
    """Show the leader, and the standbys and gateways that are linked to it."""
    _print_cluster(client.cluster(), as_json)


@cluster.command()
@remote
def handover(client: Client, as_json: bool) -> None:
    """Have a standby lead, and wait until it does. The leader becomes a standby."""
    _print_cluster(client.hand_over(), as_json)


def _print_cluster(answer: Cluster, as_json: bool) -> None:
    if as_json:
        print_json(answer.model_dump())
        return
    print_fields([("Cluster", answer.cluster_id), ("Epoch", answer.epoch)])
    click.echo()
    print_table(
        ("NAME", "KIND", "AGENTS", "LINKED"),
        ((one.name, one.kind, one.agents, moment(one.linked_at)) for one in answer.members),
    )
