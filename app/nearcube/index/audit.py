"""Checks a bounded share of live queries against exact search, and corrects the effort to match."""

import itertools
import logging
import math
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from numpy.typing import NDArray

from nearcube.index.column import ColumnReader
from nearcube.index.dense.calibration import climb, standard_error, step_reaching, trusted_recall
from nearcube.index.planner import FILTER_SHIFT, SearchParams, make_plan
from nearcube.index.subset import Subset
from nearcube.kernels.search import FLOOR
from nearcube.model.vectors import Vectors, from_bytes

logger = logging.getLogger("nearcube.index")

_CORE_SHARE = 0.045
_SHORTEST_PAUSE = 0.25
_BATCH = 64
_WINDOW, _WINDOW_SECONDS, _ALWAYS_KEPT = 1024, 40.0, 128
_FEWEST_TO_RAISE, _FEWEST_TO_LOWER = 16, 200
_MAX_LEDGERS = 64
# Steps above the calibrated effort that are tried; past them a search scans.
_SHIFTS = 12


class _Ledger:
    """Recent queries of one kind, with the recall that each gets at every shift."""

    def __init__(self, first_shift: int) -> None:
        self._first_shift = first_shift
        self._entries: deque[tuple[float, NDArray[np.float64]]] = deque(maxlen=_WINDOW)
        self.shift = float(first_shift)

    def record(self, recalls: NDArray[np.float64], params: SearchParams) -> None:
        now, entries, first = time.monotonic(), self._entries, self._first_shift
        entries.extend((now, row) for row in recalls)
        while len(entries) > _ALWAYS_KEPT and entries[0][0] < now - _WINDOW_SECONDS:
            entries.popleft()
        window = np.array([row for _, row in entries])
        needed = step_reaching(
            trusted_recall(window, params.k), min(params.recall, trusted_recall(window, params.k)[-1])
        )
        # Leave the first shift only on evidence, so that noise costs no speed.
        falls_short = (window.mean(axis=0) + 1.5 * standard_error(window, params.k))[first] < params.recall
        if falls_short and len(window) >= _FEWEST_TO_RAISE:
            self.shift = needed if needed <= _SHIFTS - 1 else math.inf
        else:
            self.shift = min(needed, first) if len(window) >= _FEWEST_TO_LOWER else first


class Auditor:
    def __init__(self, path: Path | None) -> None:
        self._path, self._closed = path, False
        self._readers: tuple[ColumnReader, ...] = ()
        self.plan_caches: WeakSet[Any] = WeakSet()
        self._lock = threading.Lock()
        self._samples: list[tuple[SearchParams, bytes]] = []
        self._running = False
        self._unfiltered: dict[tuple[int, float], _Ledger] = {}
        self._filtered: WeakKeyDictionary[Subset, dict[tuple[int, float], _Ledger]] = WeakKeyDictionary()
        self._delivered: deque[float] = deque(maxlen=_WINDOW)
        self.measured_recall: float | None = None
        self.audited = 0
        self.has_room = True

    def shift(self, params: SearchParams) -> float:
        """How many steps above the calibrated effort this kind of search needs."""
        return self._ledger(_as_audited(params)).shift

    def close(self) -> None:
        self._closed = True

    def sample(self, readers: tuple[ColumnReader, ...], params: SearchParams, queries: Vectors) -> None:
        with self._lock:
            self._readers = readers
            spaced = queries[:: len(queries) // _BATCH + 1][: _BATCH - len(self._samples)]
            self._samples += [(_as_audited(params), query.tobytes()) for query in spaced]
            self.has_room = len(self._samples) < _BATCH
            if not self._running:
                threading.Thread(target=self._audit_while_queried, name="nearcube-audit", daemon=True).start()
                self._running = True

    def _ledger(self, params: SearchParams) -> _Ledger:
        with self._lock:
            ledgers = self._unfiltered if params.subset is None else self._filtered.setdefault(params.subset, {})
            ledger = ledgers.pop(params[:2], None) or _Ledger(0 if params.subset is None else FILTER_SHIFT)
            if len(ledgers) == _MAX_LEDGERS:
                del ledgers[next(iter(ledgers))]
            ledgers[params[:2]] = ledger
            return ledger

    def _audit_while_queried(self) -> None:
        pause, space = _SHORTEST_PAUSE, self._readers[0].column.space
        while True:
            time.sleep(pause)
            with self._lock:
                samples, self._samples, self.has_room = self._samples, [], True
                if not samples or self._closed:
                    self._running, self._readers = False, ()
                    return
            began = time.thread_time()
            # A repeated query says nothing new.
            kinds: dict[SearchParams, set[bytes]] = {}
            for params, query in samples:
                kinds.setdefault(params, set()).add(query)
            for params, queries in kinds.items():
                try:
                    self._audit(params, from_bytes(b"".join(queries), space.dim, space.sparse))
                except Exception:
                    if not self._closed:
                        logger.exception("An audit failed")
            pause = max((time.thread_time() - began) / _CORE_SHARE, _SHORTEST_PAUSE)

    def _audit(self, params: SearchParams, queries: Vectors) -> None:
        readers, ledger = self._readers, self._ledger(params)
        if not readers:
            return
        truth = make_plan(readers, params._replace(recall=1.0), 0.0).run(queries, params.k, 1)[1]
        plans = (make_plan(readers, params, shift) for shift in itertools.count())
        recalls = np.ones((len(queries), _SHIFTS + 1))
        for shift, reached in enumerate(climb(lambda some: next(plans).run(queries[some], params.k, 1)[1], truth)):
            if shift == _SHIFTS or reached.min() == 1:
                break
            recalls[:, shift] = reached
        self._delivered.extend(float(np.interp(ledger.shift, range(_SHIFTS + 1), row)) for row in recalls)
        self.measured_recall, self.audited = float(np.mean(self._delivered)), self.audited + len(queries)
        before = ledger.shift
        ledger.record(recalls, params)
        if ledger.shift != before:
            for cache in list(self.plan_caches):
                cache.forget_plans()


def _as_audited(params: SearchParams) -> SearchParams:
    """A radius search is judged by its nearest few, which the probing follows whatever the radius."""
    return SearchParams(min(params.k, FLOOR), params.recall, params.subset, False) if params.has_radius else params
