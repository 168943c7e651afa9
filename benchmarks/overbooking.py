"""What overbooking the uplinks gains and costs. The baseline is a factor of 1."""

import click

from interlock_replay.policies import INTERLOCK
from support.replays import Case, print_figures, print_header, results


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--load", default=1.2)
@click.option("--seeds", type=click.IntRange(1), default=4)
def main(load, seeds):
    cases = [Case("8x128", INTERLOCK, load, overbooking=factor) for factor in (1, 1.5, 3)]
    print_header("Factor")
    for case, figures, _ in results(cases, seeds):
        print_figures(figures, case.overbooking)


if __name__ == "__main__":
    main()
