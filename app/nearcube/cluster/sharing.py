"""How one front end's concurrent requests share the way to a collection's shards."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

from nearcube.model.queries import Search
from nearcube.model.results import Hits
from nearcube.model.vectors import Vectors

Side = Literal["read", "write"]


@dataclass
class _Turn:
    side: Side
    members: int = 0


class ReadWriteLock:
    """Reads run with reads, and writes with writes. The two sides take turns."""

    def __init__(self) -> None:
        self._turns: deque[_Turn] = deque()
        self._changed = threading.Condition()

    @contextmanager
    def hold(self, side: Side) -> Iterator[None]:
        turns = self._turns
        with self._changed:
            # Once the other side waits, the running turn takes no more members.
            turn = next((turn for turn in islice(turns, int(len(turns) > 1), None) if turn.side == side), None)
            if turn is None:
                turns.append(turn := _Turn(side))
            turn.members += 1
            self._changed.wait_for(lambda: turns[0] is turn)
        try:
            yield
        finally:
            with self._changed:
                turn.members -= 1
                if not turn.members:
                    turns.popleft()
                    self._changed.notify_all()


@dataclass
class _Batch:
    vectors: list[Vectors] = field(default_factory=list)
    answers: Future[list[Hits]] = field(default_factory=Future)


class Batcher:
    """Searches that arrive while one with the same options is under way leave together when it returns."""

    def __init__(self, search_all: Callable[[list[Vectors], Search], list[Hits]]) -> None:
        self._search_all = search_all
        self._waiting: dict[Search, _Batch] = {}
        self._under_way: set[Search] = set()
        self._changed = threading.Condition()

    def search(self, vector: Vectors, search: Search) -> Hits:
        with self._changed:
            batch = self._waiting.setdefault(search, _Batch())
            place = len(batch.vectors)
            batch.vectors.append(vector)
            if place == 0:
                self._changed.wait_for(lambda: search not in self._under_way)
                self._under_way.add(search)
                del self._waiting[search]
        if place == 0:
            self._send(batch, search)
        return batch.answers.result()[place]

    def _send(self, batch: _Batch, search: Search) -> None:
        try:
            batch.answers.set_result(self._search_all(batch.vectors, search))
        except Exception as error:
            batch.answers.set_exception(error)
        finally:
            with self._changed:
                self._under_way.remove(search)
                self._changed.notify_all()
