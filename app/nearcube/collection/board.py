"""What the workers of one server tell each other through shared memory, and the locks that they take turns with."""

import ctypes
import fcntl
import multiprocessing
import os
import random
import threading
import weakref
from pathlib import Path

import xxhash

from nearcube.model.limits import MAX_COLLECTIONS
from nearcube.storage.folder import SCRATCH, find_homes

_SLOTS = MAX_COLLECTIONS + 1


class FolderLock:
    """A reentrant lock across threads and processes. The kernel releases it if its holder is killed."""

    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._thread_lock = threading.RLock()
        self._depth = 0

    def __enter__(self) -> None:
        self._thread_lock.acquire()
        self._depth += 1
        if self._depth == 1:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        self._thread_lock.release()


def new_mark() -> int:
    """A change is announced by a number that nobody has seen. Unlike counting, that needs no lock."""
    return random.getrandbits(63)


class Notices(ctypes.Structure):
    """The marks of one collection."""

    _fields_ = (
        ("home", ctypes.c_uint64),  # A hash of its folder's name; 0 in a free slot.
        ("commit", ctypes.c_uint64),
        ("shelf", ctypes.c_uint64),  # An index file was written or removed.
        ("settled", ctypes.c_uint64),  # The last `commit` that has left no merge to do.
    )

    @property
    def unsettled(self) -> bool:
        return bool(self.settled != self.commit)


class Headlines(ctypes.Structure):
    _fields_ = (
        ("catalog", ctypes.c_uint64),  # A collection was created or deleted.
        ("anything", ctypes.c_uint64),
        ("ready", ctypes.c_bool),  # Every worker has loaded the collections once.
    )


class Board:
    """Made by the supervisor, and passed to each worker as it is started."""

    def __init__(self, root: Path, workers: int) -> None:
        self._root = root
        self.bytes_in_flight = multiprocessing.RawArray(ctypes.c_int64, workers)
        self.headlines = multiprocessing.RawValue(Headlines)
        self._slots = multiprocessing.RawArray(Notices, _SLOTS)
        self.doubt_everything()

    def doubt_everything(self) -> None:
        """Have every worker look for changes, since one may have died before announcing its own."""
        for notices in self._slots:
            notices.commit = notices.shelf = new_mark()
        self.headlines.catalog = self.headlines.anything = new_mark()

    def notices_of(self, home: Path) -> Notices:
        key = _key(home)
        with FolderLock(self._root / SCRATCH):
            keys = [notices.home for notices in self._slots]
            if key not in keys and 0 not in keys:
                in_use = set(map(_key, find_homes(self._root).values()))
                for notices in self._slots:
                    notices.home *= notices.home in in_use
                keys = [notices.home for notices in self._slots]
            found: Notices = self._slots[keys.index(key if key in keys else 0)]
            found.home = key
            return found


def _key(home: Path) -> int:
    return xxhash.xxh3_64_intdigest(home.name.encode()) or 1
