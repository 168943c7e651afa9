"""The cells of a trace that say what a job asks for."""

import math
import re
from typing import Any

from interlock_admission.demand import PROFILES, Dimension, Pattern
from interlock_admission.parallelism import split_dimensions
from interlock_topology.errors import InputError
from interlock_topology.formats.numbers import parse_count, parse_number
from interlock_topology.formats.table import heading_key
from interlock_topology.names import quoted

MAX_GPUS = 2**21

_MAX_DIMENSIONS = 16
_LONGEST_PARALLELISM = 1_000
_NO_VALUE = frozenset(("", "unknown", "none", "n/a", "na", "nan", "null", "-"))
_GPU_TRES = re.compile(r"(?:gres/)?gpu(:[^=]*)?[=:]([0-9]{1,9})", re.IGNORECASE)
_PRIORITY = re.compile(r"0*+([1-7]?)(?:[.,]0*+)?")
_PROFILE_BY_KEY = {heading_key(name): name for name in PROFILES}


def has_value(cell: str) -> bool:
    return cell.casefold() not in _NO_VALUE


def check_gpus(gpus: int) -> None:
    if gpus > MAX_GPUS:
        raise InputError(f"{gpus:,} GPUs is past the limit of {MAX_GPUS:,}")


def gpus_in_tres(cell: str) -> int:
    """`gres/gpu=8,gres/gpu:a100=8` is eight GPUs, not sixteen."""
    counts = [match for item in cell.split(",") if (match := _GPU_TRES.fullmatch(item.strip()))]
    untyped = [int(match[2]) for match in counts if not match[1]]
    return untyped[0] if untyped else sum(int(match[2]) for match in counts)


def host_count(cell: str, mark: str | None) -> int:
    """sacct writes 1024 as 1K, and rounds."""
    if cell.endswith("K"):
        return round(parse_number(cell[:-1], ".") * 1024)
    return parse_count(cell, mark)


def profile(cell: str) -> str:
    if (name := _PROFILE_BY_KEY.get(heading_key(cell))) is None:
        raise InputError(f"{quoted(cell)} is not one of {', '.join(PROFILES)}")
    return name


def rate(cell: str, mark: str | None) -> float:
    if not 0.001 <= (gbps := parse_number(cell, mark)) <= 1e6:
        raise InputError(f"{quoted(cell)} is not a rate from 0.001 to 1,000,000")
    return gbps


def fraction(cell: str, mark: str | None) -> float:
    share = parse_number(cell.removesuffix("%").strip(), mark) / (100 if cell[-1] == "%" else 1)
    if not 1e-6 <= share <= 1:
        raise InputError(f"{quoted(cell)} is not a share above 0 and up to 1, such as 0.3 or 30%")
    return share


def priority(cell: str) -> int | None:
    """None for one on another scale."""
    return int(match[1] or 0) if (match := _PRIORITY.fullmatch(cell)) else None


def parallelism(cell: str, gpus: int) -> tuple[Dimension, ...]:
    if len(cell) > _LONGEST_PARALLELISM or cell.count(",") >= _MAX_DIMENSIONS:
        limits = f"{_MAX_DIMENSIONS} dimensions and {_LONGEST_PARALLELISM:,} characters"
        raise InputError(f"{quoted(cell)} is past the limit of {limits}")
    try:
        listed = split_dimensions(cell.lower())
    except ValueError as error:
        raise InputError(str(error)) from None
    dimensions = tuple(_dimension(fields, gpus) for fields in listed)
    if (product := math.prod(one.size for one in dimensions if one.stride is None)) != gpus:
        raise InputError(f"its sizes multiply to {product:,}, but the job has {gpus:,} GPUs")
    return dimensions


def _dimension(fields: dict[str, Any], gpus: int) -> Dimension:
    name, size = fields.pop("name"), fields.pop("size")
    pattern, stride = fields.pop("pattern", None), fields.pop("stride", None)
    weight = fields.pop("weight", 1.0)
    if not name:
        raise InputError("a dimension has no name, as tp is in tp=8")
    if fields:
        problem = f"{quoted(next(iter(fields)))} is not pattern, stride or weight"
    elif pattern not in (None, *Pattern):
        problem = f"its pattern is not one of {', '.join(Pattern)}"
    elif not 1 <= size <= gpus:
        problem = f"its size is not from 1 to the job's {gpus:,} GPUs"
    elif not 0 <= weight <= 1000:
        problem = "its weight is not from 0 to 1,000"
    elif stride is not None and (stride < 1 or gpus % (size * stride)):
        problem = f"its size times its stride does not divide the job's {gpus:,} GPUs"
    else:
        return Dimension(name, size, pattern and Pattern(pattern), weight, stride)
    raise InputError(f"{quoted(name)}: {problem}")
