"""Reads a fabric from any format that is known, which it tells from the content."""

import re
from collections.abc import Callable
from pathlib import Path

from interlock_topology.errors import InputError
from interlock_topology.formats import (
    host_table,
    ibnetdiscover,
    kubernetes,
    native,
    slurm,
    slurm_yaml,
)
from interlock_topology.formats.documents import load_json, load_yaml
from interlock_topology.formats.ib_dump import Dump, parse_dump
from interlock_topology.formats.ib_linkinfo import parse_linkinfo
from interlock_topology.formats.ib_ports import parse_ports
from interlock_topology.formats.reading import Assumptions, Reading
from interlock_topology.formats.text import read_text

__all__ = ["Assumptions", "Reading", "parse_fabric", "read_fabric"]

_Reader = Callable[[str, Assumptions], Reading]

_HEAD = 2**16  # nearly always enough to tell by
_JSON = re.compile(r'\A\s*+(?:\{|//.*+\s*+\{|\[\s*+[\[\]{"0-9])')
_DOCUMENT_START = re.compile(
    r"""^[ \t]*+(?:[{#%]|\[[ \t]*+(?:\{|$)|---|-\s|["']?\w++["']?:(?:\s|$))""", re.MULTILINE
)
_PROMPT = re.compile(r"(?:\[[^\]]*+\]|[\w@:~/.-]*+) ?[$#]")


def _refuse(message: str) -> _Reader:
    def reader(text: str, assumptions: Assumptions) -> Reading:
        raise InputError(message)

    return reader


def _scan(parse: Callable[[str], Dump], format_name: str) -> _Reader:
    return lambda text, assumptions: ibnetdiscover.read(parse(text), assumptions, format_name)


def _read_json(text: str, assumptions: Assumptions) -> Reading:
    document = load_json(text)
    if kubernetes.has_nodes(document):
        return kubernetes.read([document], assumptions, is_yaml=False)
    if slurm_yaml.is_topology_list(document):
        return _read_yaml(text, assumptions)
    return native.read(document, assumptions, "json")


def _read_yaml(text: str, assumptions: Assumptions) -> Reading:
    yaml = load_yaml(text)
    if yaml.documents and kubernetes.has_nodes(yaml.documents[0]):
        return kubernetes.read(yaml.documents, assumptions, is_yaml=True)
    if slurm_yaml.is_topology_list(yaml.only()):
        return slurm_yaml.read(yaml.only(), yaml.line_of, assumptions)
    return native.read(yaml.only(), assumptions, "yaml")


def _read_pasted(text: str, assumptions: Assumptions) -> Reading:
    """A command's output, perhaps with a title or the shell's prompts around it."""
    start = match.start() if (match := _DOCUMENT_START.search(text)) else 0
    body, _, last = text[start:].rstrip().rpartition("\n")
    text = "\n" * text.count("\n", 0, start) + (body if _PROMPT.fullmatch(last) else text[start:])
    return (_read_json if _JSON.match(text) else _read_yaml)(text, assumptions)


def _line(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"^[ \t]*+(?:{pattern})", re.MULTILINE | re.IGNORECASE)


def _key(names: str, value: str) -> str:
    return rf"""\{{?["']?(?:{names})["']?[ \t]*+:[ \t]*+(?:{value})"""


_NODE_COLUMNS = r"NAME[ \t]++STATUS[ \t]++ROLES[ \t]++AGE[ \t]++VERSION"
_NODE_ROW = r"\S++[ \t]++(?:Ready|NotReady|Unknown)\b.*kubernetes\.io/hostname="
_SIGNS: tuple[tuple[re.Pattern[str], _Reader], ...] = (
    (_JSON, _read_json),
    (_line(_key("apiVersion|kind", r"""["']?(?:v1|Node|List|NodeList)\b""")), _read_pasted),
    (_line(r"(?:SwitchName|BlockName)[ \t]*="), slurm.read),
    (_line(r'(?:Switch|Ca|Hca)[ \t]+\d+[ \t]+"'), _scan(parse_dump, "ibnetdiscover")),
    (_line(r"(?:CA|SW)[ \t]+\d+[ \t]+\d+[ \t]+0x"), _scan(parse_ports, "ibnetdiscover-ports")),
    (re.compile(r"\][ \t]*+==\("), _scan(parse_linkinfo, "iblinkinfo")),
    (_line(r"-[ \t]++" + _key("topology|cluster_default", "")), _read_pasted),
    (_line(_key("switches|links|hosts", r"$|[\[#&]")), _read_yaml),
    (_line(_key("instances|tasks|blocks", r"$|\[")), _read_pasted),
    (
        _line(rf"{_NODE_COLUMNS}.*LABELS|{_NODE_ROW}"),
        kubernetes.read_table,
    ),
    (
        _line(_NODE_COLUMNS + r"[ \t]*+$"),
        _refuse("this list of nodes has no labels; run `kubectl get nodes -o json`"),
    ),
    (
        _line(r"NodeName=\S"),
        _refuse("this lists Slurm's nodes and no switches; give it as --nodes, with a topology"),
    ),
)


def parse_fabric(text: str, assumptions: Assumptions | None = None) -> Reading:
    if not text.strip():
        raise InputError("the file is empty")
    head = text[: text.rfind("\n", 0, _HEAD) + 1] if len(text) > _HEAD else ""
    readers = (reader for part in (head, text) for sign, reader in _SIGNS if sign.search(part))
    return next(readers, host_table.read)(text, assumptions or Assumptions())


def read_fabric(path: Path, assumptions: Assumptions | None = None) -> Reading:
    try:
        return parse_fabric(read_text(path), assumptions)
    except InputError as error:
        raise error.at(str(path)) from None
