"""Takes secrets out of the command line, which every user of the machine can read.

The process starts again, under the same id, with them in its environment, which only its owner
can read.
"""

import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

_CARRIER = "_INTERLOCK_HIDDEN_ARGUMENTS"
_PROCESS_NAME = Path("/proc/self/comm")
_TOKEN_FLAG = re.compile(r"--([a-z-]+-)?token")
_URL_WITH_PASSWORD = re.compile(r"://[^/:]*:.*@|[?&]\w*password=", re.IGNORECASE | re.DOTALL)
_FLAG_AND_SCHEME = re.compile(r"(--[\w-]+=)?([\w+]+://)?")


def hidden_arguments() -> list[str]:
    """This process's arguments as they were typed. It is started again if they hold a secret."""
    arguments = sys.argv[1:]
    if carried := os.environ.pop(_CARRIER, None):  # popped, so that no child inherits it
        name, secrets = json.loads(carried)
        with suppress(OSError):  # it has become the interpreter's, and pgrep looks for ours
            _PROCESS_NAME.write_bytes(os.fsencode(name))
        return [secrets.get(str(index), shown) for index, shown in enumerate(arguments)]
    shown = list(map(_shown, ["", *arguments], arguments))
    # A program that made sys.argv up has shown nobody anything.
    if shown != arguments and sys.orig_argv[-len(arguments) :] == arguments:
        _start_again(arguments, shown)
    return arguments


def _shown(previous: str, argument: str) -> str:
    flag, equals, _ = argument.partition("=")
    if _TOKEN_FLAG.fullmatch(previous):
        return "***"
    if equals and _TOKEN_FLAG.fullmatch(flag):
        return f"{flag}=***"
    if _URL_WITH_PASSWORD.search(argument) and (start := _FLAG_AND_SCHEME.match(argument)):
        return f"{start[0]}***"
    return argument


def _start_again(arguments: list[str], shown: list[str]) -> None:
    secrets = {index: typed for index, typed in enumerate(arguments) if typed != shown[index]}
    name = b""
    with suppress(OSError):
        name = _PROCESS_NAME.read_bytes().rstrip(b"\n")
    command = [sys.executable, *sys.orig_argv[1 : -len(arguments)], *shown]
    carried = json.dumps([os.fsdecode(name), secrets])
    try:
        os.execve(sys.executable, command, {**os.environ, _CARRIER: carried})
    except (OSError, ValueError) as error:
        print(f"Warning: a secret stays in the process list: {error}", file=sys.stderr)
