"""Slurm's host lists, such as `tux[0-3,12],r[1-2]n[01-04]`."""

import math
import re
from collections.abc import Iterable
from itertools import groupby, product

from interlock_topology.errors import InputError
from interlock_topology.fabric import MAX_HOSTS, MAX_NAME_LENGTH
from interlock_topology.names import quoted

MAX_NAMES = MAX_HOSTS

_ITEM = re.compile(r"(?:[^\[\],\s]++|\[[^\[\]]*+\])++")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:\s*-\s*([0-9]{1,18}))?\s*")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})")

_Numbers = list[tuple[range, int]]  # each range with its padded width


def expand(hostlist: str) -> list[str]:
    """Counts the names before making any, so an absurd range is refused at once."""
    if _ITEM.sub("", hostlist).strip(", \t"):
        raise InputError(f"the brackets in {quoted(hostlist)} do not match")
    patterns, total = [], 0
    for item in _ITEM.findall(hostlist):
        parts = _BRACKETS.split(item)
        texts, numbers = parts[::2], [_numbers(part, item) for part in parts[1::2]]
        length = sum(map(len, texts)) + sum(max(width for _, width in own) for own in numbers)
        if length > MAX_NAME_LENGTH:
            raise InputError(f"{quoted(item)} is longer than {MAX_NAME_LENGTH} characters")
        total += math.prod(sum(len(values) for values, _ in own) for own in numbers)
        if total > MAX_NAMES:
            raise InputError(f"{quoted(hostlist)} expands past the limit of {MAX_NAMES:,} names")
        patterns.append((texts, numbers))
    names: list[str] = []
    for texts, numbers in patterns:
        endings = [
            [f"{value:0{width}}{text}" for values, width in own for value in values]
            for own, text in zip(numbers, texts[1:], strict=True)
        ]
        names += (texts[0] + "".join(ending) for ending in product(*endings))
    return names


def _numbers(ranges: str, item: str) -> _Numbers:
    numbers = []
    for part in ranges.split(","):
        match = _RANGE.fullmatch(part)
        if match is None:
            raise InputError(f"{quoted(part)} in {quoted(item)} is not a number or a range")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise InputError(f"the range {quoted(part)} in {quoted(item)} runs backwards")
        numbers.append((range(first, last + 1), len(match[1])))
    return numbers


def compress(names: Iterable[str]) -> str:
    """The inverse of `expand`. It keeps the order, which may be that of a job's ranks."""
    split = (
        (match[1], match[2]) if (match := _NUMBERED.fullmatch(name)) else (name, "")
        for name in names
    )
    items = []
    for (prefix, numbered), group in groupby(split, lambda pair: (pair[0], bool(pair[1]))):
        numbers = [number for _, number in group]
        if numbered and len(numbers) > 1:
            items.append(f"{prefix}[{_ranges(numbers)}]")
        else:
            items += [prefix + number for number in numbers]
    return ",".join(items)


def _ranges(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == f"{int(runs[-1][1]) + 1:0{len(runs[-1][0])}}":
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)
