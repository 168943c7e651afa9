"""Reads one command's settings from a TOML file that several commands may share."""

import codecs
import difflib
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

_COMMANDS = ("serve", "gateway", "agent", "emulate", "preflight")
_LARGEST_BYTES = 1 << 20
_LONGEST_KEY_SHOWN = 70


class BadSetting(Exception):
    """The message is for the operator."""


class Setting(NamedTuple):
    value: object
    origin: str
    """A variable's name, or a key and its file."""


def read_settings(path: Path, command: str, flags: Collection[str] | None) -> dict[str, Setting]:
    """By flag: the top of the file, and over it the command's table.

    A key that is not among `flags` is refused, unless that is None.
    """
    document = _parse(path)
    top = {key: value for key, value in document.items() if not isinstance(value, dict)}
    settings = _by_flag(path, top, "")
    _refuse_unknown(
        settings, command, flags, "; if it is another command's, put it in that one's table"
    )
    tables = _by_flag(path, {key: document[key] for key in document if key not in top}, "")
    commands = list(dict.fromkeys((*_COMMANDS, command)))
    for name, table in tables.items():
        if name not in commands:
            advice = _suggestion(name, commands) or f"; the tables are {', '.join(commands)}"
            raise BadSetting(f"{table.origin} is a table for no command{advice}")
        if name == command and isinstance(table.value, dict):
            own = _by_flag(path, table.value, f"{command}.")
            _refuse_unknown(own, command, flags, f"; see `interlock {command} --help`")
            settings |= own
    return settings


def _parse(path: Path) -> dict[str, object]:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_BYTES + 1)
    except OSError as error:
        raise BadSetting(f"cannot read the settings in {path}: {error.strerror}") from None
    if len(data) > _LARGEST_BYTES:
        raise BadSetting(f"{path} is over 1 MiB, too large for a file of settings")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return tomllib.loads(data.decode("utf-16" if is_wide else "utf-8-sig"))
    except UnicodeError:
        raise BadSetting(f"{path} is not UTF-8 text") from None
    except ValueError as error:
        raise BadSetting(f"{path} is not TOML: {error}") from None
    except RecursionError:
        raise BadSetting(f"{path} is nested too deeply") from None


def _by_flag(path: Path, table: Mapping[str, object], prefix: str) -> dict[str, Setting]:
    settings: dict[str, Setting] = {}
    for key, value in table.items():
        flag = key.lower().replace("_", "-").removeprefix("--")
        origin = f"{prefix}{key[:_LONGEST_KEY_SHOWN]} in {path}"
        if flag in settings:
            raise BadSetting(f"{origin} repeats {settings[flag].origin}")
        settings[flag] = Setting(value, origin)
    return settings


def _refuse_unknown(
    settings: Mapping[str, Setting], command: str, flags: Collection[str] | None, otherwise: str
) -> None:
    for flag, setting in settings.items():
        if flags is not None and flag not in flags:
            advice = _suggestion(flag, flags) or otherwise
            raise BadSetting(f"{setting.origin} is not a setting of `{command}`{advice}")


def _suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name[:_LONGEST_KEY_SHOWN], list(known), n=1, cutoff=0.7)
    return f"; did you mean {close[0]}?" if close else ""
