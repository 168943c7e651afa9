"""Who shares the fabric."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Tenant:
    name: str
    priority: int
    max_gpus: int | None = None
    ceiling_gbps: float | None = None
    borrow_gpus: int | None = None
    """How far past `max_gpus` its preemptible jobs may go, on quota that others leave unused."""

    def job_priority(self, asked: int | None) -> int:
        """Lowering a tenant lowers the jobs that it has already sent."""
        return self.priority if asked is None else min(asked, self.priority)
