"""Takes other tenants' names out of text that an operator or a scheduler has written."""

import re

from interlock_server.rest.access import Caller

_WORD = re.compile(r"\w[\w.:@+=-]*")
_PART = re.compile(r"\w+")
_LONGEST_NAME = 200


def masked(caller: Caller, text: str) -> str:
    if caller.tenant is None:
        return text
    return _WORD.sub(lambda word: "***" if _names_another(caller, word[0]) else word[0], text)


def _names_another(caller: Caller, word: str) -> bool:
    """Also as a part of it, as in `job=train-7.`"""
    records = caller.leader.view.records
    spans = [part.span() for part in _PART.finditer(word)]
    ends = [*(end for _, end in spans), len(word)]
    for name in (word[a:b] for a, _ in spans for b in ends if 0 < b - a <= _LONGEST_NAME):
        things = records.jobs.get(name), records.reservations.get(name)
        owners = [thing.tenant for thing in things if thing]
        if not all(map(caller.sees, [*owners, name] if name in records.tenants else owners)):
            return True
    return False
