"""A shard's side of the two-phase commit that makes a write atomic across shards.

Every shard of the collection first prepares its part: it tries the part out, and from then on lets no read or write
through. All but the first also put their part on disk. The first shard's commit decides the matter, and stores the
write's name as its marker. A shard that hears no more, or that restarts, asks the first what became of the write.
"""

import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_digest

from nearcube.cluster.layout import Shard
from nearcube.cluster.tickets import HeldUpError
from nearcube.database.collection import LocalCollection
from nearcube.errors import DamagedError
from nearcube.model.operations import Operation, Outcome
from nearcube.storage import disk

# Others wait here only for so long, or they could take up the threads that the commit needs.
WAIT_SECONDS = 0.25
_CHECKSUM_BYTES = 8


class Part(NamedTuple):
    write: str
    operations: Sequence[Operation]
    # The collection's first shard; None on that shard itself.
    decider: Shard | None


class Gate:
    """All reads and writes of a shard pass through its gate.

    `is_attended` says whether a write's front end is still at work on it. `ask` has a decider finish a write without
    committing it, and returns whether it had been committed.
    """

    def __init__(
        self,
        collection: LocalCollection,
        file: Path,
        is_attended: Callable[[str], bool],
        ask: Callable[[Shard, str], bool],
    ) -> None:
        self._collection, self._file, self._is_attended, self._ask = collection, file, is_attended, ask
        self._changed = threading.Condition()
        self._prepared = _read_part(file) if file.exists() else None
        self._has_tried = False
        self._wait_ends = 0.0
        self._asking = threading.Lock()

    def snapshot(self) -> tuple[str | None, Callable[..., Any]]:
        """The name of the last atomic write, and a `Collection.read` that always answers as of now."""
        with self._passing():
            return self._collection.marker, partial(self._collection.read, snapshot=self._collection.snapshot())

    def write(self, operations: Sequence[Operation]) -> Future[list[Outcome]]:
        with self._passing():
            return self._collection.write(operations)

    def prepare(self, part: Part) -> list[Outcome]:
        """Raise what the part would raise, or else return what it will do."""
        with self._passing():
            outcomes = self._collection.write(part.operations, dry_run=True).result()
            if part.decider is not None:
                _write_part(self._file, part)
            self._prepared, self._wait_ends = part, time.monotonic() + WAIT_SECONDS
            return outcomes

    def finish(self, write: str, commit: bool) -> bool:
        """Commit a prepared part or give it up, unless that is done. Returns whether the write is committed here."""
        with self._changed:
            if (part := self._prepared) is not None and part.write == write:
                if commit and self._collection.marker != write:
                    self._has_tried = True
                    self._collection.write(part.operations, marker=write).result()
                elif self._has_tried and self._collection.marker != write:
                    # A commit that failed may come back after a crash, unless another has taken its place.
                    self._collection.write([], marker=self._collection.marker or "").result()
                self._file.unlink(missing_ok=True)
                self._prepared, self._has_tried = None, False
                self._changed.notify_all()
            return self._collection.marker == write

    @contextmanager
    def _passing(self) -> Iterator[None]:
        if (part := self._prepared) is not None and not self._is_attended(part.write):
            self._resolve(part)
        with self._changed:
            if not self._changed.wait_for(lambda: self._prepared is None, self._wait_ends - time.monotonic()):
                raise HeldUpError("a write across shards is under way")
            yield

    def _resolve(self, part: Part) -> None:
        if self._asking.acquire(blocking=False):
            try:
                self.finish(part.write, part.decider is not None and self._ask(part.decider, part.write))
            finally:
                self._asking.release()


def _write_part(file: Path, part: Part) -> None:
    data = pickle.dumps(part, pickle.HIGHEST_PROTOCOL)
    try:
        disk.make_folder(file.parent)
        disk.write_file(file, xxh3_64_digest(data) + data)
    except OSError as error:
        raise disk.storage_error(error) from error


def _read_part(file: Path) -> Part:
    data = memoryview(file.read_bytes())
    if xxh3_64_digest(data[_CHECKSUM_BYTES:]) != data[:_CHECKSUM_BYTES]:
        raise DamagedError(f"{file}, which holds part of an unfinished write, fails its checksum")
    part: Part = pickle.loads(data[_CHECKSUM_BYTES:])
    return part
