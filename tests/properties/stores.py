"""An in-memory journal, whose methods can be made to fail."""

import threading


class MemoryJournal:
    def __init__(self):
        self.failing = set()  # the names of the methods that raise
        self.failed_for = set()  # the ids of the calls for which one did
        self.entries = {}
        self._lock = threading.Lock()

    def _raise_if_failing(self, method, call_id):
        if method in self.failing:
            self.failed_for.add(call_id)
            raise ConnectionError("The journal is down.")

    def get(self, call_id):
        self._raise_if_failing("get", call_id)
        return self.entries.get(call_id)

    def claim(self, call_id, entry):
        self._raise_if_failing("claim", call_id)
        with self._lock:
            earlier = self.entries.get(call_id)
            self.entries.setdefault(call_id, entry)
        return earlier

    def complete(self, call_id, entry):
        self._raise_if_failing("complete", call_id)
        self.entries[call_id] = entry
