"""Writes the history: one JSON object a line, in the order in which things were seen."""

import json
import time


class Journal:
    def __init__(self, file):
        self._file = file
        self._began = time.monotonic()

    def now(self):
        return time.monotonic() - self._began

    def add(self, entry_type, **fields):
        print(json.dumps({"type": entry_type, "at": self.now(), **fields}), file=self._file)
