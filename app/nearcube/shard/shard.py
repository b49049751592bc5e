"""A shard in memory: it takes one draft at a time, publishes snapshots, and merges in the background."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from nearcube.errors import DamagedError, NearcubeError
from nearcube.shard.draft import Draft
from nearcube.shard.merger import Merger
from nearcube.shard.merging import Merge, installing, next_merge
from nearcube.shard.segment import SegmentReader
from nearcube.shard.snapshot import Indexes, Snapshot


class Shard:
    """Safe to use from any thread. Unless it `merges`, its segments are never sealed here."""

    def __init__(self, indexes: Indexes, *, merges: bool = True) -> None:
        self.snapshot = Snapshot(indexes)
        self.marker: str | None = None
        # Set once it is closed, or found to be damaged.
        self.refusal: NearcubeError | None = None
        self.merger = Merger()
        self._merges = merges
        # Held from the start of a draft, or of a swap of segments, until it is published.
        self._changing = threading.Lock()

    @property
    def is_current(self) -> bool:
        """Whether `snapshot` holds every acknowledged write."""
        return True

    def latest(self) -> Snapshot:
        """A snapshot that holds every acknowledged write. May block."""
        return self.snapshot

    def ask_for_merge(self) -> None:
        """If a merge is pending, and another process does those, make sure that it knows."""

    @contextmanager
    def writing(self) -> Iterator[Draft]:
        """Lend a draft, which is committed and published if the block succeeds."""
        with self._changing:
            self.check_in_service()
            yield (draft := Draft(self.snapshot))
            if not draft.is_empty:
                self.marker = self.marker if draft.marker is None else draft.marker
                self._publish(draft.snapshot, written=True)

    def begin_merge(self, quiet: bool) -> Merge | None:
        """The next merge, whose sources then stop growing. Only the merger calls this, and `install`."""
        with self._changing:
            if merge := next_merge(self.snapshot, quiet):
                merge.sources[-1].segment.is_open = False
            return merge

    def install(self, merge: Merge, merged: SegmentReader | None) -> None:
        with self._changing:
            self._publish(installing(self.snapshot, merge, merged) or self.snapshot)

    def optimize(self) -> None:
        """Return once no merge is pending here."""
        if self._merges:
            self.merger.wait(self)
        if isinstance(self.refusal, DamagedError):
            self.check_in_service()

    def refuse(self, refusal: NearcubeError) -> None:
        """Stop background work, and refuse further writes. Snapshots can still be read."""
        self.refusal = refusal
        self.merger.close()
        self.snapshot.indexes.close()

    def close(self, refusal: NearcubeError) -> None:
        """The same, and wait until no file is being written."""
        self.refuse(refusal)

    def check_in_service(self) -> None:
        if self.refusal is not None:
            raise type(self.refusal)(*self.refusal.args)

    def _publish(self, snapshot: Snapshot, *, written: bool = False) -> None:
        self.snapshot = snapshot
        if self._merges:
            self.merger.wake(self, written=written)
