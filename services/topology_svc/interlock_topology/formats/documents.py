"""JSON and YAML text as plain lists and dicts, within limits on nesting and size."""

import json
import math
import re
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import yaml

from interlock_topology.errors import InputError
from interlock_topology.names import quoted

MAX_DEPTH = 32

_TOO_DEEP = f"the nesting is deeper than the limit of {MAX_DEPTH}"
_NOT_A_BRACKET = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++)++', re.DOTALL)
_NO_MARK = bytes(set(range(128)) - set(b'"[]{}'))
_YAML_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_YAML_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_MAX_VALUES_PER_CHARACTER = 8  # aliases may repeat things, but not without bound


def load_json(text: str, max_containers: float = math.inf) -> Any:
    if text.count("[") + text.count("{") > MAX_DEPTH:
        brackets = _brackets(text)
        steps = (1 if bracket in "[{" else -1 for bracket in brackets)
        for count, depth in enumerate(accumulate(steps)):
            if depth > MAX_DEPTH:
                raise InputError(_TOO_DEEP)
            if count >= 2 * max_containers:
                raise InputError(f"more than the limit of {max_containers:,} lists and objects")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise InputError(
            f"line {error.lineno}, column {error.colno}: not valid JSON ({cause})"
        ) from None
    except InputError:
        raise
    except ValueError:
        raise InputError("not valid JSON (a number has too many digits)") from None


def _brackets(text: str) -> str:
    """Those outside strings."""
    if "\\" not in text:  # then every quote counts, and nearly all can go at once, in pairs
        marks = text.encode("ascii", "ignore").translate(None, _NO_MARK)
        text = marks.replace(b'""', b"").decode()
    return _NOT_A_BRACKET.sub("", text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise InputError(f"the field {quoted(key)} is given twice")
            seen.add(key)
    return fields


@dataclass
class _Open:
    """A YAML list or mapping that has not ended yet."""

    is_mapping: bool
    anchor: str | None
    values_before: int
    line: int
    items: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class Yaml:
    documents: list[Any]
    _lines: dict[int, int]  # by the id of a mapping

    def only(self) -> Any:
        if len(self.documents) != 1:
            raise InputError(f"the file has {len(self.documents)} YAML documents; it needs one")
        return self.documents[0]

    def line_of(self, value: object) -> int:
        """Where a mapping starts, and 0 for any other value."""
        return self._lines.get(id(value), 0) if isinstance(value, dict) else 0


def load_yaml(text: str) -> Yaml:
    """Every scalar stays text, so that a port `010` or a host `no` keeps its spelling."""
    stack = [_Open(False, None, 0, 0)]
    lines: dict[int, int] = {}
    anchors: dict[str | None, tuple[Any, int]] = {}
    values = line = 0
    try:
        for event in yaml.parse(text, _YAML_LOADER):
            line = event.start_mark.line + 1 if event.start_mark else line
            if isinstance(event, yaml.ScalarEvent):
                value: Any = None if not event.style and event.value in _YAML_NULLS else event.value
                anchors[event.anchor] = value, 1
                values += 1
            elif isinstance(event, yaml.CollectionStartEvent):
                if len(stack) > MAX_DEPTH:
                    raise InputError(_TOO_DEEP)
                is_mapping = isinstance(event, yaml.MappingStartEvent)
                stack.append(_Open(is_mapping, event.anchor, values, line))
                values += 1
                continue
            elif isinstance(event, yaml.CollectionEndEvent):
                ended = stack.pop()
                value = _mapping(ended.items) if ended.is_mapping else ended.items
                lines[id(value)] = ended.line
                anchors[ended.anchor] = value, values - ended.values_before
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors:
                    raise InputError(f"the alias {quoted(str(event.anchor))} has no anchor")
                value, size = anchors[event.anchor]
                values += size
                if values > _MAX_VALUES_PER_CHARACTER * len(text):
                    raise InputError("the aliases expand to far more than the file holds")
            else:
                continue
            stack[-1].items.append(value)
    except InputError as error:
        raise error.at(f"line {line}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else line
        raise InputError(f"line {line}: not valid YAML ({error.problem})") from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError(f"after line {line}: not valid YAML (a control character)") from None
    return Yaml([document for document in stack[0].items if document is not None], lines)


def _mapping(items: list[Any]) -> dict[str, Any]:
    if not all(isinstance(key, str) for key in items[::2]):
        raise InputError("a key is not plain text")
    fields = _without_repeats(list(zip(items[::2], items[1::2], strict=True)))
    merged = fields.pop("<<", [])
    for other in merged if isinstance(merged, list) else [merged]:
        if not isinstance(other, dict):
            raise InputError("<< merges mappings only")
        for key, value in other.items():
            fields.setdefault(key, value)
    return fields
