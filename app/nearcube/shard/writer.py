"""The queue of a shard's writes. Those that wait together share one commit."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from itertools import groupby
from typing import NamedTuple

from nearcube.errors import InvalidInputError
from nearcube.model.operations import Delete, Operation, Outcome, Patch, Upsert
from nearcube.model.points import Points
from nearcube.shard.draft import Draft

POINTS_PER_COMMIT = 10_000
IDLE_SECONDS = 0.1

Outcomes = list[Outcome] | Exception


class Write(NamedTuple):
    operations: list[Operation]
    marker: str | None
    dry_run: bool
    future: Future[list[Outcome]]

    @property
    def size(self) -> int:
        return 1 + sum(len(each.ids) for each in self.operations if isinstance(each, Upsert | Patch | Delete))

    @property
    def upserted(self) -> Points | None:
        """Its points, if it does nothing but upsert them."""
        match self:
            case Write([Upsert(points)], None, False):
                return points
        return None


class Writer:
    """Runs on a thread that lasts as long as writes keep coming."""

    def __init__(self, writing: Callable[[], AbstractContextManager[Draft]]) -> None:
        self._writing = writing
        self._queue: deque[Write] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._hurried = False

    def submit(self, operations: list[Operation], marker: str | None, dry_run: bool) -> Future[list[Outcome]]:
        """Queue checked operations."""
        future: Future[list[Outcome]] = Future()
        future.set_running_or_notify_cancel()  # A queued write goes ahead even if its caller leaves.
        with self._changed:
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="nearcube-writer", daemon=True)
                thread.start()
                self._thread = thread
            self._queue.append(Write(operations, marker, dry_run, future))
            self._changed.notify()
        return future

    def finish(self) -> None:
        """Return once the queued writes are done."""
        with self._changed:
            self._hurried, thread = True, self._thread
            self._changed.notify()
        if thread:
            thread.join()

    def _run(self) -> None:
        while group := self._next_group():
            try:
                with self._writing() as draft:
                    outcomes = list(_apply(draft, group))
            except Exception as error:
                outcomes = [error] * len(group)
            for write, outcome in zip(group, outcomes, strict=True):
                if isinstance(outcome, Exception):
                    write.future.set_exception(outcome)
                else:
                    write.future.set_result(outcome)

    def _next_group(self) -> list[Write]:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._hurried, IDLE_SECONDS)
            if not self._queue:
                self._thread, self._hurried = None, False
            group, points = [], 0
            while self._queue and points < POINTS_PER_COMMIT:
                group.append(self._queue.popleft())
                points += group[-1].size
            return group


def _apply(draft: Draft, group: list[Write]) -> Iterator[Outcomes]:
    for only_upserts, run in groupby(group, lambda write: write.upserted is not None):
        if only_upserts:  # None of these can be refused, so they are applied as one.
            batches = [write.upserted for write in run if write.upserted is not None]
            draft.apply([Upsert(Points.concatenate(batches).last_of_each_id() if len(batches) > 1 else batches[0])])
            yield from ([Outcome(len(points.ids))] for points in batches)
            continue
        for write in run:
            try:
                outcomes = draft.apply(write.operations, dry_run=write.dry_run)
            except InvalidInputError as refusal:
                yield refusal
            else:
                draft.marker = draft.marker if write.marker is None or write.dry_run else write.marker
                yield outcomes
