"""Interlock's Python client. The names in `__all__` are public, and nothing else is."""

from interlock.api import (
    Dimension,
    Event,
    FabricSummary,
    Host,
    Job,
    JobRequest,
    Link,
    NewToken,
    Reason,
    Tenant,
    Token,
)
from interlock.client import Client
from interlock.errors import InterlockError, Refused, Unreachable

__all__ = [
    "Client",
    "Dimension",
    "Event",
    "FabricSummary",
    "Host",
    "InterlockError",
    "Job",
    "JobRequest",
    "Link",
    "NewToken",
    "Reason",
    "Refused",
    "Tenant",
    "Token",
    "Unreachable",
]
