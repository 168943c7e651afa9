"""Records as rows, and back."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from interlock import api
from interlock_admission.lanes import DEFAULT_LANE, Lane, LaneTable
from interlock_control.events import Event
from interlock_control.records import Grant, Job, JobState, Role, Site, Token
from interlock_server.requests import from_wire, to_wire

Row = Mapping[Any, Any]

_JOB_COLUMNS = (
    *("sequence", "submitted_at", "admitted_at"),
    *("released_at", "release_cause", "lease_expires_at"),
)


def job_row(job: Job) -> dict[str, Any]:
    """The request is stored in its public form, which every later release reads."""
    grant = job.grant
    return {column: getattr(job, column) for column in _JOB_COLUMNS} | {
        "id": job.id,
        "tenant": job.tenant,
        "state": job.state.value,
        "request": to_wire(job.request),
        "candidates": job.candidates and sorted(job.candidates),
        "hosts": grant and grant.hosts,
        "gpu_indices": grant and grant.gpu_indices,
        "gbps": grant and grant.gbps,
        "wanted_gbps": grant and grant.wanted_gbps,
        "lane": grant and asdict(grant.lane),
    }


def job_of(row: Row) -> Job:
    grant = None
    if row["hosts"]:
        gpu_indices = tuple(map(tuple, row["gpu_indices"]))
        lane = Lane(**row["lane"]) if row["lane"] else DEFAULT_LANE  # none before schema 0002
        grant = Grant(tuple(row["hosts"]), gpu_indices, row["gbps"], row["wanted_gbps"], lane)
    return Job(
        request=from_wire(api.JobRequest.model_validate(row["request"])),
        state=JobState(row["state"]),
        candidates=row["candidates"] and frozenset(row["candidates"]),
        grant=grant,
        **{column: row[column] for column in _JOB_COLUMNS},
    )


def site_of(row: Row) -> Site:
    lanes = tuple(Lane(**lane) for lane in row["lanes"]["lanes"])
    return Site(LaneTable(**row["lanes"] | {"lanes": lanes}), row["frozen_at"])


def token_of(row: Row) -> Token:
    return Token(**{**row, "role": Role(row["role"])})


def event_row(sequence: int, event: Event) -> dict[str, Any]:
    return {
        "sequence": sequence,
        "time": event.time,
        "kind": str(event.kind),
        "actor": event.actor,
        "tenant": event.tenant,
        "subject": event.subjects[0],
        "other_subjects": event.subjects[1:],
        "cause": event.cause,
        "details": dict(event.details),
    }


def event_of(row: Row) -> tuple[int, Event]:
    subjects = (row["subject"], *row["other_subjects"])
    return row["sequence"], Event(
        row["time"],
        row["kind"],
        row["actor"],
        row["tenant"],
        subjects,
        row["cause"],
        row["details"],
    )
