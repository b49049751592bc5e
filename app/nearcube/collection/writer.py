"""The queue of a collection's writes. Those that wait together share one commit."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from nearcube.errors import InvalidInputError, NotFoundError
from nearcube.storage.database import Database
from nearcube.storage.points import Transaction

T = TypeVar("T")
Step = Callable[[Transaction], Any]

POINTS_PER_COMMIT = 10_000
IDLE_SECONDS = 2.0


class _Write(NamedTuple):
    step: Step
    points: int
    future: Future[Any]


class Writer:
    """Runs on a thread that lasts as long as writes keep coming, and looks after the database's log."""

    def __init__(self, commit: Callable[[Callable[[Transaction], list[Any]]], list[Any]], database: Database):
        self._commit = commit
        self._database = database
        self._queue: deque[_Write] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._closed = False

    def submit(self, step: Callable[[Transaction], T], points: int) -> Future[T]:
        """Queue a step. To refuse, it raises InvalidInputError or NotFoundError before it changes anything."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()  # A queued write goes ahead even if its caller leaves.
        with self._changed:
            if self._closed:
                raise NotFoundError("the collection has been deleted")
            self._queue.append(_Write(step, points, future))
            self._changed.notify()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="nearcube-writer", daemon=True)
                self._thread.start()
        return future

    def close(self) -> None:
        """Finish the queued writes, and refuse any more."""
        with self._changed:
            self._closed = True
            self._changed.notify()
            thread = self._thread
        if thread:
            thread.join()

    def _run(self) -> None:
        while group := self._next_group():
            self._write(group)
            self._database.checkpoint()
        self._database.tidy()

    def _next_group(self) -> list[_Write]:
        with self._changed:
            if not self._changed.wait_for(lambda: self._queue or self._closed, IDLE_SECONDS) or not self._queue:
                self._thread = None
            group, points = [], 0
            while self._queue and points < POINTS_PER_COMMIT:
                group.append(self._queue.popleft())
                points += group[-1].points
            return group

    def _write(self, group: list[_Write]) -> None:
        try:
            outcomes = self._commit(lambda changes: [_attempt(write.step, changes) for write in group])
        except Exception as error:
            outcomes = [error] * len(group)
        for write, outcome in zip(group, outcomes, strict=True):
            if isinstance(outcome, Exception):
                write.future.set_exception(outcome)
            else:
                write.future.set_result(outcome)


def _attempt(step: Step, changes: Transaction) -> Any:
    try:
        return step(changes)
    except (InvalidInputError, NotFoundError) as refusal:
        return refusal
