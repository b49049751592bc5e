"""Takes in other workers' commits within moments, so that few requests have to wait for that."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from nearcube.database.collection import LocalCollection
from nearcube.errors import NearcubeError
from nearcube.shard.counters import ChangeCounters

POLL_SECONDS = 0.02

logger = logging.getLogger(__name__)


class Follower:
    """In the worker that merges, it also opens each collection that another worker writes to."""

    def __init__(self, counters: ChangeCounters, follow_catalog: Callable[[], None], merges: bool) -> None:
        self._counters, self._follow_catalog, self._merges = counters, follow_catalog, merges
        self._slots = np.ctypeslib.as_array(counters.slots)
        self._seen, self._epoch = self._slots.copy(), counters.epoch.value
        self._by_slot: dict[int, dict[Path, LocalCollection]] = {}
        self._closed = threading.Event()

    def watch(self, home: Path, collection: LocalCollection) -> None:
        self._by_slot.setdefault(self._counters.slot_of(home), {})[home] = collection

    def forget(self, home: Path) -> None:
        del self._by_slot[self._counters.slot_of(home)][home]

    def start(self) -> None:
        threading.Thread(target=self._follow_until_closed, name="nearcube-follow", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def follow(self) -> None:
        changed, epoch = np.flatnonzero(self._slots != self._seen), self._counters.epoch.value
        marks = self._slots[changed]
        self._follow_catalog()  # After the marks were read, so that it finds the collections that they are about.
        self._seen[changed], doubted, self._epoch = marks, epoch != self._epoch, epoch
        announced = set(changed.tolist())
        for slot in list(self._by_slot) if doubted else announced:
            for collection in list(self._by_slot.get(slot, {}).values()):
                if collection.is_open or (self._merges and slot in announced):
                    with suppress(NearcubeError):  # The next request tries again, and says what is wrong.
                        collection.snapshot()

    def _follow_until_closed(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            try:
                self.follow()
            except Exception:
                logger.exception("Another worker's changes could not be read")
