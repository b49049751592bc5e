"""The engine's public face."""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nearcube.errors import InvalidInputError
from nearcube.index.audit import Auditor
from nearcube.index.inspection import Placement, Stats, bucket_sizes, main_segment, place
from nearcube.index.join import Checkpoint, as_graph, find_groups, find_neighbours, narrowed
from nearcube.index.picture import Picture, draw, trace
from nearcube.index.plan import Distances, Plan, leave_out
from nearcube.index.planner import Ask, make_plan
from nearcube.index.segment import Arrays, Part, Rows, Space, vectors_of
from nearcube.index.store import SegmentStore, Shelf, Snapshot
from nearcube.index.subset import Subset
from nearcube.index.threads import CORES
from nearcube.index.vectors import check_vectors
from nearcube.kernels.compiler import warm_up
from nearcube.kernels.search import search_one
from nearcube.projection.inputs import SparseVectors, Vectors, as_numbers, as_sparse, is_sparse
from nearcube.settings import (
    DEFAULT_RECALL,
    MAX_COORDINATE,
    MAX_DIM,
    MAX_K,
    MAX_SPARSE_DIM,
    Cube,
    Metric,
    check_choice,
    check_whole,
)

_MAX_PLANS = 256
# About a millisecond.
_QUICK_WORK = 20e6
_QUICK_ROWS_TO_FILTER = 2000


class Index:
    """Nearest neighbours among numbered rows, in this process. Any thread may call any method.

    A write is searchable when it returns. Cells are built, merged and calibrated in the background,
    unless `maintain` is false, and sealed segments are handed to `shelf` if there is one.
    A `sparse` index takes SciPy's sparse vectors and matrices, or mappings with `indices` and `values`.
    """

    def __init__(
        self,
        dim: int,
        metric: Metric = "cosine",
        cube: Cube | None = None,
        *,
        sparse: bool = False,
        shelf: Shelf | None = None,
        maintain: bool = True,
    ) -> None:
        check_whole("dim", dim, 1, MAX_SPARSE_DIM if sparse else MAX_DIM)
        check_choice("metric", metric, Metric)
        warm_up()
        self.dim, self.metric, self.cube = int(dim), metric, cube or Cube()
        self.sparse = bool(sparse)
        self._store = SegmentStore(Space(self.dim, metric, self.cube, self.sparse), shelf, maintain)
        self._auditor = Auditor(self._store)

    def __len__(self) -> int:
        return self._store.snapshot.live

    def add(self, vectors: Any, *, rows: ArrayLike | None = None, remove: ArrayLike = ()) -> Rows:
        """Add vectors and return their rows, which count up from 0 unless increasing `rows` are given.

        The rows in `remove` go in the same step: no search sees half of it.
        """
        checked = check_vectors(self._read(vectors), self.dim, self.metric)
        return self._store.write(checked, None if rows is None else _as_rows(rows), _distinct(remove))[0]

    def remove(self, rows: ArrayLike) -> int:
        """Remove rows, and return how many there were. Their numbers are not used again."""
        return self._store.write(self._store.space.no_vectors, None, _distinct(rows))[1]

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
    ) -> tuple[Rows, Distances]:
        """The `k` nearest rows and their exact distances, nearest first, with ties in row order.

        One vector gives arrays as long as its hits. A matrix gives (n, k) arrays, padded with -1 and
        inf, and uses `threads` threads (all cores by default). Hits lie within `radius` and `subset`,
        and are never the row `without`. `recall=1` is exact.
        """
        snapshot = self._store.snapshot
        kind = (k, recall, subset, radius is not None)
        plan = snapshot.plans.get(kind)
        # The usual call, kept short: a known plan, and one vector that the kernel accepts and checks by itself.
        if plan and radius is None and without is None and type(queries) is np.ndarray:
            rows, distances = np.empty(k, np.int64), np.empty(k)
            try:
                found = search_one(plan.address, plan.views, queries, math.inf, MAX_COORDINATE, rows, distances)
            except TypeError:
                found = -1
            if found >= 0:
                if plan.estimated and self._auditor.has_room:
                    self._auditor.sample(Ask(*kind), queries[None])
                return (rows, distances) if found == k else (rows[:found], distances[:found])
        return self._check_and_search(snapshot, self._read(queries), Ask(*kind), radius, without, threads)

    def _read(self, vectors: Any) -> Vectors:
        if self.sparse:
            return as_sparse(vectors, self.dim)
        if type(vectors) is not np.ndarray and is_sparse(vectors):
            raise InvalidInputError("vectors are sparse, and the index was made without sparse=True")
        return as_numbers(vectors)

    def _check_and_search(
        self,
        snapshot: Snapshot,
        queries: Vectors,
        ask: Ask,
        radius: float | None,
        without: int | None,
        threads: int | None,
    ) -> tuple[Rows, Distances]:
        _check_ask(ask)
        if threads is not None:
            check_whole("threads", threads, 1, 2**16)
        if radius is not None and (not isinstance(radius, Real) or math.isnan(radius)):
            raise InvalidInputError(f"radius should be a number, not {radius!r}")
        matrix, k = check_vectors(queries, self.dim, self.metric), ask.k
        if queries.shape == (0,):
            raise InvalidInputError(f"the query has 0 numbers, and should have {self.dim}")
        if snapshot.parts:
            ask = ask if without is None else ask._replace(k=k + 1)
            plan = self._plan(snapshot, ask)
            rows, distances, _ = plan.run(matrix, ask.k, threads or CORES, math.inf if radius is None else radius)
            if plan.estimated and self._auditor.has_room:
                self._auditor.sample(ask, matrix)
            if without is not None:
                rows, distances = leave_out(without, rows, distances)
        else:
            rows, distances = np.full((len(matrix), k), -1), np.full((len(matrix), k), math.inf)
        return (rows, distances) if queries.ndim == 2 else (rows[rows >= 0], distances[rows >= 0])

    def _plan(self, snapshot: Snapshot, ask: Ask) -> Plan:
        if (plan := snapshot.plans.get(ask)) is None:
            if len(snapshot.plans) >= _MAX_PLANS:
                snapshot.plans.clear()
            plan = snapshot.plans[ask] = make_plan(snapshot.parts, ask, self._auditor.shift(ask))
        return plan

    def is_quick(self, k: int, recall: float, subset: Subset | None = None) -> bool:
        """Whether one such search is short enough to run on an event loop."""
        snapshot = self._store.snapshot
        if (plan := snapshot.plans.get((k, recall, subset, False))) is None:
            _check_ask(ask := Ask(k, recall, subset, False))
            if not snapshot.parts:
                return True
            if subset is not None and sum(map(subset.unasked, snapshot.parts)) > _QUICK_ROWS_TO_FILTER:
                return False
            plan = self._plan(snapshot, ask)
        return plan.work + k * (k + 32 * self._store.space.width) < _QUICK_WORK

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
        _check_ask(Ask(1, recall, subset, True))
        if not isinstance(radius, Real) or not radius >= (-math.inf if self.metric == "dot" else 0):
            raise InvalidInputError(f"radius should be a distance under {self.metric}, not {radius!r}")
        parts = tuple(narrowed(part, subset) for part in self._store.snapshot.parts)
        return find_groups(parts, float(radius), recall, checkpoint)

    def neighbor_graph(self, k: int = 10, recall: float = DEFAULT_RECALL) -> Any:
        """Every row's `k` nearest others, as a square `scipy.sparse.csr_array` of exact distances, nearest first.

        Except under the dot metric, each line starts with its own row at 0, as scikit-learn expects.
        """
        _check_ask(Ask(k, recall, None, False))
        parts = self._store.snapshot.parts
        rows = _live_rows(parts)
        if k >= len(rows):
            raise InvalidInputError(f"k should be below the number of points, {len(rows):,}, not {k:,}")
        return as_graph(rows, *find_neighbours(parts, int(k), recall), diagonal=self.metric != "dot")

    def vectors(self, rows: ArrayLike) -> Any:
        """The rows' vectors as they were added, in SciPy's form if sparse. Raises `KeyError` for a missing row."""
        vectors = vectors_of(self._store.snapshot.parts, self._store.space, _as_rows(rows))
        return vectors.to_scipy() if isinstance(vectors, SparseVectors) else vectors

    def rows(self) -> Rows:
        """The live rows, in increasing order."""
        return _live_rows(self._store.snapshot.parts)

    def hash(self, vector: Any) -> Placement:
        """Where a vector lands in the largest segment. Cubes are refitted by merges, so this can change."""
        checked = check_vectors(self._read(vector), self.dim, self.metric)
        if len(checked) != 1:
            raise InvalidInputError(f"hash takes one vector, not {len(checked)}")
        return place(main_segment(self._store.snapshot.parts, self._store.space), checked)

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
        snapshot, traced = self._store.snapshot, None
        if query is not None:
            _check_ask(ask := Ask(k, recall, subset, radius is not None))
            ask = ask if without is None else ask._replace(k=k + 1)
            checked = check_vectors(self._read(query), self.dim, self.metric)[:1]
            traced = trace(self._plan(snapshot, ask), snapshot.parts, checked, ask.k, radius, without)
        return draw(snapshot.parts, self._store.space, points, traced)

    def stats(self) -> Stats:
        parts = self._store.snapshot.parts
        sizes = bucket_sizes(parts)
        return Stats(
            segments=len(parts),
            unfiled=sum(part.live for part in parts if not part.segment.cells),
            buckets=len(sizes),
            mean_bucket=float(sizes.mean()) if len(sizes) else 0.0,
            largest_bucket=int(sizes.max(initial=0)),
            measured_recall=self._auditor.measured_recall,
            audited_queries=self._auditor.audited,
        )

    @property
    def indexing(self) -> bool:
        """Whether background work is pending."""
        return self._store.merging

    def optimize(self) -> None:
        """Return once no background work is pending."""
        self._store.settle()

    def restore(self, segments: dict[str, Arrays], live_rows: ArrayLike) -> Rows:
        """Start an empty index from what its shelf kept. Returns the live rows that must be added again."""
        return self._store.restore(segments, _as_rows(live_rows))

    def adopt(self, segments: dict[str, Arrays]) -> None:
        """With `maintain` false: use the segments that another index has shelved, after taking the same writes."""
        self._store.adopt(segments)

    @property
    def shelved(self) -> set[str]:
        """The names of the shelved segments that are in use."""
        return {name for part in self._store.snapshot.parts if (name := part.segment.name)}

    @property
    def merge_is_due(self) -> bool:
        """Whether there would be background work, were `maintain` true."""
        return self._store.is_due()

    @property
    def unfiled_bytes(self) -> int:
        """The memory that holds points which are not in cells yet."""
        unfiled = (part.segment for part in self._store.snapshot.parts if not part.segment.cells)
        return sum(array.nbytes for segment in unfiled for array in segment.arrays.values())

    def close(self) -> None:
        """Stop background work. Searches still answer."""
        self._store.close()


def _check_ask(ask: Ask) -> None:
    check_whole("k", ask.k, 1, MAX_K)
    if not isinstance(ask.recall, Real) or not 0 < ask.recall <= 1:
        raise InvalidInputError(f"recall should be above 0 and at most 1, not {ask.recall!r}")


def _as_rows(rows: ArrayLike) -> Rows:
    array = np.asarray(rows)
    if array.size and array.dtype.kind not in "iu":
        raise InvalidInputError(f"rows should be whole numbers, not {array.dtype.name}")
    return np.ascontiguousarray(array, np.int64).ravel()


def _live_rows(parts: tuple[Part, ...]) -> Rows:
    return np.concatenate([_as_rows(()), *(part.rows[part.live_positions()] for part in parts)])


def _distinct(rows: ArrayLike) -> Rows:
    return np.unique(_as_rows(rows))
