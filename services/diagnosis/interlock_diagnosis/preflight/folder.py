"""Reads a folder of pairwise logs."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from interlock_diagnosis.nccl_log import Run, parse_log
from interlock_diagnosis.preflight.hostnames import match_hosts
from interlock_diagnosis.preflight.layout import Layout, Pair, pair_of
from interlock_diagnosis.preflight.trials import Trial, noted_failure, noted_hosts, trial_of
from interlock_topology.errors import InputError
from interlock_topology.formats.text import read_text
from interlock_topology.names import counted, natural_key

_DIGITS = re.compile(r"[0-9]+")
_MOST_NAMINGS = 16


@dataclass
class Folder:
    trials: list[Trial] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why, by file name."""
    written_at: float = 0
    """Of the newest log."""


def read_folder(path: Path, layout: Layout) -> Folder:
    try:
        files = [file for file in path.iterdir() if file.is_file() and file.name[0] != "."]
        times = {file.name: file.stat().st_mtime for file in files}
    except OSError as error:
        raise InputError(f"cannot read the folder: {error.strerror}") from None
    folder = Folder()
    found: list[tuple[str, Trial]] = []
    hostless: dict[str, Trial] = {}
    for name in sorted(times, key=natural_key):
        try:
            text = read_text(path / name)
        except InputError as error:
            folder.skipped[name] = str(error)
            continue
        for hosts, runs in _by_hosts(text).items():
            if len(hosts) == 2:
                found.append((name, trial_of(pair_of(*hosts), runs, noted_failure(text))))
            elif hosts and any(run.rows for run in runs):
                folder.skipped[name] = f"a test on {counted(len(hosts), 'host')}, not on a pair"
            else:
                hostless[name] = trial_of(("", ""), runs)

    naming = _Naming(found, layout.host_names() or ())
    for name, trial in hostless.items():
        if pair := naming.hosts_in(name):
            found.append((name, replace(trial, hosts=pair)))
        else:
            folder.skipped[name] = "neither its text nor its name gives a pair of hosts"
    if not found:
        example = next((f" ({name}: {why})" for name, why in folder.skipped.items()), "")
        raise InputError(f"no file in the folder is nccl-tests output from two hosts{example}")

    names = match_hosts((host for _, trial in found for host in trial.hosts), layout.host_names())
    for name, trial in found:
        one, other = (names[host] for host in trial.hosts)
        if one == other:
            folder.skipped[name] = "a test on 1 host, not on a pair"
        else:
            folder.trials.append(replace(trial, hosts=pair_of(one, other)))
            folder.written_at = max(folder.written_at, times[name])
    return folder


def _by_hosts(text: str) -> dict[tuple[str, ...], list[Run]]:
    runs = parse_log(text).runs
    if hosts := noted_hosts(text):
        return {hosts: runs}
    groups = defaultdict(list)
    for run in runs:
        groups[tuple(sorted(run.hosts))].append(run)
    if sum(len(hosts) == 2 for hosts in groups) == 1:
        # A run that died before it had listed every rank was on the log's one pair too.
        pair = next(hosts for hosts in groups if len(hosts) == 2)
        for hosts in [hosts for hosts in groups if set(hosts) < set(pair)]:
            if not (hosts and any(run.rows for run in groups[hosts])):
                groups[pair] += groups.pop(hosts)
    return groups or {(): []}


class _Naming:
    """How the other logs are named after their hosts. A dead host's logs list no ranks."""

    def __init__(self, logs: Iterable[tuple[str, Trial]], fabric: Iterable[str]) -> None:
        self._forms: dict[tuple[str, str, str], None] = {}
        self._shapes = set(map(_shape, fabric))
        for name, trial in logs:
            self._shapes.update(map(_shape, trial.hosts))
            for first, second in (trial.hosts, trial.hosts[::-1]):
                before, _, rest = name.partition(first)
                between, has_both, after = rest.rpartition(second)
                if has_both and between and len(self._forms) < _MOST_NAMINGS:
                    self._forms[before, between, after] = None

    def hosts_in(self, name: str) -> Pair | None:
        pairs = set()
        for before, between, after in self._forms:
            if name.startswith(before) and name.endswith(after):
                pieces = name.removeprefix(before).removesuffix(after).split(between)
                for at in range(1, len(pieces)):
                    hosts = between.join(pieces[:at]), between.join(pieces[at:])
                    if self._shapes.issuperset(map(_shape, hosts)):
                        pairs.add(pair_of(*hosts))
        return pairs.pop() if len(pairs) == 1 else None


def _shape(host: str) -> str:
    return _DIGITS.sub("0", host)
