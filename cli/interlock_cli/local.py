"""Flags that the commands which read a fabric file, or run the queue, share."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import click

from interlock_cli.options import Function, duration, names, positive, ratios, several
from interlock_cli.output import refusing
from interlock_topology.errors import InputError
from interlock_topology.formats import Assumptions
from interlock_topology.formats.slurm_nodes import read_nodes

_COUNT = click.IntRange(1, 1024)

hardware_options = several(
    click.option("--gpus-per-host", type=_COUNT, metavar="N", help="By default 8."),
    click.option("--gpu-type", metavar="NAME", help="For hosts that have none."),
    click.option("--nics-per-host", type=_COUNT, metavar="N", help="By default one a GPU."),
    click.option("--nic-gbps", type=positive, metavar="RATE", help="By default 400."),
    click.option(
        "--oversubscription",
        type=ratios,
        metavar="R,R",
        help="Downlinks over uplinks, for racks, zones and so on, as in 1,7. By default 1.",
    ),
)
_reading_options = several(
    click.option(
        "--usable-fraction",
        type=positive,
        metavar="F",
        help="The share of a cut's rate that may be booked. By default 1.",
    ),
    click.option(
        "--min-nics",
        type=_COUNT,
        metavar="N",
        help="In a dump, hosts with fewer have no GPUs. By default half the usual number.",
    ),
    click.option(
        "--tiers",
        type=names,
        metavar="A,B",
        help="A CSV's switch columns, or the nodes' label keys, the lowest first.",
    ),
    click.option(
        "--topology", metavar="NAME", help="In a topology.yaml. By default the cluster's default."
    ),
    click.option(
        "--nodes",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="The output of `scontrol show nodes`, for each host's GPUs and partitions.",
    ),
)
queue_options = several(
    click.option(
        "--patience",
        type=duration,
        metavar="TIME",
        default="30m",
        show_default=True,
        help="How long later jobs may pass the first one that waits.",
    ),
    click.option(
        "--promote-after",
        type=duration,
        metavar="TIME",
        default="1d",
        show_default=True,
        help="The wait after which a job goes ahead of every priority.",
    ),
)


def with_assumptions(command: Function) -> Function:
    """Adds the flags for what a file does not say, and passes them as `assumptions`."""

    @hardware_options
    @_reading_options
    @functools.wraps(command)
    def collected(*positional: Any, **arguments: Any) -> None:
        given = {field.name: arguments.pop(field.name) for field in dataclasses.fields(Assumptions)}
        if given["nodes"] is not None:
            with refusing(InputError):
                given["nodes"] = read_nodes(given["nodes"])
        command(*positional, assumptions=Assumptions(**given), **arguments)

    return collected
