"""The engine's public face."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nearcube.index.column import Arrays, Rows, Space
from nearcube.index.inspection import Placement
from nearcube.index.join import Checkpoint
from nearcube.index.picture import Picture
from nearcube.index.plan import Distances
from nearcube.index.searcher import as_rows
from nearcube.index.store import SegmentStore, Shelf
from nearcube.index.subset import Subset
from nearcube.model.results import Stats
from nearcube.model.vectors import check_vectors
from nearcube.settings import (
    DEFAULT_RECALL,
    MAX_DIM,
    MAX_SPARSE_DIM,
    Cube,
    Metric,
    check_choice,
    check_whole,
)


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
        self.dim, self.metric, self.cube = int(dim), metric, cube or Cube()
        self.sparse = bool(sparse)
        self._store = SegmentStore(Space(self.dim, metric, self.cube, self.sparse), shelf, maintain)

    def __len__(self) -> int:
        return len(self._store.searcher)

    def add(self, vectors: Any, *, rows: ArrayLike | None = None, remove: ArrayLike = ()) -> Rows:
        """Add vectors and return their rows, which count up from 0 unless increasing `rows` are given.

        The rows in `remove` go in the same step: no search sees half of it.
        """
        checked = check_vectors(self._store.searcher.read(vectors), self.dim, self.metric)
        return self._store.write(checked, None if rows is None else as_rows(rows), _distinct(remove))[0]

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
        return self._store.searcher.search(
            queries, k, recall, radius=radius, subset=subset, without=without, threads=threads
        )

    def is_quick(self, k: int, recall: float, subset: Subset | None = None) -> bool:
        """Whether one such search is short enough to run on an event loop."""
        return self._store.searcher.is_quick(k, recall, subset)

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
        return self._store.searcher.duplicates(radius, recall, subset=subset, checkpoint=checkpoint)

    def neighbor_graph(self, k: int = 10, recall: float = DEFAULT_RECALL) -> Any:
        """Every row's `k` nearest others, as a square `scipy.sparse.csr_array` of exact distances, nearest first.

        Except under the dot metric, each line starts with its own row at 0, as scikit-learn expects.
        """
        return self._store.searcher.neighbor_graph(k, recall)

    def vectors(self, rows: ArrayLike) -> Any:
        """The rows' vectors as they were added, in SciPy's form if sparse. Raises `KeyError` for a missing row."""
        return self._store.searcher.vectors(rows)

    def rows(self) -> Rows:
        """The live rows, in increasing order."""
        return self._store.searcher.rows()

    def hash(self, vector: Any) -> Placement:
        """Where a vector lands in the largest segment. Cubes are refitted by merges, so this can change."""
        return self._store.searcher.hash(vector)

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
        return self._store.searcher.inspect(
            query, k, recall, radius=radius, subset=subset, without=without, points=points
        )

    def stats(self) -> Stats:
        return self._store.searcher.stats()

    @property
    def indexing(self) -> bool:
        """Whether background work is pending."""
        return self._store.merging

    def optimize(self) -> None:
        """Return once no background work is pending."""
        self._store.settle()

    def restore(self, segments: dict[str, Arrays], live_rows: ArrayLike) -> Rows:
        """Start an empty index from what its shelf kept. Returns the live rows that must be added again."""
        return self._store.restore(segments, as_rows(live_rows))

    def adopt(self, segments: dict[str, Arrays]) -> None:
        """With `maintain` false: use the segments that another index has shelved, after taking the same writes."""
        self._store.adopt(segments)

    @property
    def shelved(self) -> set[str]:
        """The names of the shelved segments that are in use."""
        return {name for reader in self._store.searcher.readers if (name := reader.column.name)}

    @property
    def merge_is_due(self) -> bool:
        """Whether there would be background work, were `maintain` true."""
        return self._store.is_due()

    @property
    def unfiled_bytes(self) -> int:
        """The memory that holds points which are not in cells yet."""
        unfiled = (reader.column for reader in self._store.searcher.readers if not reader.column.cells)
        return sum(array.nbytes for column in unfiled for array in column.arrays.values())

    def close(self) -> None:
        """Stop background work. Searches still answer."""
        self._store.close()


def _distinct(rows: ArrayLike) -> Rows:
    return np.unique(as_rows(rows))
