"""A plan: how each column is to be searched, packed for the kernels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearcube.index.column import ColumnReader, Positions, Rows
from nearcube.index.subset import Selection
from nearcube.index.threads import in_parallel
from nearcube.kernels.layout import PAIR_WORK, VIEW
from nearcube.kernels.search import BATCH, search_many
from nearcube.model.vectors import Vectors, for_kernels

Distances = NDArray[np.float64]
_NO_POSITIONS = np.empty(0, np.int32)


@dataclass(frozen=True)
class Effort:
    """How hard to probe a column, and the work that this takes, roughly in bytes read."""

    stop_threshold: float
    margin: float
    work: float = 0.0


def scan_effort(reader: ColumnReader, selection: Selection | None = None, margin: float = math.inf) -> Effort:
    """The effort of exact search: a scan of the allowed points' int8 vectors, or of sparse points' postings."""
    space, arrays = reader.column.space, reader.column.arrays
    if space.sparse:
        each = (2 * arrays["vector_starts"][reader.count] / reader.count + 8) * PAIR_WORK
        work = arrays["postings_work"][0] if "postings_work" in arrays else reader.count * each
    else:
        each, work = 2 * space.width + 256, reader.count * (space.width + 128)
    return Effort(0.0, margin, work if selection is None else min(work, selection.size * each))


def view(reader: ColumnReader, effort: Effort, selection: Selection | None = None) -> dict[str, Any]:
    fields = {
        "column": reader.column.packed,
        "count": reader.count,
        "alive": reader.alive,
        "weights": reader.weights,
        "stop_threshold": effort.stop_threshold,
        "margin": effort.margin,
        "work": effort.work,
    }
    if selection is not None:
        fields |= {"chosen": selection.mask, "matches": selection.matches, "match_count": selection.size}
        if effort.stop_threshold and reader.weights is not None:
            fields["weights"] = np.minimum(reader.weights, selection.weights(reader))
    return fields


def leave_out(unwanted: int | Rows, rows: Rows, distances: Distances) -> tuple[Rows, Distances]:
    """Answers that are one hit shorter: each loses its unwanted row, or else its last."""
    kept = np.argsort(rows == unwanted, axis=1, kind="stable")[:, :-1]
    return np.take_along_axis(rows, kept, 1), np.take_along_axis(distances, kept, 1)


class Plan:
    def __init__(self, views: list[dict[str, Any]], estimated: bool = False) -> None:
        self.fields, self._packed = views, VIEW.pack(*views)
        self.address, self.views = self._packed.address, len(views)
        self.work: float = sum(view["work"] for view in views)
        self.probes = any(view["stop_threshold"] for view in views)
        # Whether its efforts rest on calibration, and so are worth auditing.
        self.estimated = estimated

    def run(
        self,
        queries: Vectors,
        k: int,
        threads: int,
        radius: float = math.inf,
        skipped: Positions = _NO_POSITIONS,
    ) -> tuple[Rows, Distances, float]:
        """Search for checked queries. Returns rows and distances padded with -1 and inf, and the work done."""
        rows, distances = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
        work = []

        def search(first: int, last: int) -> None:
            some = slice(first, last)
            asked = for_kernels(queries if last - first == len(queries) else queries[some])
            work.append(
                search_many(self.address, self.views, asked, radius, skipped[some], rows[some], distances[some])
            )

        # Scans gain from large pieces, and probes from even ones.
        piece = min(BATCH // 4 if self.probes else BATCH, max(-(-len(queries) // threads), 8))
        in_parallel(search, len(queries), piece, threads)
        return rows, distances, sum(work)
