"""How far a running total has risen in a sliding window."""

from itertools import pairwise
from typing import NamedTuple

PRECISION = 32
"""Old readings are thinned out, so a window's length is right to one part in this many."""

_Point = tuple[float, float]
"""A time, and the whole rise until then."""


class Rise(NamedTuple):
    amount: float
    over_s: float
    """Since it began."""


class History:
    """A rise is taken to be spread evenly between two readings, so a gap in them is no burst.

    A total that stands still costs two points, and one that keeps rising a few more for each
    doubling of the window.
    """

    __slots__ = ("_points", "_total")

    def __init__(self, zero_at: float) -> None:
        self._points: list[_Point] = [(zero_at, 0)]
        self._total: float = 0

    def __len__(self) -> int:
        return len(self._points)

    @property
    def read_at(self) -> float:
        return self._points[-1][0]

    def read(self, total: float, now: float, keep_s: float) -> bool:
        """Returns whether it has risen."""
        points, step = self._points, max(0, total - self._total)
        risen, self._total = points[-1][1] + step, total
        if len(points) > 1 and points[-2][1] == risen:
            points.pop()
        points.append((now, risen))
        if len(points) > 2:
            self._thin_out(now, keep_s)
        return step > 0

    def rise(self, within_s: float) -> Rise:
        """In the window that ends at the last reading."""
        now, risen = self._points[-1]
        edge = now - within_s
        for (start, before), (end, after) in pairwise(self._points):
            if end > edge and after > before:
                share = 1 if start >= edge else (end - edge) / (end - start)
                return Rise(risen - after + (after - before) * share, now - max(start, edge))
        return Rise(0, 0)

    def _thin_out(self, now: float, keep_s: float) -> None:
        kept = self._points[:1]
        for point, (next_at, _) in pairwise(self._points[1:]):
            if point[0] <= now - keep_s:
                kept = [point]
            elif next_at - kept[-1][0] > (now - next_at) / PRECISION:
                kept.append(point)
        self._points = [*kept, self._points[-1]]
