"""Flags, variables and a file, on a small command that prints what it was given."""

import json
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from interlock_cli.configuring import configurable, configured_as
from interlock_cli.options import duration, names


@configurable
@click.group(invoke_without_command=True)
@click.option("--db", envvar="INTERLOCK_DB", default="default")
@click.option("--server")
@click.option("--http")
@click.option("--grpc-port", type=int)
@click.option("--no-auth", is_flag=True)
@click.option("--promote-after", "wait", type=duration, default="1d")
@click.option("--netdev", multiple=True)
@click.option("--tiers", type=names)
@click.option("--state-dir", type=click.Path(path_type=Path))
def agent(**given):
    if given["http"] == "nowhere":
        raise click.ClickException("--http must be HOST:PORT")
    if not click.get_current_context().invoked_subcommand:
        click.echo(json.dumps(given, default=str))


@configured_as("agent", "state-dir")
@agent.command()
@click.option("--state-dir")
@click.option("--server")
def clear(**given):
    click.echo(json.dumps(given))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*flags, file=None, status=0, **variables):
        if file is not None:
            Path("i.toml").write_bytes(file if isinstance(file, bytes) else file.encode())
            flags = ("--config", "i.toml", *flags)
        env = {f"INTERLOCK_{name}": value for name, value in variables.items()}
        result = CliRunner().invoke(agent, flags, env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr if status else json.loads(result.stdout)

    return run


def test_each_source_beats_the_next(run):
    top, table = 'db = "top"\n', '[agent]\ndb = "table"\n[serve]\ndb = "other"\nunknown = 1\n'
    assert run()["db"] == "default"
    assert run(file=top)["db"] == "top"
    assert run(file=top + table)["db"] == "table"
    assert run(CONFIG="i.toml", DB="")["db"] == "table"
    assert run(CONFIG="i.toml", DB="shared")["db"] == "shared"
    assert run(CONFIG="i.toml", DB="shared", AGENT_DB="own", SERVE_DB="other")["db"] == "own"
    assert run("--db", "flag", CONFIG="i.toml", DB="shared", AGENT_DB="own")["db"] == "flag"
    assert run("--promote-after", "5", PROMOTE_AFTER="wrong")["wait"] == 5
    assert run("--config", "", CONFIG="i.toml")["db"] == "default"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_kind_of_flag_in_any_spelling(run, encoding):
    lines = [
        *("[Agent]", "NO_AUTH = true", "Promote-After = 90", 'netdev = ["a=x", "b=y"]'),
        *('tiers = ["leaf", "spine"]', "grpc_port = 7", 'state-dir = "/é"'),
    ]
    expected = run(
        *("--no-auth", "--promote-after", "90", "--netdev", "a=x", "--netdev", "b=y"),
        *("--tiers", "leaf,spine", "--grpc-port", "7", "--state-dir", "/é"),
    )
    assert run(file="\r\n".join(lines).encode(encoding)) == expected
    variables = {"AGENT_NO_AUTH": "1", "PROMOTE_AFTER": "90", "NETDEV": "a=x b=y"}
    assert run(**variables, TIERS="leaf,spine", GRPC_PORT="7", STATE_DIR="/é") == expected
    assert run(file='netdev = "a=x"')["netdev"] == ["a=x"]


def test_variables_that_mean_something_else_are_left_alone(run):
    link = "tcp://10.0.0.1:7401"
    assert run(SERVER="http://x", PORT=link, GRPC_PORT=link, AGENT_GRPC_PORT=link) == run()
    assert run(SERVER="http://x", AGENT_SERVER="x:1")["server"] == "x:1"


def test_authentication_is_never_turned_off_in_silence(run, caplog):
    caplog.set_level("ERROR", "interlock")
    caplog.handler.setLevel("WARNING")
    assert not run(NO_AUTH="1")["no_auth"]
    assert run(AGENT_NO_AUTH="yes")["no_auth"]
    assert run(file="no-auth = true")["no_auth"]
    assert not run(file="no-auth = true", AGENT_NO_AUTH="0")["no_auth"]
    assert caplog.messages == [
        "INTERLOCK_NO_AUTH is ignored; the variable for this command is INTERLOCK_AGENT_NO_AUTH",
        "authentication is off, because of INTERLOCK_AGENT_NO_AUTH",
        "authentication is off, because of no-auth in i.toml",
    ]


def test_the_log_says_where_settings_came_from_but_not_what_they_are(run, caplog):
    caplog.set_level("INFO", "interlock")
    run("--server", "x", file='http = "h"\nserver = "y"', DB="secret")
    assert caplog.messages == ["settings: --db from INTERLOCK_DB; --http from http in i.toml"]


def test_a_command_can_follow_the_settings_of_another(run):
    file = '[agent]\nstate_dir = "/s"\nserver = "x"\nhttp = "h"'
    assert run("clear", file=file) == {"state_dir": "/s", "server": None}
    assert run("clear", CONFIG="i.toml")["state_dir"] == "/s"
    assert run("clear", AGENT_STATE_DIR="/t")["state_dir"] == "/t"


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("htp = 1", "htp in i.toml is not a setting of `agent`; did you mean http?"),
        ("[agent]\nnoauth = true", "agent.noauth in i.toml is not a setting of `agent`; did you"),
        ('fabric = "f"', "put it in that one's table"),
        ('config = "other.toml"', "config in i.toml is not a setting"),
        ("[agnt]", "agnt in i.toml is a table for no command; did you mean agent?"),
        ("no-auth = true\nno_auth = false", "no_auth in i.toml repeats no-auth in i.toml"),
        ('[agent]\npromote_after = "soon"', "agent.promote_after in i.toml: 'soon' is not a time"),
        ("grpc-port = 1.5", "grpc-port in i.toml: '1.5' is not a valid integer"),
        ('no-auth = "perhaps"', "no-auth in i.toml: 'perhaps' is not a valid boolean"),
        ("db = true", "db in i.toml: it must be a number, or text in quotes"),
        ("[agent.db]\nx = 1", "agent.db in i.toml: it must be"),
        ('state-dir = "\\u0000"', "state-dir in i.toml: it has a NUL"),
        ('http = "nowhere"', "--http must be HOST:PORT (--http is from http in i.toml)"),
        ('"a\\nb" = 1', "a b in i.toml is not a setting"),
        ("db: x", "i.toml is not TOML"),
        (b"db = '\xff'", "i.toml is not UTF-8"),
        pytest.param("db = " + "[" * 5000, "i.toml is n", id="deep"),
        pytest.param("#" * (2**20 + 1), "i.toml is over 1 MiB", id="large"),
    ],
)
def test_a_wrong_file_gets_one_line(run, file, message):
    (line,) = run(file=file, status=1).splitlines()
    assert message in line


def test_a_wrong_variable_or_a_missing_file_is_named(run):
    assert "INTERLOCK_PROMOTE_AFTER: 'soon' is not" in run(PROMOTE_AFTER="soon", status=1)
    assert "in absent.toml: No such file" in run(CONFIG="absent.toml", status=1)
    assert "in .: Is a directory" in run("--config", ".", status=1)
