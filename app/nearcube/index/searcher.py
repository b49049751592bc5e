"""Answers queries over one named vector's columns, as they are at one moment."""

import math
from numbers import Real
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from nearcube.errors import InvalidInputError
from nearcube.index.column import ColumnReader, Rows, Space, vectors_of
from nearcube.index.inspection import Placement, bucket_sizes, main_column, place
from nearcube.index.join import as_graph, find_groups, find_neighbours, narrowed
from nearcube.index.picture import Picture, draw, trace
from nearcube.index.plan import Checkpoint, Distances, Plan, leave_out, scan_effort
from nearcube.index.planner import SearchParams, make_plan
from nearcube.index.subset import Subset
from nearcube.index.threads import CORES
from nearcube.kernels.search import search_one
from nearcube.model.results import Stats
from nearcube.model.vectors import SparseVectors, Vectors, as_numbers, as_sparse, check_vectors, is_sparse
from nearcube.settings import (
    DEFAULT_RECALL,
    MAX_K,
    check_whole,
)

_MAX_PLANS = 256
# About a millisecond.
_QUICK_WORK = 20e6
_QUICK_ROWS_TO_FILTER = 2000
_QUICK_PAIRS = 256
# `SearchParams`, or a plain tuple like it, which is quicker to make.
_Params = tuple[int, float, Subset | None, bool]


class Auditor(Protocol):
    """Watches some of the live queries. `shard.audit` has the one that is used."""

    has_room: bool
    version: int
    measured_recall: float | None
    audited: int

    def corrected(self, params: SearchParams) -> SearchParams: ...
    def sample(self, readers: tuple[ColumnReader, ...], params: SearchParams, queries: Vectors) -> None: ...


class Searcher:
    """Never changes, so any thread may use it. It keeps its plans: make one for a snapshot, not for a query."""

    def __init__(self, space: Space, readers: tuple[ColumnReader, ...], auditor: Auditor) -> None:
        """The readers come in row order."""
        self.space, self.readers, self._auditor = space, readers, auditor
        self._plans: dict[tuple[object, ...], Plan] = {}

    def __len__(self) -> int:
        return sum(reader.live for reader in self.readers)

    def search(
        self,
        queries: Any,
        k: int = 10,
        recall: float = DEFAULT_RECALL,
        *,
        radius: float | None = None,
        subset: Subset | None = None,
        without: int | None = None,
        threads: int | None = None,
        checkpoint: Checkpoint = lambda: None,
    ) -> tuple[Rows, Distances]:
        """The `k` nearest rows and their exact distances, nearest first, with ties in row order.

        One vector gives arrays as long as its hits. A matrix gives (n, k) arrays, padded with -1 and
        inf, and uses `threads` threads (all cores by default). Hits lie within `radius` and `subset`,
        and are never the row `without`. `recall=1` is exact. `checkpoint` is called between the pieces
        of a batch, from any thread, and may raise to end the work.
        """
        params = k, recall, subset, radius is not None
        if type(queries) is np.ndarray and queries.ndim == 1 and radius is None and without is None:
            plan = self._plans.get((params, self._auditor.version)) or self._checked_plan(params)
            if found := self._search_one(plan, params, queries, math.inf, math.inf):
                return found
        return self._check_and_search(self.read(queries), SearchParams(*params), radius, without, threads, checkpoint)

    def search_quickly(
        self, query: Vectors, k: int, recall: float, radius: float | None, subset: Subset | None, without: int | None
    ) -> tuple[Rows, Distances] | None:
        """As `search` for one good vector, if that is short enough for an event loop. Else it soon returns None."""
        if subset is not None and sum(map(subset.unasked, self.readers)) > _QUICK_ROWS_TO_FILTER:
            return None
        plan = self._checked_plan(params := (k + (without is not None), recall, subset, radius is not None))
        spare = _QUICK_WORK - k * (k + 32 * self.space.width)
        if not isinstance(query, np.ndarray):
            # The cells may hand a sparse query to the lists, whose work grows with its length.
            worst = sum(scan_effort(reader, selection).work for reader, _, selection, _ in plan.views)
            quick = worst < spare and len(query.pairs) <= _QUICK_PAIRS
            return self.search(query, k, recall, radius=radius, subset=subset, without=without) if quick else None
        reach = math.inf if radius is None else radius
        found = self._search_one(plan, params, query, reach, spare) if plan.work < spare else None
        if found and without is not None:
            others = np.flatnonzero(found[0] != without)[:k]
            return found[0][others], found[1][others]
        return found

    def _search_one(
        self, plan: Plan, params: _Params, query: Any, radius: float, most_work: float
    ) -> tuple[Rows, Distances] | None:
        """The usual call, kept short: one dense vector, which the kernel checks. None if it refuses or gives up."""
        k = params[0]
        rows, distances = np.empty(k, np.int64), np.empty(k)
        try:
            found = search_one(plan.address, plan.size, query, radius, most_work, rows, distances)
        except TypeError:
            return None
        if found < 0:
            return None
        if plan.probes and self._auditor.has_room:
            self._auditor.sample(self.readers, SearchParams(*params), query[None])
        return (rows, distances) if found == k else (rows[:found], distances[:found])

    def read(self, vectors: Any) -> Vectors:
        if self.space.sparse:
            return as_sparse(vectors, self.space.dim)
        if type(vectors) is not np.ndarray and is_sparse(vectors):
            raise InvalidInputError("vectors are sparse, and the index was made without sparse=True")
        return as_numbers(vectors)

    def _check_and_search(
        self,
        queries: Vectors,
        params: SearchParams,
        radius: float | None,
        without: int | None,
        threads: int | None,
        checkpoint: Checkpoint,
    ) -> tuple[Rows, Distances]:
        _check_params(params)
        if threads is not None:
            check_whole("threads", threads, 1, 2**16)
        if radius is not None and (not isinstance(radius, Real) or math.isnan(radius)):
            raise InvalidInputError(f"radius should be a number, not {radius!r}")
        matrix, k = check_vectors(queries, self.space.dim, self.space.metric), params.k
        if queries.shape == (0,):
            raise InvalidInputError(f"the query has 0 numbers, and should have {self.space.dim}")
        if self.readers:
            params = params if without is None else params._replace(k=k + 1)
            plan = self._plan(params)
            reach = math.inf if radius is None else radius
            rows, distances, _ = plan.run(matrix, params.k, threads or CORES, reach, checkpoint=checkpoint)
            if plan.probes and self._auditor.has_room:
                self._auditor.sample(self.readers, params, matrix)
            if without is not None:
                rows, distances = leave_out(without, rows, distances)
        else:
            rows, distances = np.full((len(matrix), k), -1), np.full((len(matrix), k), math.inf)
        return (rows, distances) if queries.ndim == 2 else (rows[rows >= 0], distances[rows >= 0])

    def _checked_plan(self, params: _Params) -> Plan:
        if (plan := self._plans.get((params, self._auditor.version))) is None:
            _check_params(params := SearchParams(*params))
            plan = self._plan(params)
        return plan

    def _plan(self, params: SearchParams) -> Plan:
        key = params, self._auditor.version
        if (plan := self._plans.get(key)) is None:
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            plan = self._plans[key] = make_plan(self.readers, self._auditor.corrected(params))
        return plan

    def duplicates(
        self,
        radius: float,
        recall: float = DEFAULT_RECALL,
        *,
        subset: Subset | None = None,
        checkpoint: Checkpoint = lambda: None,
    ) -> list[Rows]:
        """The groups of rows that links of at most `radius` connect, in row order.

        Every link is verified exactly, and a share `recall` of them is found. `checkpoint` is called
        now and then, from any thread, and may raise to end the work.
        """
        _check_params(SearchParams(1, recall, subset, True))
        if not isinstance(radius, Real) or not radius >= (-math.inf if self.space.metric == "dot" else 0):
            raise InvalidInputError(f"radius should be a distance under {self.space.metric}, not {radius!r}")
        readers = tuple(narrowed(reader, subset) for reader in self.readers)
        return find_groups(readers, float(radius), recall, checkpoint)

    def neighbor_graph(self, k: int = 10, recall: float = DEFAULT_RECALL) -> Any:
        """Every row's `k` nearest others, as a square `scipy.sparse.csr_array` of exact distances, nearest first.

        Except under the dot metric, each line starts with its own row at 0, as scikit-learn expects.
        """
        _check_params(SearchParams(k, recall, None, False))
        readers = self.readers
        rows = _live_rows(readers)
        if k >= len(rows):
            raise InvalidInputError(f"k should be below the number of points, {len(rows):,}, not {k:,}")
        return as_graph(rows, *find_neighbours(readers, int(k), recall), diagonal=self.space.metric != "dot")

    def vectors(self, rows: ArrayLike) -> Any:
        """The rows' vectors as they were added, in SciPy's form if sparse. Raises `KeyError` for a missing row."""
        vectors = vectors_of(self.readers, self.space, as_rows(rows))
        return vectors.to_scipy() if isinstance(vectors, SparseVectors) else vectors

    def rows(self) -> Rows:
        """The live rows, in increasing order."""
        return _live_rows(self.readers)

    def hash(self, vector: Any) -> Placement:
        """Where a vector lands in the largest segment. Cubes are refitted by merges, so this can change."""
        checked = check_vectors(self.read(vector), self.space.dim, self.space.metric)
        if len(checked) != 1:
            raise InvalidInputError(f"hash takes one vector, not {len(checked)}")
        return place(main_column(self.readers, self.space), checked)

    def inspect(
        self,
        query: Any = None,
        k: int = 10,
        recall: float = DEFAULT_RECALL,
        *,
        radius: float | None = None,
        subset: Subset | None = None,
        without: int | None = None,
        points: int = 4000,
    ) -> Picture:
        """The buckets' sizes, about `points` points in the top cube and, given a query, what its search probes."""
        traced = None
        if query is not None:
            _check_params(params := SearchParams(k, recall, subset, radius is not None))
            params = params if without is None else params._replace(k=k + 1)
            checked = check_vectors(self.read(query), self.space.dim, self.space.metric)[:1]
            traced = trace(self._plan(params), self.readers, checked, params.k, radius, without)
        return draw(self.readers, self.space, points, traced)

    def stats(self) -> Stats:
        readers = self.readers
        sizes = bucket_sizes(readers)
        return Stats(
            segments=len(readers),
            unfiled=sum(reader.live for reader in readers if not reader.column.cells),
            buckets=len(sizes),
            mean_bucket=float(sizes.mean()) if len(sizes) else 0.0,
            largest_bucket=int(sizes.max(initial=0)),
            measured_recall=self._auditor.measured_recall,
            audited_queries=self._auditor.audited,
        )


def _check_params(params: SearchParams) -> None:
    check_whole("k", params.k, 1, MAX_K)
    if not isinstance(params.recall, Real) or not 0 < params.recall <= 1:
        raise InvalidInputError(f"recall should be above 0 and at most 1, not {params.recall!r}")


def as_rows(rows: ArrayLike) -> Rows:
    array = np.asarray(rows)
    if array.size and array.dtype.kind not in "iu":
        raise InvalidInputError(f"rows should be whole numbers, not {array.dtype.name}")
    return np.ascontiguousarray(array, np.int64).ravel()


def _live_rows(readers: tuple[ColumnReader, ...]) -> Rows:
    return np.concatenate([as_rows(()), *(reader.rows[reader.live_positions()] for reader in readers)])
