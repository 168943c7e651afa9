"""Schemathesis against a real server. FUZZ_EXAMPLES, FUZZ_PHASES and FUZZ_SEED vary the run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.server import ADMIN_TOKEN

# It mostly names what exists, or few requests would get past a 404 or a 422.
CONFIG = """
[dictionaries]
names = { values = ["a", "a1", "b2"] }
hosts = { values = ["a1", "a2", "b1", "b2"] }
jobs = { values = ["running", "waiting"] }
links = { values = ["leaf-a-spine", "a1:n0-leaf-a"] }
switches = { values = ["leaf-a", "leaf-b", "spine"] }
tenants = { values = ["a", "b"] }
gpus = { values = [1, 8, 16, 32] }

[parameters]
"path.name" = { dictionary = "names", probability = 0.7 }
"path.owner" = { dictionary = "names", probability = 0.7 }
"path.job_id" = { dictionary = "jobs", probability = 0.7 }
"path.link_id" = { dictionary = "links", probability = 0.7 }
"body.host" = { dictionary = "hosts", probability = 0.7 }
"body.domain" = { dictionary = "switches", probability = 0.7 }
"body.switches[*]" = { dictionary = "switches", probability = 0.9 }
"body.links[*]" = { dictionary = "links", probability = 0.9 }
"body.hosts[*]" = { dictionary = "hosts", probability = 0.9 }
"body.candidates[*]" = { dictionary = "hosts", probability = 0.9 }
"body.tenant" = { dictionary = "tenants", probability = 0.9 }
"body.gpus" = { dictionary = "gpus", probability = 0.8 }
"query.wait" = 0
"""


@pytest.mark.parametrize("db", ["postgres"], indirect=True)  # it refuses more than SQLite does
def test_no_request_makes_the_server_fail(serve, tmp_path):
    server = serve(auth=True)
    server.submit("running", 16, hosts=["a1", "b1"], gbps=40)
    server.submit("waiting", 32)
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {ADMIN_TOKEN}", "--checks", "not_a_server_error"),
        *("--phases", os.environ.get("FUZZ_PHASES", "fuzzing")),
        *("--max-examples", os.environ.get("FUZZ_EXAMPLES", "8")),
        *("--seed", os.environ.get("FUZZ_SEED", "1"), "--generation-database", "none"),
        *("--suppress-health-check", "all", "--request-timeout", "60", "--no-color"),
        *("--exclude-operation-id", "stream_events"),  # it never ends
        *("--exclude-operation-id", "replace_fabric"),  # it starts a process for each request
        *("--exclude-operation-id", "send_scan"),  # and so does this
        *("--exclude-operation-id", "revoke_token"),  # it would find its own, and test no more
    ]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(run.stdout)
    assert run.returncode == 0, run.stderr
    metrics = server.http.get("/metrics").text
    assert 'route="/v1/jobs",status="422"' in metrics
    assert not re.search('status="(401|429|5..)"', metrics)
