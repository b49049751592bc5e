"""Checks a bounded share of live queries against exact search, and asks for more wherever they fall short."""

import logging
import math
import os
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import numpy as np

from nearcube.index.column import ColumnReader
from nearcube.index.planner import SearchParams, make_plan
from nearcube.index.recall import Numbers, recalls_of, step_reaching
from nearcube.kernels.search import FLOOR
from nearcube.model.vectors import Vectors, from_bytes

logger = logging.getLogger(__name__)
Readers = tuple[ColumnReader, ...]

# The share of a core that it may use, and its shortest pause in seconds: as a rule, and while it sees a shortfall.
_CALM, _URGENT = (0.045, 0.25), (0.3, 0.02)
_BATCH = 64
# About this many of the latest queries count.
_WINDOW = 1024
_FEWEST_TO_RAISE = 16
# A *shift* halves the misses that a search is planned for. Past this many, it scans.
_SHIFTS = 8
# Evidence is kept apart by the digits of k and by the misses allowed, but not by filter.
_CLASSES = (3, 10)


def _class_of(params: SearchParams) -> tuple[int, int]:
    k = min(params.k, FLOOR) if params.has_radius else params.k
    return min(round(math.log10(k)), _CLASSES[0] - 1), min(round(-math.log2(1 - params.recall)), _CLASSES[1] - 1)


def _shifted(params: SearchParams, shift: float) -> SearchParams:
    return params._replace(recall=1 - (1 - params.recall) * 0.5**shift) if shift else params


class _Evidence:
    """For each class and shift: how many queries, and the sum and squares of their recall beyond that asked for.

    Every process that serves the collection adds to one file. It is advice, so it is never flushed, and
    an update that is lost or unreadable costs only its queries.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._sums = np.zeros((*_CLASSES, 3, _SHIFTS))

    def load(self) -> None:
        if self._path:
            with suppress(OSError, ValueError):
                sums = np.frombuffer(self._path.read_bytes(), "<f8").reshape(self._sums.shape)
                if (abs(sums) <= 2 * _WINDOW).all():
                    self._sums = sums.copy()

    def save(self) -> None:
        if self._path:
            draft = self._path.with_name(f"{self._path.name}.{os.getpid()}.part")
            try:
                draft.write_bytes(self._sums.astype("<f8").tobytes())
                draft.replace(self._path)
            except OSError:
                with suppress(OSError):
                    draft.unlink()

    def add(self, params: SearchParams, recalls: Numbers) -> None:
        sums, surplus = self._sums[_class_of(params)], recalls - params.recall
        sums *= (1 - 1 / _WINDOW) ** len(recalls)
        sums += np.stack([np.ones_like(surplus), surplus, surplus**2]).sum(axis=1)

    def shifts(self) -> dict[tuple[int, int], float]:
        """The classes that fall short, and the shift that each needs. Noise alone costs no speed."""
        needed = {}
        for digits, level in np.argwhere(self._sums[:, :, 0, 0] >= _FEWEST_TO_RAISE).tolist():
            count, total, squares = self._sums[digits, level]
            surplus = total / count
            error = np.sqrt((squares / count - surplus**2).clip(0) / count)
            if surplus[0] + 2 * error[0] < 0:
                needed[digits, level] = step_reaching(surplus - error, 0.0)
        return needed


class Auditor:
    """One for each named vector, for as long as its collection is open. What it learns is kept at `path`."""

    def __init__(self, path: Path | None) -> None:
        self._evidence = _Evidence(path)
        self._shifts: dict[tuple[int, int], float] = {}
        self._lock = threading.Lock()
        self._samples: list[tuple[Readers, SearchParams, bytes]] = []
        self._running = self._closed = False
        self._delivered: deque[float] = deque(maxlen=_WINDOW)
        self.measured_recall: float | None = None
        self.audited = 0
        self.has_room = True
        # Changes whenever the corrections do, so that plans can be kept until then.
        self.version = 0
        self._evidence.load()
        self._publish()

    def corrected(self, params: SearchParams) -> SearchParams:
        """What to plan for, in order to deliver what is asked."""
        return _shifted(params, self._shifts.get(_class_of(params), 0)) if params.recall < 1 else params

    def sample(self, readers: Readers, params: SearchParams, queries: Vectors) -> None:
        with self._lock:
            spaced = queries[:: len(queries) // _BATCH + 1][: _BATCH - len(self._samples)]
            self._samples += [(readers, params, query.tobytes()) for query in spaced]
            self.has_room = len(self._samples) < _BATCH
            if not self._running:
                threading.Thread(target=self._audit_while_queried, name="nearcube-audit", daemon=True).start()
                self._running = True

    def close(self) -> None:
        self._closed = True

    def _publish(self) -> None:
        if (shifts := self._evidence.shifts()) != self._shifts:
            self._shifts, self.version = shifts, self.version + 1

    def _audit_while_queried(self) -> None:
        self._evidence.load()  # Other workers may have learnt something while this one was idle.
        self._publish()
        pause = _CALM[1]
        while True:
            time.sleep(pause)
            with self._lock:
                samples, self._samples, self.has_room = self._samples, [], True
                if not samples or self._closed:
                    self._running = False
                    return
            began, falls_short = time.thread_time(), False
            try:
                falls_short = self._audit(samples)
            except Exception:
                if not self._closed:
                    logger.exception("An audit failed")
            samples.clear()  # They would keep merged segments in memory during the pause.
            share, shortest = _URGENT if falls_short else _CALM
            pause = max((time.thread_time() - began) / share, shortest)

    def _audit(self, samples: list[tuple[Readers, SearchParams, bytes]]) -> bool:
        """Returns whether these queries were given clearly less than they asked for."""
        # Like queries share one scan, of the latest snapshot. A repeated query says nothing new.
        groups: dict[SearchParams, tuple[Readers, set[bytes]]] = {}
        for readers, params, query in reversed(samples):
            groups.setdefault(params, (readers, set()))[1].add(query)
        results = [(params, _replay(readers, params, some)) for params, (readers, some) in groups.items()]
        self._evidence.load()
        surplus: list[float] = []
        for params, recalls in results:
            shift = self._shifts.get(_class_of(params), 0)
            delivered = [float(np.interp(shift, range(_SHIFTS), row, right=1)) for row in recalls]
            self._delivered.extend(delivered)
            surplus += [recall - params.recall for recall in delivered]
            self._evidence.add(params, recalls)
        if not self._closed:
            self._evidence.save()
        self._publish()
        self.measured_recall, self.audited = float(np.mean(self._delivered)), self.audited + len(surplus)
        return bool(np.mean(surplus) + np.std(surplus) / math.sqrt(len(surplus)) < -0.01)


def _replay(readers: Readers, params: SearchParams, packed: set[bytes]) -> Numbers:
    """The recall that each query gets at each shift. One that is perfect is not run again."""
    space = readers[0].column.space
    queries = from_bytes(b"".join(packed), space.dim, space.sparse)
    # A radius search is judged by its nearest few, which the probing follows whatever the radius.
    params = params._replace(k=min(params.k, FLOOR), has_radius=False) if params.has_radius else params
    truth = make_plan(readers, params._replace(recall=1.0)).run(queries, params.k, 1)[1]
    recalls, imperfect = np.ones((len(queries), _SHIFTS)), np.arange(len(queries))
    for shift in range(_SHIFTS):
        found = make_plan(readers, _shifted(params, shift)).run(queries[imperfect], params.k, 1)[1]
        recalls[imperfect, shift] = recalls_of(found, truth[imperfect])
        if not len(imperfect := imperfect[recalls[imperfect, shift] < 1]):
            break
    return recalls
