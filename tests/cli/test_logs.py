"""The log of a real process, since logging belongs to the whole of one."""

import json
import re
import subprocess
import sys
from datetime import datetime

import pytest

from interlock_cli.logs import redacted
from interlock_server.tokens import new_secret

PROGRAM = """
import logging, threading, warnings, click
from interlock_cli.configuring import configurable
from interlock_cli.logs import log_options

FORGED = "x\\n2030-01-01 00:00:00,000 ERROR forged\\r\\x1b[2J\\u2028é"
SECRET = "redis://:" + "hunter" + "2@cache"
log = logging.getLogger("interlock.test")

@configurable
@click.command()
@log_options
def serve():
    log.debug("detail")
    logging.getLogger("httpx").info("a library's chatter")
    extra = {"epoch": 3, "rate": float("nan"), "level": "mine", "peers": [{"url": SECRET}]}
    log.info("job %s", FORGED, extra=extra)
    logging.getLogger("uvicorn.error").warning("Invalid request\\n", extra={"color_message": "x"})
    warnings.warn("old")
    log.warning("%d", SECRET)
    thread = threading.Thread(target=lambda: 1 / 0)
    thread.start()
    thread.join()
    raise RuntimeError(SECRET + " " + FORGED)

serve()
"""


def log_of(*flags):
    done = subprocess.run([sys.executable, "-c", PROGRAM, *flags], capture_output=True, check=False)
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"hunter2" not in done.stderr
    return done.stderr.decode().splitlines()


def test_json_is_one_object_a_line():
    job, uvicorn, warning, mistake, thread, crash = map(json.loads, log_of("--log-format", "json"))
    assert datetime.fromisoformat(job.pop("time")).tzinfo
    assert job.pop("message").startswith("job x\n2030")
    assert job == {
        "level": "info",
        "logger": "interlock.test",
        "epoch": 3,
        "rate": "nan",
        "peers": [{"url": "redis://:***@cache"}],
    }
    assert list(uvicorn.values())[1:] == ["warning", "uvicorn.error", "Invalid request"]
    assert "UserWarning: old" in warning["message"]
    assert mistake["message"] == "%d ('redis://:***@cache',)"
    assert "ZeroDivisionError" in thread["exception"]
    assert "RuntimeError: redis://:***@cache" in crash["exception"]


def test_no_text_can_forge_a_line():
    lines = log_of()
    records = [line for line in lines if not line.startswith("  ")]
    levels = [re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} (\w+) ", r)[1] for r in records]
    assert levels == ["INFO", "WARNING", "WARNING", "WARNING", "ERROR", "CRITICAL"]
    assert records[0].endswith(r"job x\n2030-01-01 00:00:00,000 ERROR forged\r\x1b[2J\u2028é")
    assert "  Traceback (most recent call last):" in lines
    assert all(map(str.isprintable, lines))


def test_levels_and_the_environment(monkeypatch):
    monkeypatch.setenv("INTERLOCK_LOG_FORMAT", "JSON")
    assert [json.loads(line)["level"] for line in log_of("--log-level", "ERROR")] == [
        "error",
        "critical",
    ]
    messages = [json.loads(line)["message"] for line in log_of("--log-level", "debug")]
    assert messages[:2] == ["settings: --log-format from INTERLOCK_LOG_FORMAT", "detail"]
    assert "a library's chatter" not in messages


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("got TOKEN.", "got ilk_***."),
        ("/?t=%20TOKEN", "/?t=%20ilk_***"),
        ("{'authorization': 'bearer a.b/c='}", "{'authorization': 'bearer ***'}"),
        ("postgresql://me:p@s/s:w@db/x failed", "postgresql://me:***@db/x failed"),
        ("postgresql://me@corp:pw@db/x", "postgresql://me@corp:***@db/x"),
        ("postgresql://db/x?password=a%20b&user=me", "postgresql://db/x?password=***&user=me"),
        ("sent an-operator's-own", "sent ***"),
        ("silk_road at postgresql://me@db:5432/x", "silk_road at postgresql://me@db:5432/x"),
    ],
)
def test_redaction(text, expected, monkeypatch):
    monkeypatch.setenv("INTERLOCK_ADMIN_TOKEN", "an-operator's-own")
    assert redacted(text.replace("TOKEN", new_secret())) == expected
