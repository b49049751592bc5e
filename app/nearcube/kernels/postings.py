"""The exact search of a sparse column, through the list of the points that have each feature.

A list holds positions in increasing order, with values divided by their vector's length. So adding
up a query's lists gives every point's cosine, in float32; whatever could then matter is measured.
"""

import math

import numpy as np

from nearcube.kernels.compiler import Pointer, Record, inline, kernel
from nearcube.kernels.lanes import LANES, first_bit, load, splat, store, to_doubles, where
from nearcube.kernels.layout import COSINE, L2, PAIR_WORK, POSTING_WORK, column_at
from nearcube.kernels.memory import address, advance, as_floats, as_ints, as_longs
from nearcube.kernels.pairs import END, feature_at, value_at
from nearcube.kernels.quantization import factors_of, int8_at, vector_at
from nearcube.kernels.ranking import distance_between, is_allowed, is_skipped, is_unbeatable, record_hit

# The points whose sums are in the cache at one time.
_SPAN = 8192
# The bits of -0.0, which any product changes: a sum that still has them is exactly 0.
_UNTOUCHED = -(2**31)


@inline
def postings_size(query_pairs: int) -> int:
    return 4 * _SPAN + 24 * query_pairs


@kernel
def _measure(ranking: Record, view: Record, position: int) -> None:
    column = column_at(view.column)
    factors = factors_of(int8_at(column.int8_vectors, position, column.width), column.width)
    if is_allowed(view, position) and not is_skipped(ranking, factors):
        distance = distance_between(column, ranking.query, ranking.query_square, vector_at(column, position))
        record_hit(ranking, column.rows[position], distance)


@kernel
def _find_lists(column: Record, query: Pointer, lists: Pointer) -> int:
    """For each of the query's features that has a list, write its start, its end, and the place in the query."""
    count = place = 0
    while query[place] != END:
        feature, low, span = feature_at(query, place), 0, column.feature_count
        while span > 1:
            half = span // 2
            low, span = low + half * (column.features[low + half] <= feature), span - half
        if column.features[low] == feature:
            lists[3 * count], lists[3 * count + 1] = column.posting_starts[low], column.posting_starts[low + 1]
            lists[3 * count + 2], count = place, count + 1
        place += 1
    return count


@inline
def _to_beat(ranking: Record, metric: int) -> float:
    """The merit that a point must exceed. It grows as the distance falls, and ties go to earlier rows."""
    full = ranking.found == ranking.k
    distance = ranking.distances[ranking.k - 1] if full else ranking.radius
    if metric == L2:
        offset, cost = ranking.query_square, distance * distance
    else:
        offset, cost = 1.0 * (metric == COSINE), distance
    merit: float = offset - cost
    return merit if full else merit - 1e-12 * (offset + abs(cost)) - 1e-300


@kernel
def _add_lists(ranking: Record, view: Record, lists: Pointer, count: int, sums: Pointer) -> None:
    column, query = column_at(view.column), as_longs(ranking.query)
    metric, positions, values = column.metric, column.posting_positions, column.posting_values
    length = math.sqrt(ranking.query_square) or 1.0
    gain, rounding = length * (2 if metric == L2 else 1), np.float32((count + 8) * 1.2e-7)
    for first in range(0, view.count, _SPAN):
        last = min(first + _SPAN, view.count)
        for start in range(0, last - first, LANES):
            store(sums, start, splat(np.float32(-0.0)))
        for term in range(count):
            place, end = lists[3 * term], lists[3 * term + 1]
            weight = np.float32(value_at(query, lists[3 * term + 2]) / length)
            while place < end and positions[place] < last:
                sums[positions[place] - first] += weight * values[place]
                place += 1
            lists[3 * term] = place
        to_beat = _to_beat(ranking, metric)
        for start in range(0, last - first, LANES):
            merits = to_doubles(where(load(as_ints(sums), start) == _UNTOUCHED, 0, load(sums, start) + rounding))
            if metric != COSINE:
                lengths = load(column.lengths, first + start)
                merits = (merits * gain - lengths * (metric == L2)) * lengths
            mask = ~(merits <= to_beat) & (1 << min(last - first - start, LANES)) - 1
            while mask:
                _measure(ranking, view, first + start + first_bit(mask))
                mask, to_beat = mask & (mask - 1), _to_beat(ranking, metric)
        if is_unbeatable(ranking):
            return


@kernel
def scan_sparse(ranking: Record, view: Record, memory: int) -> None:
    """Search a sparse column exactly, in `postings_size` bytes: by its lists, unless few points are allowed."""
    column, sums = column_at(view.column), as_floats(memory)
    allowed = view.match_count if address(view.matches) else view.count
    if column.feature_count:
        lists = as_longs(advance(sums, _SPAN))
        count, postings = _find_lists(column, as_longs(ranking.query), lists), view.count // 4
        for term in range(count):
            postings += lists[3 * term + 1] - lists[3 * term]
        if postings * POSTING_WORK < allowed * (count + column.vector_starts[view.count] / view.count) * PAIR_WORK:
            _add_lists(ranking, view, lists, count, sums)
            ranking.work += postings * POSTING_WORK
            return
    for place in range(allowed):
        _measure(ranking, view, view.matches[place] if address(view.matches) else place)
