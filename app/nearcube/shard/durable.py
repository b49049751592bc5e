"""A shard in a folder. A restart and a worker that catches up do the same thing: open the segments, apply the log.

Any process commits, in its turn, and announces that before it replies. One process merges.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import apsw
import numpy as np

from nearcube.errors import DamagedError, NearcubeError, NotFoundError
from nearcube.model.points import Points
from nearcube.model.queries import dense_numbers
from nearcube.model.schema import Schema
from nearcube.shard.counters import ChangeCounters
from nearcube.shard.draft import Draft
from nearcube.shard.files import open_segment, save_segment
from nearcube.shard.merging import Merge, installing, is_indexing
from nearcube.shard.segment import SegmentReader
from nearcube.shard.shard import Shard
from nearcube.shard.snapshot import Indexes, Snapshot
from nearcube.storage import disk
from nearcube.storage.connections import Connections
from nearcube.storage.log import EDIT_WEIGHT, LOG_FILE, State, Transaction, transaction
from nearcube.storage.segments import SEGMENTS, SegmentFolder, missing

POLL_SECONDS = 0.02
# Every worker holds its own copy of the logged points. Past this much, commits and first uses wait for the merge.
LOGGED_BYTES = 256 << 20
LONGEST_WRITE_WAIT, LONGEST_OPEN_WAIT = 2.0, 60.0
# The edits are rewritten as one once they weigh twice as much as that would, and this much more.
SPARE_EDIT_WEIGHT = 64 * EDIT_WEIGHT
# Small additions are applied together, up to this many points.
_REPLAYED_AT_ONCE = 1024

logger = logging.getLogger(__name__)


@contextmanager
def open_log(home: Path, connections: Connections, *, writes: bool = False) -> Iterator[Transaction]:
    with (
        explaining_errors(home),
        connections.lend(home / LOG_FILE, writes=writes) as connection,
        transaction(connection, writes=writes) as log,
    ):
        yield log


@contextmanager
def explaining_errors(home: Path) -> Iterator[None]:
    """Raise what a failure of the disk means to the user."""
    try:
        yield
    except (*disk.DISK_ERRORS, DamagedError, UnicodeDecodeError) as error:
        if not home.exists():
            raise NotFoundError("the collection has been deleted") from None
        if isinstance(error, apsw.CantOpenError) and not (home / LOG_FILE).exists():
            raise DamagedError(f"{LOG_FILE} is missing") from error
        if isinstance(error, DamagedError):
            raise
        raise disk.storage_error(error) from error


class DurableShard(Shard):
    """`counters` is None where no other process uses the folder."""

    def __init__(self, home: Path, connections: Connections, counters: ChangeCounters | None, merges: bool) -> None:
        self._home, self._folder, self._connections = home, SegmentFolder(home), connections
        self._counters, self._slot = counters, ChangeCounters.slot_of(home)
        self._saving = threading.Lock()
        # The commit that the snapshot shows, and the last announcement that has been followed.
        self._state: State | None = None
        self._seen: int | None = None
        with open_log(home, connections) as log:
            schema, state = log.schema(), log.state
        super().__init__(Indexes(schema, home), merges=merges)
        deadline = time.monotonic() + LONGEST_OPEN_WAIT
        while not merges and _log_is_long(schema, state) and time.monotonic() < deadline:
            self._announce()
            time.sleep(10 * POLL_SECONDS)
            with open_log(home, connections) as log:
                state = log.state
        with self._saving:  # Until the leftovers are gone, the first merge writes no file.
            with self._changing:
                self._catch_up()
            if merges:
                self._remove_leftovers()
        self.ask_for_merge()

    @property
    def is_current(self) -> bool:
        return self._counters is None or self._counters.read(self._slot) == self._seen

    def latest(self) -> Snapshot:
        mark = self._read_mark()
        # Whoever holds the lock catches up first, and may then keep it for the length of a commit.
        while mark != self._seen and not self.is_current:
            if self._changing.acquire(timeout=0.001):
                try:
                    self.check_in_service()
                    self._catch_up()
                    break
                finally:
                    self._changing.release()
        return self.snapshot

    def ask_for_merge(self) -> None:
        if not self._merges and is_indexing(self.snapshot):
            self._announce()

    @contextmanager
    def writing(self) -> Iterator[Draft]:
        if self._counters is not None:
            self._await_merge()
        with self._committing() as log:
            yield (draft := Draft(self.snapshot))
            if not draft.is_empty:
                if draft.added:
                    log.add(Points.concatenate(draft.added))
                log.edit(np.concatenate([np.empty(0, np.int64), *draft.removed]), draft.patched)
                log.state.marker = log.state.marker if draft.marker is None else draft.marker
                self._commit(log, draft.snapshot, SPARE_EDIT_WEIGHT)
                self._publish(draft.snapshot, written=True)

    def install(self, merge: Merge, merged: SegmentReader | None) -> None:
        with self._saving, explaining_errors(self._home):
            self.check_in_service()
            for source in merge.sources:  # Otherwise damage since they were opened would get a new checksum.
                files = source.segment.files
                self._folder.verify([files["metadata"]] if merge.folds else files.values())
            saved = merged and save_segment(self._folder, merged, self.snapshot.indexes.spaces)
            try:
                with self._committing() as log:
                    if snapshot := installing(self.snapshot, merge, saved):
                        listed = [reader.segment.files for reader in snapshot.readers if reader.segment.sealed]
                        log.list_segments(listed, max(log.state.first_logged_row, int(merge.sources[-1].rows[-1]) + 1))
                        self._commit(log, snapshot, 0)
                        self._folder.remove(self._folder.names() - log.state.files)
            except Exception:
                self._remove_leftovers()
                raise
            if merged and all(reader.segment.sealed for reader in self.snapshot.readers):
                self._connections.retire(self._home / LOG_FILE)  # A bulk load leaves it with much free space.

    def close(self, refusal: NearcubeError) -> None:
        self.refuse(refusal)
        with self._saving, self._changing:
            pass

    def _read_mark(self) -> int | None:
        return None if self._counters is None else self._counters.read(self._slot)

    def _announce(self) -> None:
        """The process that merges opens any shard for which something is announced."""
        if self._counters is not None:
            self._counters.announce(self._slot)

    def _await_merge(self) -> None:
        deadline = time.monotonic() + LONGEST_WRITE_WAIT
        self.latest()  # Most of the way, while the others can still write.
        while self._state and _log_is_long(self.snapshot.schema, self._state) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            self.latest()

    @contextmanager
    def _committing(self) -> Iterator[Transaction]:
        """Take this process's turn, with the snapshot showing the last commit."""
        turn: AbstractContextManager[None] = nullcontext() if self._counters is None else disk.locked(self._home)
        with explaining_errors(self._home), turn, self._changing:
            self.check_in_service()
            if self._counters is not None:
                self._home.stat()  # Another process may have deleted it during the wait.
            mark = self._read_mark()
            with open_log(self._home, self._connections, writes=True) as log:
                try:
                    self._follow(log)
                except FileNotFoundError as error:
                    raise missing(error) from None
                self._seen = mark
                yield log

    def _commit(self, log: Transaction, snapshot: Snapshot, spare_weight: int) -> None:
        readers = snapshot.readers
        if log.state.edit_weight > 2 * sum(reader.dead + reader.patched for reader in readers) + spare_weight:
            log.forget_edits()
            removed = np.concatenate([np.empty(0, np.int64), *(reader.dead_rows() for reader in readers)])
            log.edit(removed, {row: new for reader in readers for row, new in reader.patches().items()})
        log.state.count = snapshot.count
        log.commit()
        # The snapshot comes first: whoever sees the mark as followed takes the snapshot without a lock.
        self.snapshot, self._state, self.marker = snapshot, log.state, log.state.marker
        if self._counters is not None:
            self._seen = self._counters.announce(self._slot)

    def _remove_leftovers(self) -> None:
        """Remove the files of a merge that was cut short. A commit that failed may come back after a crash, with the
        list that names them, so another commit takes its place first."""
        if self.refusal or self._state is None or not self._folder.names() - self._state.files:
            return
        try:
            with self._committing() as log:
                self._commit(log, self.snapshot, 0)
                self._folder.remove(self._folder.names() - log.state.files)
        except Exception as error:
            logger.warning("Unused files stay in %s until the next merge: %s", self._folder.path, error)

    def _catch_up(self) -> None:
        """The caller holds `_changing`."""
        mark, failed_at = self._read_mark(), None
        while True:
            with open_log(self._home, self._connections) as log:
                try:
                    self._follow(log)
                    break
                except FileNotFoundError as error:  # A merge may have replaced the file since this commit.
                    if failed_at == log.state.sequence:
                        raise missing(error) from None
                    failed_at = log.state.sequence
        self._seen = mark

    def _follow(self, log: Transaction) -> None:
        """Publish the commit that the transaction sees, in one step."""
        state, known, snapshot = log.state, self._state, self.snapshot
        if known is not None and known.sequence == state.sequence:
            return
        if known is not None and (known.segments, known.first_logged_row) != (state.segments, state.first_logged_row):
            known = None
        if known is None:
            spaces = snapshot.indexes.spaces
            readers = [open_segment(self._folder, files, spaces, snapshot.readers) for files in state.segments]
            snapshot = Snapshot(snapshot.indexes, readers, state.first_logged_row)
        for points in _grouped(log, snapshot):
            snapshot = snapshot.adding(len(points.ids), points)
        removed, patched = log.edits(0 if known is None else known.next_edit)
        snapshot = snapshot.removing(removed).patching(patched)
        if known is None:
            log.check_whole()
        if (snapshot.count, snapshot.next_row) != (state.count, state.next_row):
            raise DamagedError(f"{LOG_FILE} and {SEGMENTS}/ hold {snapshot.count:,} points, and not {state.count:,}")
        # A copy, since the transaction may go on to change its state, and then fail.
        written, self._state, self.marker = self._state is not None, replace(state), state.marker
        self._publish(snapshot, written=written)


def _grouped(log: Transaction, snapshot: Snapshot) -> Iterator[Points]:
    """The logged points that follow those of the snapshot."""
    group: list[Points] = []
    size = 0
    for points in log.additions(snapshot.schema, snapshot.next_row):
        if group and size + len(points.ids) > _REPLAYED_AT_ONCE:
            yield Points.concatenate(group)
            group, size = [], 0
        group.append(points)
        size += len(points.ids)
    if group:
        yield Points.concatenate(group)


def _log_is_long(schema: Schema, state: State) -> bool:
    sparse = sum(vector.sparse for vector in schema.vectors.values())
    return (state.next_row - state.first_logged_row) * (5 * dense_numbers(schema) + 1024 * sparse) > LOGGED_BYTES
