"""A plan: how each column is to be searched, packed for the kernels."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearcube.index.column import ColumnReader, Positions, Rows
from nearcube.index.subset import Selection
from nearcube.index.threads import in_parallel
from nearcube.kernels.layout import PAIR_WORK, VIEW
from nearcube.kernels.search import BATCH, search_dense, search_sparse
from nearcube.model.vectors import Vectors, for_kernels

Distances = NDArray[np.float64]
Checkpoint = Callable[[], None]
_NO_LESSONS = np.empty((0, 0))


class Stopping(NamedTuple):
    """When a query stops probing a column. `kernels.layout.VIEW` says what each field means."""

    stop_threshold: float
    familiar: float
    spread: float
    most_remote: float = math.inf
    most_work: float = math.inf


class Effort(NamedTuple):
    """How to search a column, and the work that this usually takes, roughly in bytes read. No `stopping` is a scan."""

    margin: float
    work: float
    stopping: Stopping | None = None


def scan_effort(reader: ColumnReader, selection: Selection | None = None, margin: float = math.inf) -> Effort:
    """The effort of exact search: a scan of the allowed points' int8 vectors, or of sparse points' postings."""
    space, arrays = reader.column.space, reader.column.arrays
    if space.sparse:
        each = (2 * arrays["vector_starts"][reader.count] / reader.count + 8) * PAIR_WORK
        work = arrays["postings_work"][0] if "postings_work" in arrays else reader.count * each
    else:
        each, work = 2 * space.width + 256, reader.count * (space.width + 128)
    return Effort(margin, work if selection is None else min(work, selection.size * each))


class View(NamedTuple):
    """One column's share of a plan."""

    reader: ColumnReader
    effort: Effort
    selection: Selection | None = None
    # Has a place for each cell, which is set when the cell is probed.
    opened: NDArray[np.bool_] | None = None

    def fields(self) -> dict[str, Any]:
        reader, effort, selection, opened = self
        fields = {"column": reader.column.packed, "count": reader.count, "alive": reader.alive, "margin": effort.margin}
        if selection is not None:
            fields |= {"chosen": selection.mask, "matches": selection.matches, "match_count": selection.size}
        if effort.stopping and (weights := reader.weights) is not None:
            weights = weights if selection is None else np.minimum(weights, selection.weights(reader))
            fields |= {"weights": weights, "opened": opened, **effort.stopping._asdict()}
        return fields


def leave_out(unwanted: int | Rows, rows: Rows, distances: Distances) -> tuple[Rows, Distances]:
    """Answers that are one hit shorter: each loses its unwanted row, or else its last."""
    kept = np.argsort(rows == unwanted, axis=1, kind="stable")[:, :-1]
    return np.take_along_axis(rows, kept, 1), np.take_along_axis(distances, kept, 1)


class Plan:
    def __init__(self, views: Iterable[View]) -> None:
        self.views = tuple(views)
        self._packed = VIEW.pack(*map(View.fields, self.views))
        self.address, self.size = self._packed.address, len(self.views)
        self.work: float = sum(view.effort.work for view in self.views)
        self.probes = any(view.effort.stopping for view in self.views)

    def run(
        self,
        queries: Vectors,
        k: int,
        threads: int,
        radius: float = math.inf,
        lessons: NDArray[np.float64] = _NO_LESSONS,
        checkpoint: Checkpoint = lambda: None,
    ) -> tuple[Rows, Distances, float]:
        """Search for checked queries. Returns rows and distances padded with -1 and inf, and the work done.

        `kernels.search.search_dense` explains `lessons`. `checkpoint` is called before each piece, and may raise.
        """
        rows, distances = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
        kernel, work = search_dense if isinstance(queries, np.ndarray) else search_sparse, []

        def search(first: int, last: int) -> None:
            checkpoint()
            some = slice(first, last)
            asked = for_kernels(queries if last - first == len(queries) else queries[some])
            work.append(kernel(self.address, self.size, asked, radius, lessons[some], rows[some], distances[some]))

        # Scans gain from large pieces, and probes from even ones.
        piece = min(BATCH // 4 if self.probes else BATCH, max(-(-len(queries) // threads), 8))
        in_parallel(search, len(queries), piece, threads)
        return rows, distances, sum(work)


def ignoring(positions: Positions) -> NDArray[np.float64]:
    """The lessons by which each query ignores the equals of the point at a position, unless that is -1."""
    return positions[:, None].astype(np.float64)
