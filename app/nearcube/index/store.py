"""Keeps an index's segments: takes writes, merges in the background, and publishes snapshots."""

import logging
import threading
import time
import uuid
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from nearcube.errors import InvalidInputError
from nearcube.index.merging import gather, next_merge, seal, tail_capacity
from nearcube.index.plan import Plan
from nearcube.index.segment import Arrays, Part, Rows, Segment, Space
from nearcube.index.threads import SPARE_A_CORE
from nearcube.kernels.layout import MAX_SEGMENT
from nearcube.projection.inputs import Vectors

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


@dataclass(frozen=True)
class Snapshot:
    """The index at one moment, in row order. Readers take the reference and need no lock."""

    parts: tuple[Part, ...] = ()
    plans: dict[tuple[object, ...], Plan] = field(default_factory=dict)

    @property
    def live(self) -> int:
        return sum(part.live for part in self.parts)


class SegmentStore:
    def __init__(self, space: Space, shelf: Shelf | None, maintain: bool) -> None:
        self.space, self.snapshot = space, Snapshot()
        self._shelf, self._maintain = shelf, maintain
        self._changed = threading.Condition()
        self._shelving = threading.Lock()
        self._next_row = 0
        # The segment that small writes are appended to, beyond what readers see.
        self._tail: Segment | None = None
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
            parts = [part.without(removed) if len(removed) else part for part in self.snapshot.parts]
            gone = self.snapshot.live - sum(part.live for part in parts)
            tail = self._tail
            for start in range(0, len(rows), MAX_SEGMENT):
                some = slice(start, start + MAX_SEGMENT)
                if tail is None or not tail.has_room(parts[-1].count, vectors[some]):
                    tail = Segment.blank(self.space, max(len(rows[some]), tail_capacity(self.space)), vectors[some])
                    parts.append(Part(tail, 0))
                tail.fill(parts[-1].count, rows[some], vectors[some])
                parts[-1] = replace(parts[-1], count=parts[-1].count + len(rows[some]))
            if len(rows) or gone:
                self._tail, self._next_row = tail, int(rows[-1]) + 1 if len(rows) else self._next_row
                self._quiet_at = time.monotonic() + _QUIET_SECONDS
                self._publish(parts)
            return rows, gone

    def restore(self, shelved: dict[str, Arrays], live: Rows) -> Rows:
        """Adopt shelved segments for as long as they hold every live row so far. Returns the rows left over."""
        parts: list[Part] = []
        with self._changed:
            for segment in self._fitting(shelved):
                expected = live[: np.searchsorted(live, segment.rows[-1], "right")]
                part = _keeping(segment, expected)
                if segment.rows[0] >= self._next_row and part.live == len(expected) > 0:
                    parts.append(part)
                    live, self._next_row = live[len(expected) :], int(expected[-1]) + 1
            self._publish(parts)
        self._drop(set(shelved) - {part.segment.name for part in parts})
        return live

    def adopt(self, shelved: dict[str, Arrays]) -> None:
        """Put segments that were merged elsewhere in place of the parts that hold their rows."""
        with self._changed:
            parts = [part for part in self.snapshot.parts if part.live]
            for segment in self._fitting(shelved):
                parts = _adopting(parts, segment)
            if not parts or parts[-1].segment is not self._tail:
                self._tail = None
            self._publish(parts)

    def is_due(self) -> bool:
        """Whether a merge is called for, here or wherever these segments come from."""
        return next_merge(self.snapshot.parts, self.space, quiet=True) is not None

    def forget_plans(self) -> None:
        with self._changed:
            self.snapshot = Snapshot(self.snapshot.parts)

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
            self._changed.notify_all()

    def _fitting(self, shelved: dict[str, Arrays]) -> list[Segment]:
        fitting = [
            Segment(self.space, arrays, name)
            for name, arrays in shelved.items()
            if np.array_equal(arrays.get("stamp", ()), self.space.stamp)
        ]
        # A merge that was cut short leaves its result beside its sources; the result comes first.
        return sorted(fitting, key=lambda segment: (segment.rows[0], -segment.rows[-1]))

    def _publish(self, parts: list[Part]) -> None:
        self.snapshot = Snapshot(tuple(parts))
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

    def _await_sources(self, busy_until: float) -> tuple[Part, ...]:
        with self._changed:
            while not self.closed and next_merge(parts := self.snapshot.parts, self.space, quiet=True):
                now = time.monotonic()
                wait = self._quiet_at - now
                if (wait <= 0 or now >= busy_until) and (run := next_merge(parts, self.space, quiet=wait <= 0)):
                    if parts[run][-1].segment is self._tail:
                        self._tail = None
                    return parts[run]
                self._changed.wait(wait)
            self.merging = False
            self._changed.notify_all()
            return ()

    def _merge(self, sources: tuple[Part, ...]) -> None:
        merged = self._shelve(seal(gather(sources, self.space))) if any(part.live for part in sources) else None
        with self._changed:
            parts = list(self.snapshot.parts)
            start = [part.segment for part in parts].index(sources[0].segment)
            run = slice(start, start + len(sources))
            died = np.concatenate([now.died_since(then) for now, then in zip(parts[run], sources, strict=True)])
            parts[run] = [Part(merged, len(merged.rows)).without(died)] if merged else []
            self._publish(parts)
        self._drop({part.segment.name for part in sources})

    def _shelve(self, segment: Segment) -> Segment:
        with self._shelving:
            if self._shelf is None or self.closed:
                return segment
            name = f"{segment.rows[0]}-{segment.rows[-1]}-{uuid.uuid4().hex[:8]}"
            return Segment(self.space, self._shelf.put(name, segment.arrays), name)

    def _drop(self, names: set[str | None] | set[str]) -> None:
        with self._shelving:
            if self._shelf is not None and self._maintain and not self.closed:
                for name in filter(None, names):
                    self._shelf.drop(name)


def _adopting(parts: list[Part], segment: Segment) -> list[Part]:
    """The parts with `segment` in its place; or as they are, if it would break up a sealed part or lose a row."""
    first, last = segment.rows[0], segment.rows[-1]
    before = [part for part in parts if part.rows[-1] < first]
    after = [part for part in parts if part.rows[0] > last]
    inside = [segment.rows[:0]]
    for part in parts[len(before) : len(parts) - len(after)]:
        live = part.rows[part.live_positions()]
        inside.append(live[(live >= first) & (live <= last)])
        if part.segment.cells and len(inside[-1]) < len(live):
            return parts
        # Writes were grouped in another way where the merge was made, so an unfiled part can stick out.
        if live[0] < first:
            before.append(_copied(part.without(live[live >= first])))
        if live[-1] > last:
            after.insert(0, _copied(part.without(live[live <= last])))
    expected = np.concatenate(inside)
    adopted = _keeping(segment, expected)
    return [*before, adopted, *after] if adopted.live == len(expected) > 0 else parts


def _copied(part: Part) -> Part:
    return Part(gather((part,), part.segment.space), part.live)


def _keeping(segment: Segment, live: Rows) -> Part:
    whole = Part(segment, len(segment.rows))
    dead = np.ones(whole.count + 1, np.bool_)
    dead[whole.locate(live)] = False
    return whole.without(segment.rows[dead[:-1]])
