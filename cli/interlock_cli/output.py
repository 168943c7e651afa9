"""Tables for people and JSON for scripts. Users' text is never read as markup."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

import click
from rich.cells import cell_len

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


@contextmanager
def refusing(*kinds: type[Exception]) -> Iterator[None]:
    """These end the command with their message, not a traceback."""
    try:
        yield
    except kinds as error:
        raise click.ClickException(plain(error)) from None


def plain(value: object) -> str:
    """On one line, with nothing that a terminal would act on."""
    text = "-" if value is None or value == "" else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line a row, never wrapped or cut, so that grep and awk work on it."""
    header, *lines = _aligned([headings, *rows])
    click.secho(header, bold=True)
    for line in lines:
        click.echo(line)


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    for line in _aligned([field for field in fields if field[1] not in (None, "")]):
        click.echo(line)


def rate(gbps: float | None) -> str | None:
    return None if gbps is None else f"{gbps:,.3f}".rstrip("0").rstrip(".")


def moment(seconds: float | None) -> str | None:
    return None if seconds is None else f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"


def _aligned(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]
