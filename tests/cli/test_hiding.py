"""What other users of the machine see of a running command."""

import signal
import socket
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from support.server import INTERLOCK


def command_line(process):
    return Path(f"/proc/{process.pid}/cmdline").read_text().split("\0")


@pytest.mark.parametrize(
    "form", ["postgresql://postgres:hunter 2/@{}", "postgresql://postgres@{}?password=hunter2"]
)
def test_a_server_hides_its_password_and_keeps_its_process_id(new_server, postgres, form):
    url = postgres.new_database()
    overruled = {"INTERLOCK_DB": "not a database"}
    server = new_server(form.format(url.partition("@")[2]), env=overruled, fork=False).start()
    shown = command_line(server.process)
    assert shown[shown.index("--db") + 1] == "postgresql://***"
    assert "hunter" not in " ".join(shown) + server.log()
    server.tenant("a")
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT name FROM tenants").fetchall() == [("a",)]
    assert server.stop(signal.SIGTERM) == 0


@pytest.mark.parametrize("flags", [["--token", "hunter2"], ["--token=hunter2"]])
@pytest.mark.parametrize("program", [INTERLOCK, [Path(sys.executable).with_name("interlock")]])
def test_a_token_is_hidden_and_still_sent(program, flags):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        with subprocess.Popen([*program, "job", "list", *flags, "--server", address]) as process:
            try:
                with listener.accept()[0] as connection:
                    assert b"Bearer hunter2\r\n" in connection.recv(65536)
                    assert "hunter2" not in " ".join(command_line(process))
                    assert address in command_line(process)
                    name = Path(f"/proc/{process.pid}/comm").read_text()
                    assert name.strip() == Path(program[0]).name
            finally:
                process.kill()


def test_a_call_within_a_process_does_not_replace_it(cli, monkeypatch):
    monkeypatch.setattr("os.execve", lambda *_: pytest.fail("the process was replaced"))
    assert "--token" in cli("job", "list", "--token", "hunter2", "--help").stdout
