"""`nearcube.Index`: a shard in memory, with one vector for each point, and rows in place of ids."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nearcube.index.column import Rows
from nearcube.index.inspection import Placement
from nearcube.index.picture import Picture
from nearcube.index.plan import Checkpoint, Distances
from nearcube.index.searcher import Searcher, as_rows
from nearcube.index.subset import Subset
from nearcube.model.points import Points, VectorColumn
from nearcube.model.results import Stats
from nearcube.model.schema import Schema
from nearcube.settings import (
    DEFAULT_RECALL,
    Cube,
    Metric,
)
from nearcube.shard.shard import Shard
from nearcube.shard.snapshot import Indexes


class Index:
    """Nearest neighbours among numbered rows, in this process. Any thread may call any method.

    A write is searchable when it returns. Cells are built, merged and calibrated in the background,
    unless `maintain` is false.
    A `sparse` index takes SciPy's sparse vectors and matrices, or mappings with `indices` and `values`.
    """

    def __init__(
        self,
        dim: int,
        metric: Metric = "cosine",
        cube: Cube | None = None,
        *,
        sparse: bool = False,
        maintain: bool = True,
    ) -> None:
        schema = Schema.single(dim, metric, cube, bool(sparse))
        self._field = field = schema.vectors[""]
        self.dim, self.metric, self.cube, self.sparse = field.dim, field.metric, field.cube, field.sparse
        self._shard = Shard(Indexes(schema, has_ids=False), merges=maintain)

    @property
    def _searcher(self) -> Searcher:
        return self._shard.snapshot.searcher("")

    def __len__(self) -> int:
        return self._shard.snapshot.count

    def add(self, vectors: Any, *, remove: ArrayLike = ()) -> Rows:
        """Add vectors and return their rows, which count up from 0.

        The rows in `remove` go in the same step: no search sees half of it.
        """
        checked, removed = self._field.check(self._searcher.read(vectors)), as_rows(remove)
        with self._shard.writing() as draft:
            draft.remove(removed)
            draft.add(len(checked), Points([], None, {"": VectorColumn(checked)}))
        return np.arange(draft.snapshot.next_row - len(checked), draft.snapshot.next_row)

    def remove(self, rows: ArrayLike) -> int:
        """Remove rows, and return how many there were. Their numbers are not used again."""
        with self._shard.writing() as draft:
            return draft.remove(as_rows(rows))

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
        return self._shard.snapshot.searcher("").search(
            queries, k, recall, radius=radius, subset=subset, without=without, threads=threads
        )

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
        return self._searcher.duplicates(radius, recall, subset=subset, checkpoint=checkpoint)

    def neighbor_graph(self, k: int = 10, recall: float = DEFAULT_RECALL) -> Any:
        """Every row's `k` nearest others, as a square `scipy.sparse.csr_array` of exact distances, nearest first.

        Except under the dot metric, each line starts with its own row at 0, as scikit-learn expects.
        """
        return self._searcher.neighbor_graph(k, recall)

    def vectors(self, rows: ArrayLike) -> Any:
        """The rows' vectors as they were added, in SciPy's form if sparse. Raises `KeyError` for a missing row."""
        return self._searcher.vectors(rows)

    def rows(self) -> Rows:
        """The live rows, in increasing order."""
        return self._searcher.rows()

    def hash(self, vector: Any) -> Placement:
        """Where a vector lands in the largest segment. Cubes are refitted by merges, so this can change."""
        return self._searcher.hash(vector)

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
        return self._searcher.inspect(query, k, recall, radius=radius, subset=subset, without=without, points=points)

    def stats(self) -> Stats:
        return self._searcher.stats()

    @property
    def indexing(self) -> bool:
        """Whether background work is pending."""
        return self._shard.merger.running

    def optimize(self) -> None:
        """Return once no background work is pending."""
        self._shard.optimize()

    def close(self) -> None:
        """Stop background work. Searches still answer."""
        self._shard.merger.close()
        self._shard.snapshot.indexes.close()
