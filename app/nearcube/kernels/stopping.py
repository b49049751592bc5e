"""Tells, from what a query has shown so far, how much of its answer may lie in cells that it has not opened.

The *risk* stands for the logarithm of that share, up to a constant that calibration finds for each
column. Its terms are ratios and counts, so no metric or scale changes what they mean. Their
weights were fitted to traces of many kinds of query, for the least work at which all reach a recall.
"""

import math
from typing import Any

import numpy as np

from nearcube.kernels.compiler import Record, inline, kernel
from nearcube.kernels.layout import SQUARE, column_at
from nearcube.kernels.memory import Struct, advance
from nearcube.kernels.quantization import factors_of
from nearcube.kernels.ranking import rescore

PROGRESS = Struct(
    # The allowed points in the cells opened so far, the same with each cell's own cost, and all their points.
    allowed=float,
    cost=float,
    points=float,
    # Over the last wave's cells: their points' mean score, and how far a point's offset from its centroid can move it.
    mean_score=float,
    leverage=float,
    # The most by which a wave's mean score has differed from the whole column's, in units of the leverage.
    contrast=float,
)
# A trace has a row of these for each wave.
FOUND, RISK, REMOTENESS = range(3)
TRACE_FIELDS, TRACE_WAVES = 3, 40
# What opening a cell costs, in points scanned.
_CELL_COST = 30
# A query's remoteness is its distance from the neighbour of this rank.
TELLING_RANK = 10


@kernel
def note_wave(progress: Record, ranking: Record, view: Record, order: Record) -> None:
    """Take in the cells that are about to be scanned."""
    column, cost_before = column_at(view.column), progress.cost
    scores = levers = 0.0
    for i in range(order.wave_size):
        cell = order.wave_cells[i]
        allowed, size = view.weights[cell], column.cell_sizes[cell]
        progress.allowed, progress.points = progress.allowed + allowed, progress.points + size
        progress.cost += allowed * (1 + _CELL_COST / size)
        if not column.tables:
            base, radius = order.wave_scores[i] - column.penalties[cell], np.float64(column.radii[cell])
            scores += base + radius * radius * ranking.squares
            levers += 2 * radius * (math.sqrt(max(base, 0.0)) if ranking.squares else 1.0)
    ranking.time = (cost_before + progress.cost) / 2
    if order.wave_size and not column.tables:
        progress.mean_score, progress.leverage = scores / order.wave_size, levers / order.wave_size + 1e-36
        overall = (factors_of(ranking.int8_vector, column.width)[SQUARE] + column.mean_square[0]) * ranking.squares
        progress.contrast = max(progress.contrast, abs(progress.mean_score - overall) / progress.leverage)


@inline
def _asinh(ratio: float) -> float:
    """For a ratio of 0 or more, by one logarithm."""
    return math.log(max(ratio, 0.0) + math.sqrt(ratio * ratio + 1))


@kernel
def judge(progress: Record, ranking: Record, gap: float) -> tuple[float, float]:
    """A query's risk, before `novelty`, and its remoteness. The last cell scored `gap` worse than the first."""
    column, hits, times = column_at(ranking.column), 0, 0.0
    while hits < ranking.best_count and ranking.best_scores[hits] <= ranking.bound:
        hits, times = hits + 1, times + ranking.best_times[hits]
    hits = max(hits, 1)
    # Where a filter lets one point in ten through, the nearest is as far off as the tenth would be.
    rank = max(min(int(TELLING_RANK * progress.allowed / progress.points + 0.5), hits), 1)
    score = ranking.best_scores[rank - 1]
    remoteness = math.sqrt(max(score, 0.0)) if ranking.squares else score
    # Hits that were found late promise more to come, and so does having seen few points.
    recency = times / (progress.cost * hits) + 0.02
    if column.tables:
        return math.log(recency / progress.cost), remoteness
    # To be a hit, a point of the last cells had to lie towards the query from its centroid, with this cosine.
    cosine = min(max(progress.mean_score - ranking.bound, 0.0) / progress.leverage, 1.5)
    risk = 0.37 * math.log(recency) - 0.36 * math.log(progress.allowed) - 3 * cosine
    # Three standard deviations of the scores within a cell, were its points spread evenly.
    noise = 3 * progress.leverage / math.sqrt(column.width)
    # A hit that stands out from the others may have equals elsewhere, as for a query between two topics.
    risk += 0.28 * _asinh((ranking.bound - ranking.best_scores[0]) / noise) - 0.95 * _asinh(gap / noise)
    # A query near the centre, such as a mean of points, has cells on all sides.
    own_square = factors_of(ranking.int8_vector, column.width)[SQUARE] + 1e-36
    if ranking.squares and column.mean_square[0] > 1.2 * own_square:
        risk += 0.4 * min(math.log(column.mean_square[0] / (1.2 * own_square)), 2.0)
    # Where hits or cells differ from the rest by less than noise, the order of the cells says nothing.
    signal = min(cosine / 1.5, progress.contrast) * math.sqrt(column.dim or column.width) + 0.01
    return risk - 5.5 * math.log(signal) if signal < 1 else risk, remoteness


def novelty_of(remoteness: Any, familiar: float, spread: float) -> Any:
    """What to add to the risk of a query whose neighbours are further off than most stored points' are."""
    return np.minimum(np.maximum((remoteness - familiar) / spread, 0.0), 1.2) * 0.8


novelty = inline(novelty_of)


@kernel
def trace_wave(ranking: Record, risk: float, remoteness: float) -> bool:
    """Note how the search stands, were it to stop here. Returns whether all its true neighbours are found."""
    rescore(ranking)
    found = 0
    while found < ranking.found and ranking.distances[found] <= ranking.goal:
        found += 1
    row = advance(ranking.trace, TRACE_FIELDS * ranking.waves)
    row[FOUND], row[RISK], row[REMOTENESS] = found, risk, remoteness
    ranking.waves = min(ranking.waves + 1, TRACE_WAVES - 1)
    return bool(found == ranking.k)
