"""Reading and writing fabric files, for the commands that do."""

import gzip
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from interlock_cli.output import plain, refusing
from interlock_topology.errors import InputError
from interlock_topology.fabric import Fabric
from interlock_topology.formats import (
    Assumptions,
    native,
    node_labels,
    read_fabric,
    slurm,
    slurm_yaml,
)
from interlock_topology.summary import summarise
from interlock_topology.topology import Topology

WRITERS: dict[str, Callable[[Fabric], str]] = {
    "json": native.write_json,
    "yaml": native.write_yaml,
    "slurm": lambda fabric: slurm.write_tree(Topology(fabric)),
    "slurm-block": lambda fabric: slurm.write_blocks(Topology(fabric)),
    "slurm-yaml": lambda fabric: slurm_yaml.write(Topology(fabric)),
    "node-labels": lambda fabric: node_labels.write(Topology(fabric)),
}
_FORMAT_BY_SUFFIX = {".yaml": "yaml", ".yml": "yaml", ".conf": "slurm"}


def warn(warnings: list[str]) -> None:
    for warning in warnings:
        click.echo(f"Warning: {plain(warning)}", err=True)


def read_summarised(file: Path, assumptions: Assumptions) -> tuple[Fabric, dict[str, Any]]:
    with refusing(InputError):
        reading = read_fabric(file, assumptions)
    return reading.fabric, summarise(reading, Topology(reading.fabric))


def write_fabric(fabric: Fabric, to: str | None, output: Path | None) -> None:
    name = output.name.lower() if output else ""
    suffix = Path(name.removesuffix(".gz")).suffix
    with refusing(InputError):
        data = WRITERS[to or _FORMAT_BY_SUFFIX.get(suffix, "json")](fabric).encode()
    if output is None or name == "-":
        click.echo(data, nl=False)
        return
    try:
        _replace_file(output, gzip.compress(data, 6) if name.endswith(".gz") else data)
    except OSError as error:
        raise click.ClickException(plain(f"cannot write {output}: {error.strerror}")) from None


def _replace_file(path: Path, data: bytes) -> None:
    """Slurm may read the file at any moment, so it is never there half written."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)
        return
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(data)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
