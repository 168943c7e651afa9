"""A CSV of one host a row, with a column for each tier of switches."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from interlock_topology.errors import InputError
from interlock_topology.fabric import MAX_HOSTS, MAX_TIER, Host
from interlock_topology.formats import hostlist
from interlock_topology.formats.numbers import parse_count
from interlock_topology.formats.reading import Assumed, Assumptions, Notes, Reading
from interlock_topology.formats.table import Table, find_table, heading_key
from interlock_topology.formats.tree import TreeHost, build_tree, switches_on_paths
from interlock_topology.names import quoted, some

_HOST = (
    *("host", "hostname", "node", "nodename", "server", "servername", "machine", "instance"),
    *("name", "hostid", "nodeid", "ip", "hostip", "ipaddress", "address"),
)
_GPUS = ("gpus", "gpucount", "numgpu", "numgpus")
_GPU_TYPE = ("gputype", "gpumodel")
_NVLINK = ("nvlinkdomain", "nvlink", "clique")
# Lowest first. Only the order matters: a table need not have a column for each.
_TIER_WORDS = (
    ("leaf", "tor", "asw", "access", "edge", "rack", "switch"),
    ("agg", "aggregation"),
    ("spine", "psw", "pod", "zone"),
    ("superspine",),
    ("core", "dsw", "building"),
    ("datacenter", "datacentre", "dc"),
    ("region", "backbone", "root"),
)
_TIER_HEADING = re.compile(
    r"(?:switch)?(?:tier|level|t|l)([0-9]{1,2})(?:switch)?|([a-z]+?)(?:switch|sw)?(?:name|id)?"
)
_MISSING = frozenset(("", "-", "n/a", "#n/a", "null", "none"))

_TOO_MANY = f"a fabric may have at most {MAX_HOSTS:,} hosts"

_Row = tuple[int, list[str]]


@dataclass(frozen=True)
class _Columns:
    host: int
    gpus: int | None
    gpu_type: int | None
    nvlink: int | None
    tiers: list[int]  # lowest first
    labels: list[int]


def read(text: str, assumptions: Assumptions) -> Reading:
    table = find_table(text, _header_score)
    if table is None:
        raise InputError(
            "not a format that Interlock reads: its own JSON or YAML file, the output of "
            "ibnetdiscover, iblinkinfo or `kubectl get nodes`, Slurm's topology.conf or "
            "topology.yaml, or a CSV whose header has a host column and one for each tier"
        )
    notes = Notes(assumptions)
    rows: list[_Row] = []
    for row in table.rows():
        rows.append(row)
        if len(rows) > MAX_HOSTS:
            raise InputError(f"line {row[0]}: {_TOO_MANY}")
    if not rows:
        raise InputError(f"there are no hosts below the header on line {table.header_line}")
    columns = _columns(table, rows, notes)

    hosts: list[TreeHost] = []
    paths = []
    seen: dict[str, _Row] = {}
    repeats = []
    for line, cells in rows:
        rest = [cell.casefold() for column, cell in enumerate(cells) if column != columns.host]
        try:
            names, host_named, path = _read_row(table, columns, cells, notes)
            for name in hostlist.expand(names) if "[" in names else [names]:
                first_line, first = seen.get(name.casefold(), (None, rest))
                if first != rest:
                    raise InputError(f"{quoted(name)} differs from line {first_line}")
                if first_line is None:
                    seen[name.casefold()] = line, rest
                    hosts.append(TreeHost(host_named(name), f"line {line}"))
                    paths.append(path)
                else:
                    repeats.append(str(line))
            if len(hosts) + len(repeats) > MAX_HOSTS:
                raise InputError(_TOO_MANY)
        except InputError as error:
            raise error.at(f"line {line}") from None
    if repeats:
        notes.warnings.append(
            f"repeated rows were skipped, on lines {some(list(dict.fromkeys(repeats)))}"
        )
    switches = switches_on_paths(hosts, paths, str.casefold)
    found = {"hosts": len(hosts), "switches": len(switches)}
    return notes.finish("csv", build_tree(hosts, switches, notes), found)


def _header_score(keys: Sequence[str]) -> int:
    if not any(key in _HOST for key in keys):
        return 0
    return 1 + sum(_tier_rank(key) is not None or key in _GPUS for key in keys)


def _tier_rank(key: str) -> int | None:
    match = _TIER_HEADING.fullmatch(key)
    if match and match[1]:
        return int(match[1]) - 1
    words = (rank for rank, words in enumerate(_TIER_WORDS) if match and match[2] in words)
    return next(words, None)


def _columns(table: Table, rows: list[_Row], notes: Notes) -> _Columns:
    host = table.column(_HOST)
    assert host is not None  # the header was found by it
    gpus, gpu_type, nvlink = (table.column(names) for names in (_GPUS, _GPU_TYPE, _NVLINK))
    others = [
        column
        for column, heading in enumerate(table.headings)
        if heading_key(heading) and column not in (host, gpus, gpu_type, nvlink)
    ]
    tiers = _tier_columns(table, rows, others, notes.assumptions.tiers)
    if not 1 <= len(tiers) <= MAX_TIER:
        raise InputError(
            f"line {table.header_line}: expected 1 to {MAX_TIER} columns of switches; "
            "name them with --tiers"
        )
    headings = table.headings
    notes.assume("tiers", f"tiers from the lowest: {', '.join(headings[tier] for tier in tiers)}")
    if labels := [column for column in others if column not in tiers]:
        names = some([headings[column] for column in labels])
        notes.assumed.append(Assumed(f"these columns are labels, not switches: {names}"))
    return _Columns(host, gpus, gpu_type, nvlink, tiers, labels)


def _tier_columns(
    table: Table, rows: list[_Row], others: list[int], named: Sequence[str] | None
) -> list[int]:
    keys = {column: heading_key(table.headings[column]) for column in others}
    if named:
        by_key = {key: column for column, key in keys.items()}
        for name in named:
            if heading_key(name) not in by_key:
                have = some([table.headings[column] for column in others], 10)
                raise InputError(f"--tiers names {quoted(name)}, but the columns are {have}")
        return list(dict.fromkeys(by_key[heading_key(name)] for name in named))
    ranks = {column: rank for column in others if (rank := _tier_rank(keys[column])) is not None}
    chosen = list(ranks) or [column for column in others if keys[column] not in _HOST]
    # Where the headings do not tell, the column with more names is the lower tier.
    variety = {column: len({cells[column].casefold() for _, cells in rows}) for column in chosen}
    if not ranks and (unique := [column for column in chosen if variety[column] == len(rows)]):
        raise InputError(
            f"line {table.header_line}: no heading is a known tier, such as leaf or spine, and no "
            f"two rows share a {quoted(table.headings[unique[0]])}; if this is a table of hosts, "
            "name its switch columns with --tiers"
        )
    return sorted(chosen, key=lambda column: (ranks.get(column, 0), -variety[column]))


def _read_row(
    table: Table, columns: _Columns, cells: list[str], notes: Notes
) -> tuple[str, Callable[[str], Host], tuple[str, ...]]:
    """The host list, what makes each of its hosts, and their switches from the top."""

    def optional(column: int | None) -> str | None:
        return None if column is None or cells[column].casefold() in _MISSING else cells[column]

    def required(column: int) -> str:
        if (cell := optional(column)) is None:
            raise InputError(f"the column {quoted(table.headings[column])} has no value")
        return cell

    try:
        gpus = parse_count(cell) if (cell := optional(columns.gpus)) else None
    except InputError as error:
        raise error.at("gpus") from None
    labels = {
        table.headings[column]: " ".join(cell.split())
        for column in columns.labels
        if (cell := optional(column))
    }
    host_named = partial(
        notes.host,
        gpus=gpus,
        gpu_type=optional(columns.gpu_type),
        labels=labels,
        nvlink_domain=optional(columns.nvlink),
    )
    names = required(columns.host)
    return names, host_named, tuple(required(column) for column in reversed(columns.tiers))
