"""The usual commit, of jobs and events only, as one statement for Postgres.

The rows travel as JSON, since the driver takes longer over a row's parameters than Postgres
takes to store it.
"""

import json
from dataclasses import replace

import sqlalchemy as sa

from interlock_control.records import Changes
from interlock_server.store import rows, schema

_encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode


def statement(fence: sa.Update, dialect: sa.Dialect) -> str:
    """It writes nothing, and returns no row, unless `fence` returns the last event's number."""
    jobs, events = schema.jobs.c.keys(), schema.events.c.keys()
    numbered = (f"last_event + {name}" if name == "sequence" else name for name in events)
    return f"""WITH fence AS ({fence.compile(dialect=dialect)}),
    new_jobs AS (
        INSERT INTO jobs ({", ".join(jobs)}) SELECT {", ".join(jobs)}
        FROM fence, json_populate_recordset(NULL::jobs, %(jobs)s::json)
        ON CONFLICT (id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in jobs[1:])}
    ), new_events AS (
        INSERT INTO events ({", ".join(events)}) SELECT {", ".join(numbered)}
        FROM fence, json_populate_recordset(NULL::events, %(events)s::json)
    ) SELECT last_event FROM fence"""


def parameters(changes: Changes) -> dict[str, str] | None:
    """None if the statement cannot carry these changes."""
    if replace(changes, jobs={}, events=[]):
        return None
    back_from_last = enumerate(changes.events, 1 - len(changes.events))
    try:
        jobs = _encode([rows.job_row(job) for job in changes.jobs.values()])
        events = _encode([rows.event_row(*pair) for pair in back_from_last])
    except ValueError:  # JSON has no infinity
        return None
    # Postgres stores any escape in a JSON column, but cannot take one such as \u0000 apart.
    return None if "\\u" in jobs or "\\u" in events else {"jobs": jobs, "events": events}
