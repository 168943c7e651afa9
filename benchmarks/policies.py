"""Interlock against the three baselines, under one queue, on the simulated network."""

from itertools import groupby, product

import click
import numpy as np

from interlock_replay.baselines import BASELINES
from interlock_replay.policies import INTERLOCK
from support.replays import FABRICS, Case, print_figures, print_header, results


def verdict(figures, by_seed):
    ours, peers = figures[INTERLOCK], [name for name in figures if name != INTERLOCK]
    least_lost = min(figures[name]["lost_share"] for name in peers)
    quickest = min(peers, key=lambda name: figures[name]["mean_jct_s"])
    changes = np.array(
        [
            own["mean_jct_s"] / other["mean_jct_s"] - 1
            for own, other in zip(by_seed[INTERLOCK], by_seed[quickest], strict=True)
        ]
    )
    return (
        f"co-tenants at p99: {ours['slowdown_p99']:.1%} (target 5%; worst job "
        f"{ours['slowdown_max']:.1%}); lost: {ours['lost_share'] / (least_lost or 1):.2f} of the "
        f"best baseline's {least_lost:.2%} (target 0.25, if that is over 1%); completion: "
        f"{ours['mean_jct_s'] / figures[quickest]['mean_jct_s'] - 1:+.2%} on {quickest} "
        f"(target 0; seeds from {changes.min():+.1%} to {changes.max():+.1%})"
    )


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option(
    "--fabric",
    "fabrics",
    type=click.Choice(list(FABRICS)),
    multiple=True,
    default=["selene", "8x128", "4x256"],
    help="The generated ones are zones x hosts, with 7:1 between zones.",
)
@click.option("--load", "loads", type=float, multiple=True, default=[0.8, 1.2])
@click.option("--seeds", type=click.IntRange(1), default=4)
@click.option("--jobs", default=1000, help="For each seed.")
@click.option("--faults", default=0, help="Of links, and as many of hosts, for each seed.")
@click.option("--trace", help="In the public data, in place of generated jobs.")
@click.option("--within", metavar="LEVEL", help="Jobs wait for one such domain, if they fit one.")
@click.option("--baseline", "baselines", multiple=True, default=list(BASELINES))
def main(fabrics, loads, seeds, jobs, faults, trace, within, baselines):
    policies = INTERLOCK, *baselines
    cases = [
        Case(fabric, policy, load, jobs, trace, within, faults)
        for fabric, load, policy in product(fabrics, ["real"] if trace else loads, policies)
    ]
    print_header("Fabric", "Load", "Policy")
    ended = results(cases, 1 if trace else seeds)
    for (fabric, load), own in groupby(ended, lambda result: (result[0].fabric, result[0].load)):
        figures, by_seed = {}, {}
        for case, in_all, each in own:
            figures[case.policy], by_seed[case.policy] = in_all, each
            print_figures(in_all, fabric, load, case.policy)
        click.echo(verdict(figures, by_seed))


if __name__ == "__main__":
    main()
