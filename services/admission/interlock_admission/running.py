"""What the queue knows of a running job, beside its claim."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Runner:
    ends_at: float = math.inf
    """As it declared. Nothing ends a job that overruns."""
