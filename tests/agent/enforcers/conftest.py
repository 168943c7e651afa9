import json

import pytest

from support.namespaces import Namespace, why_not


class JsonJournal(dict):
    """Gives back only what would survive the disk, and counts its writes."""

    writes = 0

    def __setitem__(self, key, value):
        self.writes += 1
        super().__setitem__(key, json.loads(json.dumps(value)))


@pytest.fixture
def journal():
    return JsonJournal()


@pytest.fixture
def host():
    """A namespace whose eth0 is one end of a veth pair."""
    if reason := why_not("tc"):
        pytest.skip(reason)
    with Namespace() as namespace:
        namespace.cable("eth0", namespace, "peer")
        yield namespace
