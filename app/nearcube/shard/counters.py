"""How the processes that share a data folder hear of each other's commits, through shared memory."""

import ctypes
import multiprocessing
import random
from pathlib import Path

import xxhash

SLOTS = 1 << 16
# The slot that changes when a collection is created or deleted.
CATALOG = 0


class ChangeCounters:
    """Made by the supervisor, and passed to each worker as it is started.

    A change is announced by a number that nobody has seen; unlike counting, that needs no lock. Shards may share a
    slot, which only makes them look for changes more often.
    """

    def __init__(self) -> None:
        self.slots = multiprocessing.RawArray(ctypes.c_int64, SLOTS)
        self.epoch = multiprocessing.RawValue(ctypes.c_int64)

    @staticmethod
    def slot_of(home: Path) -> int:
        return 1 + xxhash.xxh3_64_intdigest(home.name.encode()) % (SLOTS - 1)

    def read(self, slot: int) -> int:
        """Read this before whatever it announces, so that no later change is missed."""
        mark: int = self.slots[slot] ^ self.epoch.value
        return mark

    def announce(self, slot: int) -> int:
        """Returns what `read` gives until the next announcement."""
        epoch: int = self.epoch.value
        mark = self.slots[slot] = _new_mark()
        return mark ^ epoch

    def announce_all(self) -> None:
        """Have every worker look for changes, since one may have died before announcing its own."""
        self.epoch.value = _new_mark()


# The module's own generator repeats itself in processes that seed it alike.
_random = random.SystemRandom()


def _new_mark() -> int:
    return _random.getrandbits(63)
