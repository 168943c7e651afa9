"""What nccl-tests prints, as launchers and NCCL's own messages leave it."""

import re
from dataclasses import dataclass, field
from enum import IntEnum
from statistics import fmean

from interlock_diagnosis.nccl_rows import VALUE, Row, Table, is_header, number

_LONGEST_LINE = 1_000  # nothing that is read lies further along one
_WIDEST_FIGURE = 24


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE | re.ASCII)


# Open MPI tags each piece of a line, so its tags also turn up inside one.
_MPI_TAG = _pattern(r"(?:\[[^\[\]\s]{0,80}+\]){0,3}+<std(?:out|err)>:|\x1b\[[0-9;]{0,20}+m")
# A time, `0:` from srun, `[0]` from MPICH, `gpu01:` from pdsh.
_PREFIX = _pattern(
    r"(?:\s*+(?:\d{4}-\d\d-\d\d[T ]\d\d:\S++|\[[^\[\]]*+\]:?+|[\w.-]++:(?=\s))"
    r"|\w{3} \w{3} [ \d]\d [\d:]{8} \d{4})*+"
)
_NCCL_MESSAGE = _pattern(r":\d++:\d++ \[-?\d++\] (?:\S++ ){0,2}?NCCL (?:INFO|WARN|TRACE)")
_MESSAGE_TIME = _pattern(r"\[[^\[\]]*+\] (?=\S++$)")
_FAILURE = _pattern(r"\bTest (?:\w++ )?(?:failure|timeout)\b")
_RANK = _pattern(
    r"Rank (\d{1,9}) (?:Group (\d{1,9}) )?(?:Pid \d++ )?on (\S++) device \d++ \[[^\]]*+\] ?(.*)"
)
_FOOTER = _pattern(r"(Out of bounds values|Avg bus bandwidth) ?: ?(\S++)")


class _Stage(IntEnum):
    """The parts of a run, in order. Any may be missing, and an earlier one starts the next run."""

    VERSION = 1
    COLLECTIVE = 2
    SETTINGS = 3
    DEVICES = 4
    TABLE = 5
    ENDED = 6


_OPENINGS = (
    (_Stage.VERSION, _pattern(r"nccl-tests version (\S++)")),
    (_Stage.COLLECTIVE, _pattern(r"Collective test starting: (\S++)")),
    (_Stage.SETTINGS, _pattern(r"nThread (\d++)")),
    (_Stage.DEVICES, _pattern(r"Using (devices)")),
)


@dataclass
class Run:
    """One start of one test program."""

    version: str | None = None
    collective: str | None = None
    devices: dict[tuple[int, int], tuple[str, str]] = field(default_factory=dict)
    """The host and the GPU, by group and rank."""
    table: Table | None = None
    out_of_bounds: float = 0
    printed_average: float | None = None
    has_footer: bool = False
    failure: str | None = None

    @property
    def rows(self) -> list[Row]:
        return self.table.rows if self.table else []

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys(host for host, _ in self.devices.values()))

    @property
    def gpus(self) -> list[str]:
        return sorted({gpu for _, gpu in self.devices.values() if gpu})

    @property
    def wrong_sums(self) -> bool:
        return bool(self.out_of_bounds) or any(row.wrong for row in self.rows)

    @property
    def status(self) -> str:
        if self.wrong_sums:
            return "wrong_sums"
        if self.failure:
            return "failed"
        return "finished" if self.has_footer and self.rows else "cut_short"

    def peak(self, column: slice = slice(None)) -> float | None:
        return max((value for row in self.rows for value in row.busbw[column]), default=None)

    def mean(self) -> float | None:
        return fmean(value for row in self.rows for value in row.busbw) if self.rows else None


@dataclass(frozen=True)
class Log:
    runs: list[Run]
    nccl_messages: int


def parse_log(text: str) -> Log:
    """Text that is not from nccl-tests gives no runs."""
    reader = _Reader()
    for line in re.finditer(r".+", text):
        reader.read(line[0][:_LONGEST_LINE])
    for run in reader.runs:
        if run.table:
            run.table.end_row()
    return Log(reader.runs, reader.messages)


class _Reader:
    def __init__(self) -> None:
        self.runs: list[Run] = []
        self.messages = 0
        self._stage = _Stage.ENDED
        self._hosts: set[str] = set()

    def read(self, line: str) -> None:
        if "<" in line or "\x1b" in line:
            line = _MPI_TAG.sub("", line)
        if message := _NCCL_MESSAGE.search(line):
            self.messages += 1
            words = self._before_message(line[: message.start()])
        elif failure := _FAILURE.search(line):
            run = self.runs[-1] if self._stage < _Stage.ENDED else self._enter(_Stage.TABLE)
            run.failure = run.failure or " ".join(line[failure.start() :].split())
            return
        else:
            words = _words(line)
        if not words:
            return
        if not words[0][0].isdigit() and not VALUE.fullmatch(words[0]):
            self._read_comment(" ".join(words).lstrip("# "))
        elif self._stage == _Stage.TABLE and (table := self.runs[-1].table):
            table.add(words)

    def _before_message(self, head: str) -> list[str]:
        """The message starts with a host's name, which is stuck to whatever it interrupted."""
        *words, last = _words(_MESSAGE_TIME.sub("", head)) or [""]
        cuts = range(min(len(last), _WIDEST_FIGURE))
        cut = next((at for at in cuts if last[at:] in self._hosts), None)
        if not words and not (cut and VALUE.fullmatch(last[:cut])):
            self._hosts.add(last)
            return []
        if cut is None:
            cut = value.end() if (value := VALUE.match(last)) else len(last)
        return [*words, last[:cut]] if cut else words

    def _read_comment(self, text: str) -> None:
        if rank := _RANK.match(text):
            run = self.runs[-1] if self._stage == _Stage.DEVICES else self._enter(_Stage.DEVICES)
            run.devices[int(rank[2] or 0), int(rank[1])] = rank[3], rank[4]
            self._hosts.add(rank[3])
        elif footer := _FOOTER.match(text):
            self._read_footer(footer[1], number(footer[2]))
        elif is_header(words := text.split()):
            self._enter(_Stage.TABLE).table = Table(words)
        else:
            for stage, opening in _OPENINGS:
                if match := opening.match(text):
                    run = self._enter(stage)
                    if stage == _Stage.VERSION:
                        run.version = match[1]
                    elif stage == _Stage.COLLECTIVE:
                        run.collective = match[1].lower().rpartition("/")[2].removesuffix("_perf")

    def _read_footer(self, label: str, value: float | None) -> None:
        if self._stage == _Stage.ENDED:
            return
        run = self.runs[-1]
        if label.lower().startswith("out"):
            run.out_of_bounds = value or 0
        else:
            run.printed_average, run.has_footer = value, True
            self._stage = _Stage.ENDED

    def _enter(self, stage: _Stage) -> Run:
        if stage <= self._stage:
            self.runs.append(Run())
        self._stage = stage
        return self.runs[-1]


def _words(line: str) -> list[str]:
    return _PREFIX.sub("", line, count=1).split()
