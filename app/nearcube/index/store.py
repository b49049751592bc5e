"""Keeps an index's segments: takes writes, merges in the background, and publishes snapshots."""

import logging
import threading
import time
import uuid
from dataclasses import replace
from typing import Protocol

import numpy as np

from nearcube.errors import InvalidInputError
from nearcube.index.audit import Auditor
from nearcube.index.column import Arrays, Column, ColumnReader, Rows, Space
from nearcube.index.merging import gather, next_merge, seal, tail_capacity
from nearcube.index.searcher import Searcher
from nearcube.index.threads import SPARE_A_CORE
from nearcube.kernels.layout import MAX_SEGMENT
from nearcube.model.vectors import Vectors

logger = logging.getLogger("nearcube.index")
# Writes that pause for this long are taken to have stopped.
_QUIET_SECONDS = 0.25
# Until then merges start this far apart, since in a bulk load each would soon be merged again.
_BUSY_SECONDS = 1.0


class Shelf(Protocol):
    """Where sealed segments are kept. Kernels trust the bytes, so a shelf must verify what it reads back."""

    def put(self, name: str, arrays: Arrays) -> Arrays:
        """Keep the arrays, and return the ones to use from now on, such as memory maps."""

    def drop(self, name: str) -> None: ...


class SegmentStore:
    def __init__(self, space: Space, shelf: Shelf | None, maintain: bool) -> None:
        self.space, self._auditor = space, Auditor(None)
        self.searcher = Searcher(space, (), self._auditor)
        self._shelf, self._maintain = shelf, maintain
        self._changed = threading.Condition()
        self._shelving = threading.Lock()
        self._next_row = 0
        # The segment that small writes are appended to, beyond what readers see.
        self._tail: Column | None = None
        self._quiet_at = 0.0
        self._failure: BaseException | None = None
        self.merging = self.closed = False

    def write(self, vectors: Vectors, rows: Rows | None, removed: Rows) -> tuple[Rows, int]:
        """Remove rows and add vectors in one swap. Returns the new rows, and how many were removed."""
        with self._changed:
            if rows is None:
                rows = np.arange(self._next_row, self._next_row + len(vectors))
            elif len(rows) != len(vectors) or (np.diff(rows, prepend=self._next_row - 1) <= 0).any():
                raise InvalidInputError(f"rows should be {len(vectors)} increasing numbers from {self._next_row} up")
            readers = [reader.without(removed) if len(removed) else reader for reader in self.searcher.readers]
            gone = len(self.searcher) - sum(reader.live for reader in readers)
            tail = self._tail
            for start in range(0, len(rows), MAX_SEGMENT):
                some = slice(start, start + MAX_SEGMENT)
                if tail is None or not tail.has_room(readers[-1].count, vectors[some]):
                    tail = Column.blank(self.space, max(len(rows[some]), tail_capacity(self.space)), vectors[some])
                    readers.append(ColumnReader(tail, 0))
                tail.fill(readers[-1].count, rows[some], vectors[some])
                readers[-1] = replace(readers[-1], count=readers[-1].count + len(rows[some]))
            if len(rows) or gone:
                self._tail, self._next_row = tail, int(rows[-1]) + 1 if len(rows) else self._next_row
                self._quiet_at = time.monotonic() + _QUIET_SECONDS
                self._publish(readers)
            return rows, gone

    def restore(self, shelved: dict[str, Arrays], live: Rows) -> Rows:
        """Adopt shelved segments for as long as they hold every live row so far. Returns the rows left over."""
        readers: list[ColumnReader] = []
        with self._changed:
            for column in self._fitting(shelved):
                expected = live[: np.searchsorted(live, column.rows[-1], "right")]
                reader = _keeping(column, expected)
                if column.rows[0] >= self._next_row and reader.live == len(expected) > 0:
                    readers.append(reader)
                    live, self._next_row = live[len(expected) :], int(expected[-1]) + 1
            self._publish(readers)
        self._drop(set(shelved) - {reader.column.name for reader in readers})
        return live

    def adopt(self, shelved: dict[str, Arrays]) -> None:
        """Put segments that were merged elsewhere in place of the parts that hold their rows."""
        with self._changed:
            readers = [reader for reader in self.searcher.readers if reader.live]
            for column in self._fitting(shelved):
                readers = _adopting(readers, column)
            if not readers or readers[-1].column is not self._tail:
                self._tail = None
            self._publish(readers)

    def is_due(self) -> bool:
        """Whether a merge is called for, here or wherever these segments come from."""
        return next_merge(self.searcher.readers, self.space, quiet=True) is not None

    def settle(self) -> None:
        """Return once no merge is pending."""
        with self._changed:
            self._quiet_at = 0.0
            self._wake()
            self._changed.wait_for(lambda: not self.merging or self.closed)
            if self._failure:
                raise self._failure

    def close(self) -> None:
        """Stop merging. A build under way is left to end unused, and the shelf is not touched again."""
        with self._shelving, self._changed:
            self.closed = True
            self._auditor.close()
            self._changed.notify_all()

    def _fitting(self, shelved: dict[str, Arrays]) -> list[Column]:
        fitting = [
            Column(self.space, arrays, name)
            for name, arrays in shelved.items()
            if np.array_equal(arrays.get("stamp", ()), self.space.stamp)
        ]
        # A merge that was cut short leaves its result beside its sources; the result comes first.
        return sorted(fitting, key=lambda column: (column.rows[0], -column.rows[-1]))

    def _publish(self, readers: list[ColumnReader]) -> None:
        self.searcher = Searcher(self.space, tuple(readers), self._auditor)
        self._wake()

    def _wake(self) -> None:
        self._changed.notify_all()
        if self._maintain and not self.merging and self.is_due():
            # The thread lives only while there is work, so an idle index can be garbage collected.
            threading.Thread(target=self._merge_while_due, name="nearcube-merge", daemon=True).start()
            self.merging, self._failure = True, None

    def _merge_while_due(self) -> None:
        # With the writer busy too, a merge on every core would leave searches waiting for one.
        SPARE_A_CORE.set(lambda: time.monotonic() < self._quiet_at)
        try:
            began = time.monotonic()
            while sources := self._await_sources(began + _BUSY_SECONDS):
                began = time.monotonic()
                self._merge(sources)
        except Exception as error:
            if threading.main_thread().is_alive():  # At exit, the thread pool refuses work.
                logger.exception("A merge failed; searches stay correct, and the next write tries again")
            with self._changed:
                self.merging, self._failure = False, error
                self._changed.notify_all()

    def _await_sources(self, busy_until: float) -> tuple[ColumnReader, ...]:
        with self._changed:
            while not self.closed and next_merge(readers := self.searcher.readers, self.space, quiet=True):
                now = time.monotonic()
                wait = self._quiet_at - now
                if (wait <= 0 or now >= busy_until) and (run := next_merge(readers, self.space, quiet=wait <= 0)):
                    if readers[run][-1].column is self._tail:
                        self._tail = None
                    return readers[run]
                self._changed.wait(wait)
            self.merging = False
            self._changed.notify_all()
            return ()

    def _merge(self, sources: tuple[ColumnReader, ...]) -> None:
        merged = self._shelve(seal(gather(sources, self.space))) if any(reader.live for reader in sources) else None
        with self._changed:
            readers = list(self.searcher.readers)
            start = [reader.column for reader in readers].index(sources[0].column)
            run = slice(start, start + len(sources))
            died = np.concatenate([now.died_since(then) for now, then in zip(readers[run], sources, strict=True)])
            readers[run] = [ColumnReader(merged, len(merged.rows)).without(died)] if merged else []
            self._publish(readers)
        self._drop({reader.column.name for reader in sources})

    def _shelve(self, column: Column) -> Column:
        with self._shelving:
            if self._shelf is None or self.closed:
                return column
            name = f"{column.rows[0]}-{column.rows[-1]}-{uuid.uuid4().hex[:8]}"
            return Column(self.space, self._shelf.put(name, column.arrays), name)

    def _drop(self, names: set[str | None] | set[str]) -> None:
        with self._shelving:
            if self._shelf is not None and self._maintain and not self.closed:
                for name in filter(None, names):
                    self._shelf.drop(name)


def _adopting(readers: list[ColumnReader], column: Column) -> list[ColumnReader]:
    """The parts with `segment` in its place; or as they are, if it would break up a sealed part or lose a row."""
    first, last = column.rows[0], column.rows[-1]
    before = [reader for reader in readers if reader.rows[-1] < first]
    after = [reader for reader in readers if reader.rows[0] > last]
    inside = [column.rows[:0]]
    for reader in readers[len(before) : len(readers) - len(after)]:
        live = reader.rows[reader.live_positions()]
        inside.append(live[(live >= first) & (live <= last)])
        if reader.column.cells and len(inside[-1]) < len(live):
            return readers
        # Writes were grouped in another way where the merge was made, so an unfiled part can stick out.
        if live[0] < first:
            before.append(_copied(reader.without(live[live >= first])))
        if live[-1] > last:
            after.insert(0, _copied(reader.without(live[live <= last])))
    expected = np.concatenate(inside)
    adopted = _keeping(column, expected)
    return [*before, adopted, *after] if adopted.live == len(expected) > 0 else readers


def _copied(reader: ColumnReader) -> ColumnReader:
    return ColumnReader(gather((reader,), reader.column.space), reader.live)


def _keeping(column: Column, live: Rows) -> ColumnReader:
    whole = ColumnReader(column, len(column.rows))
    dead = np.ones(whole.count + 1, np.bool_)
    dead[whole.locate(live)] = False
    return whole.without(column.rows[dead[:-1]])
