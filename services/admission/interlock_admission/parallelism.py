"""Parallelism as people type it: tp=8,dp=16,ep=4:stride=8:weight=0.5"""

from typing import Any


def split_dimensions(text: str) -> list[dict[str, Any]]:
    """The fields of each dimension, for the caller to check."""
    dimensions = []
    for item in text.split(","):
        first, *extras = (part.strip().partition("=") for part in item.split(":"))
        try:
            dimension = {"name": first[0].strip(), "size": int(first[2])}
            for key, _, value in extras:
                dimension[key] = {"size": int, "stride": int, "weight": float}.get(key, str)(value)
        except ValueError:
            raise ValueError(f"{item!r} is not like tp=8 or ep=4:stride=8") from None
        dimensions.append(dimension)
    return dimensions
