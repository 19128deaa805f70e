"""A cache whose keys are worked out by its user, which `functools.lru_cache` does not offer."""

import threading
from collections import OrderedDict


class Recent[K, V]:
    """The `size` entries that were last used."""

    def __init__(self, size: int) -> None:
        self.size, self.entries, self.lock = size, OrderedDict[K, V](), threading.Lock()

    def get(self, key: K) -> V | None:
        with self.lock:
            if key in self.entries:
                self.entries.move_to_end(key)
            return self.entries.get(key)

    def put(self, key: K, value: V) -> V:
        with self.lock:
            self.entries[key] = value
            if len(self.entries) > self.size:
                self.entries.popitem(last=False)
            return value
