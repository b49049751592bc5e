"""How many cells each point of a join must visit, besides its own, for the links to reach a recall.

A link is found when either end visits the other's cell. So a sample of links, and the rank at which
that happens for each, gives the answer before the join begins.
"""

import math

import numpy as np
from numpy.typing import NDArray

from nearcube.index.column import ColumnReader, Positions, dequantize
from nearcube.index.dense.calibration import SURE_MARGIN
from nearcube.index.plan import Plan, View, ignoring, leave_out, scan_effort
from nearcube.index.recall import pick_sample, step_reaching, trusted_recall
from nearcube.index.threads import CORES
from nearcube.kernels.layout import UNIT

Points = NDArray[np.float64]
Numbers = NDArray[np.integer]

# Up to this many points, meeting them all costs no more than sampling would.
_FEW_POINTS = 4096
_LINKS_PER_POINT = 10


class Visits:
    """Each method returns a number of cells, or infinity where all are needed."""

    def __init__(self, reader: ColumnReader, recall: float) -> None:
        self._part, self._recall, self._arrays = reader, recall, reader.column.arrays
        self._space = reader.column.space
        self._sample = reader.live_positions()[pick_sample(reader.live, self._space.cube.seed)]
        self._all = recall == 1 or reader.live <= _FEW_POINTS
        self._centroids = dequantize(self._arrays["centroids"], self._space.width).astype(np.float32)

    def for_neighbours(self, k: int) -> float:
        if self._all:
            return math.inf
        others = nearest_by_scan(self._part, self._sample, k)[0]
        columns = np.linspace(0, k - 1, min(k, _LINKS_PER_POINT)).round().astype(int)
        return self._enough([(self._points(ends), self._arrays["assignments"][ends, 0]) for ends in others.T[columns]])

    def for_radius(self, reach: float) -> float:
        """Real links may be too rare to sample, so links of the full length are made up.

        They point the ways in which the data varies: towards neighbours, and from one stranger to another.
        """
        if self._all or self._space.metric == "dot":
            return math.inf
        starts = self._points(self._sample)
        others = nearest_by_scan(self._part, self._sample, _LINKS_PER_POINT, unequal=True)[0]
        near = [self._points(ends) - starts for ends in others.T[::3]]
        far = [np.roll(starts, turn, axis=0) - np.roll(starts, -turn, axis=0) for turn in (1, 2, 3)]
        units = self._arrays["int8_vectors"][self._sample].view(np.float32)[:, self._space.width // 4 + UNIT, None]
        # Each end is rounded to bytes by itself, which can part their int8 vectors by more than the link is long.
        grain, reach = units.astype(np.float64) * math.sqrt(self._space.width), min(reach, 1e18)
        lengths = np.sqrt(reach**2 + grain * np.minimum(reach, grain / 6))

        def along(ways: Points) -> tuple[Points, Numbers]:
            ends = starts + ways * (lengths / np.linalg.norm(ways, axis=1, keepdims=True).clip(1e-30))
            return ends, self._scores(ends).argmin(axis=1)

        return max(self._enough([along(ways) for ways in family]) for family in (near, far))

    def _points(self, positions: Positions) -> Points:
        return dequantize(self._arrays["int8_vectors"][positions], self._space.width)

    def _scores(self, points: Points) -> NDArray[np.float32]:
        scores = (-2 * points).astype(np.float32) @ self._centroids.T
        if self._space.metric != "dot":
            scores += (self._centroids**2).sum(axis=1)
        return scores

    def _enough(self, far_ends: list[tuple[Points, Numbers]]) -> float:
        """Given some lists of the other ends, and their cells, of one link from each sample point."""
        each, assignments = np.arange(len(self._sample)), self._arrays["assignments"][self._sample, 0]

        def ranking(points: Points, own: Numbers) -> NDArray[np.float32]:
            scores = self._scores(points) + self._arrays["penalties"][: len(self._centroids)]
            scores[each, own] = -np.inf
            return scores

        def rank(scores: NDArray[np.float32], cells: Numbers) -> Numbers:
            return np.asarray(np.count_nonzero(scores <= scores[each, cells, None], axis=1) - 1)

        ours, found = ranking(self._points(self._sample), assignments), np.zeros((len(each), len(self._centroids)))
        for points, cells in far_ends:
            found[each, np.minimum(rank(ours, cells), rank(ranking(points, cells), assignments))] += 1 / len(far_ends)
        return step_reaching(trusted_recall(found.cumsum(axis=1), len(far_ends)), self._recall)


def nearest_by_scan(reader: ColumnReader, points: Positions, k: int, unequal: bool = False) -> tuple[Positions, Points]:
    """The positions and distances of the k others nearest to some of a reader's points, or of the k unequal ones."""
    exact, queries = Plan([View(reader, scan_effort(reader, margin=SURE_MARGIN))]), reader.column.vectors[points]
    rows, distances, _ = exact.run(queries, k + 1, CORES, lessons=ignoring(points if unequal else points[:0]))
    rows, distances = leave_out(reader.rows[points, None], rows, distances)
    return np.searchsorted(reader.rows, rows).astype(np.int32), distances
