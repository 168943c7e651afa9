"""How much of a cut can be booked under ECMP. The baseline is adaptive routing, which uses all.

One job fills a share of two racks' 32 uplinks a rail with rings, which all send at once. A share
is sound if, on 99 hashes of 100, collisions slow its step by no more than the default 4%.
"""

from bisect import bisect

import click
import numpy as np

from interlock_admission.demand import DEFAULT_MAX_SLOWDOWN, Axis, Pattern
from interlock_admission.load import all_gpus
from interlock_replay.network.network import Network
from interlock_replay.network.phases import Behaviour, Talk
from interlock_replay.network.routes import Routing
from interlock_replay.policies import INTERLOCK
from interlock_topology.generate import Clos, generate
from interlock_topology.topology import Topology
from support.replays import Case, print_figures, print_header, print_row, results

UPLINKS, HASHES = 32, 100


def steps(network, rings, hashes):
    hosts = np.r_[np.arange(rings), UPLINKS + np.arange(rings)]
    behaviour = Behaviour(0.7, (Talk(Axis(2, 8 * rings, Pattern.RING, 1.0), 0.3, 1),))
    for seed in range(hashes):
        network.start("job", behaviour, hosts, (all_gpus(8),) * len(hosts), seed)
        yield network.new_paces()["job"].step_s


def derive():
    topology = Topology(generate(Clos((UPLINKS, 2))))
    adaptive = Network(topology, Routing.ADAPTIVE)
    print_row("Queue pairs", "Sound share", "Slowdown with all booked, p50 and p99")
    for queue_pairs in (1, 4, 8, 16, 32, 64):
        network = Network(topology, Routing.ECMP, queue_pairs)

        def slowdowns(rings, network=network):
            ideal = next(steps(adaptive, rings, 1))
            return np.percentile(list(steps(network, rings, HASHES)), [50, 99]) / ideal - 1

        shares = range(1, UPLINKS + 1)
        sound = bisect(shares, DEFAULT_MAX_SLOWDOWN, key=lambda rings: slowdowns(rings)[1])
        print_row(
            queue_pairs, f"{sound / UPLINKS:.2f}", "{:.0%} and {:.0%}".format(*slowdowns(UPLINKS))
        )


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--seeds", default=2, help="For whole replays under ECMP.")
@click.option("--queue-pairs", default=16)
@click.option("--usable-fraction", default=0.4)
def main(seeds, queue_pairs, usable_fraction):
    derive()
    hashed = {"routing": Routing.ECMP, "queue_pairs": queue_pairs}
    cases = [
        Case("8x128", INTERLOCK, **hashed),
        Case("8x128", INTERLOCK, **hashed, usable_fraction=usable_fraction),
        Case("8x128", "kueue-bestfit", **hashed),
    ]
    print_header("Policy", "usable_fraction")
    for case, figures, _ in results(cases if seeds else [], seeds):
        print_figures(figures, case.policy, case.usable_fraction)


if __name__ == "__main__":
    main()
