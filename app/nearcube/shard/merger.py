"""The thread that merges a shard's segments. It lives only while there is work, so an idle shard can be freed."""

import logging
import math
import threading
import time
from functools import lru_cache, partial
from typing import Protocol

from nearcube.errors import DamagedError, NearcubeError
from nearcube.index.threads import SPARE_A_CORE
from nearcube.shard.merging import Merge, build, is_overtaken, next_merge
from nearcube.shard.segment import SegmentReader
from nearcube.shard.snapshot import Snapshot

# Writes that pause for this long are taken to have stopped.
QUIET_SECONDS = 0.25
# Until then merges start this far apart, since in a bulk load each would soon be merged again.
BUSY_SECONDS = 1.0
# After this much more of a pause, a merge is dropped if its result would at once be merged again.
STOPPED_SECONDS = 0.5
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 1.0, 60.0

logger = logging.getLogger("nearcube.index")


class Merged(Protocol):
    snapshot: Snapshot

    def begin_merge(self, quiet: bool) -> Merge | None: ...
    def install(self, merge: Merge, merged: SegmentReader | None) -> None: ...
    def refuse(self, refusal: NearcubeError) -> None: ...


class _AbandonedError(Exception):
    """Ends a merge whose result is no longer wanted."""


class Merger:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._quiet_at = self._retry_at = 0.0
        self._closed = False
        self.running = False
        self._failure: Exception | None = None

    def wake(self, shard: Merged, *, written: bool = False) -> None:
        with self._changed:
            if written:
                self._quiet_at = time.monotonic() + QUIET_SECONDS
            self._changed.notify_all()
            if not self.running and not self._closed and next_merge(shard.snapshot, quiet=True):
                threading.Thread(target=self._merge_while_due, args=[shard], name="nearcube-merge", daemon=True).start()
                self.running = True

    def wait(self, shard: Merged) -> None:
        """Merge now, and return once no merge is pending. Raises the error of one that fails."""
        with self._changed:
            earlier, self._quiet_at, self._retry_at = self._failure, 0.0, 0.0
            self.wake(shard)
            self._changed.wait_for(lambda: not self.running or self._closed or self._failure not in (earlier, None))
            if self._failure is not None and self._failure is not earlier:
                raise self._failure

    def close(self) -> None:
        """A merge under way ends at its next step."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _is_quiet(self) -> bool:
        return time.monotonic() >= self._quiet_at

    def _merge_while_due(self, shard: Merged) -> None:
        began, pause, indexes = time.monotonic(), FIRST_RETRY_SECONDS, shard.snapshot.indexes
        must_finish = False
        while self._await_turn(shard, began + BUSY_SECONDS):
            began = time.monotonic()
            try:
                self._merge(shard, must_finish)
            except _AbandonedError:
                must_finish = True  # So that writes which come and go cannot put merging off for ever.
            except Exception as error:
                indexes.merge_failure = f"{type(error).__name__}: {error}".removesuffix(": ")
                if isinstance(error, DamagedError):
                    shard.refuse(error)
                    logger.error("A merge found damage: %s", error)
                elif not self._closed and threading.main_thread().is_alive():  # At exit, the pool refuses work.
                    logger.exception("A merge failed, and is tried again in %g s; searches stay correct", pause)
                with self._changed:
                    # Its traceback would keep the half-built segment in memory.
                    self._failure, self._retry_at = error.with_traceback(None), time.monotonic() + pause
                    self._changed.notify_all()
                pause = min(2 * pause, LAST_RETRY_SECONDS)
            else:
                self._failure, indexes.merge_failure, pause = None, None, FIRST_RETRY_SECONDS
                must_finish = False

    def _merge(self, shard: Merged, must_finish: bool) -> None:
        if (merge := shard.begin_merge(self._is_quiet())) is None:
            return

        overtaken = lru_cache(1)(partial(is_overtaken, merge))

        def between_steps() -> bool:
            stopped = time.monotonic() >= self._quiet_at + STOPPED_SECONDS
            if self._closed or (stopped and not must_finish and overtaken(shard.snapshot)):
                raise _AbandonedError
            return not self._is_quiet()

        # With the writer busy too, a merge on every core would leave searches waiting for one.
        SPARE_A_CORE.set(between_steps)
        merged = build(merge, shard.snapshot.indexes.has_ids)
        SPARE_A_CORE.set(lambda: not self._is_quiet())
        shard.install(merge, merged)

    def _await_turn(self, shard: Merged, busy_until: float) -> bool:
        with self._changed:
            while not self._closed and next_merge(shard.snapshot, quiet=True):
                start = min(self._quiet_at, _busy_start(shard.snapshot, busy_until))
                if (wait := max(start, self._retry_at) - time.monotonic()) <= 0:
                    return True
                self._changed.wait(wait)
            self.running = False
            self._changed.notify_all()
            return False


def _busy_start(snapshot: Snapshot, busy_until: float) -> float:
    """When to merge even if writes keep coming."""
    merge = next_merge(snapshot, quiet=False)
    return math.inf if merge is None else 0.0 if merge.is_mostly_dead else busy_until
