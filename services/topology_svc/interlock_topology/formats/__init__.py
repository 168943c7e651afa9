"""Reads a fabric from any format that is known, which it tells from the content."""

import re
from collections.abc import Callable
from pathlib import Path

from interlock_topology.errors import InputError
from interlock_topology.formats import host_table, ibnetdiscover, native, slurm
from interlock_topology.formats.reading import Assumptions, Reading
from interlock_topology.formats.text import read_text

__all__ = ["Assumptions", "Reading", "parse_fabric", "read_fabric"]

_Reader = Callable[[str, Assumptions], Reading]


def _refuse(message: str) -> _Reader:
    def reader(text: str, assumptions: Assumptions) -> Reading:
        raise InputError(message)

    return reader


def _line(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"^[ \t]*+(?:{pattern})", re.MULTILINE | re.IGNORECASE)


_SIGNS: tuple[tuple[re.Pattern[str], _Reader], ...] = (
    (re.compile(r'\A\s*+(?:\{|//.*\s*+\{|\[\s*+[\[\]{"0-9])'), native.read_json),
    (_line(r"(?:SwitchName|BlockName)[ \t]*="), slurm.read),
    (_line(r'(?:Switch|Ca|Hca)[ \t]+\d+[ \t]+"'), ibnetdiscover.read),
    (
        _line(r"(?:CA|SW)[ \t]+\d+[ \t]+\d+[ \t]+0x"),
        _refuse(
            "this is a ports report (ibnetdiscover -p), which is not read yet; "
            "run ibnetdiscover without -p"
        ),
    ),
    (
        _line(r"-[ \t]+topology[ \t]*:"),
        _refuse("this is Slurm's topology.yaml, which is not read yet; give topology.conf"),
    ),
    (
        _line(r"""\{?["']?(?:switches|links|hosts)["']?[ \t]*:[ \t]*+(?:$|[\[#&])"""),
        native.read_yaml,
    ),
)


def parse_fabric(text: str, assumptions: Assumptions | None = None) -> Reading:
    if not text.strip():
        raise InputError("the file is empty")
    reader = next((reader for sign, reader in _SIGNS if sign.search(text)), host_table.read)
    return reader(text, assumptions or Assumptions())


def read_fabric(path: Path, assumptions: Assumptions | None = None) -> Reading:
    try:
        return parse_fabric(read_text(path), assumptions)
    except InputError as error:
        raise error.at(str(path)) from None
