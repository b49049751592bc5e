"""Puts a segment's cells in order for one query, a wave at a time.

Every cell gets a rough score, which errs low. Those that could belong in the next wave move to a
*pool* and are scored properly, so most means are only ever read as sign codes.
"""

import numpy as np

from nearcube.kernels.compiler import Pointer, Record, inline, kernel
from nearcube.kernels.copies import copy_at, facts_of, project_copy, score_copies
from nearcube.kernels.forms import sum_tables
from nearcube.kernels.lanes import LANES, load, splat, store, to_floats
from nearcube.kernels.layout import FAR, SQUARE, segment_at
from nearcube.kernels.memory import FLOATS, INTS, Struct, advance, as_floats, as_ints
from nearcube.kernels.ranking import is_masked, whole_lines
from nearcube.kernels.selection import GONE, lowest_and_step, take_within, threshold

# Rough scores misplace cells, so the pool takes this many more than a wave needs.
_SPARE = 10

ORDER = Struct(
    rough=FLOATS,
    # Every cell whose rough score is within this has moved to the pool.
    covered=float,
    # A guess at how far `covered` must rise to take in a dozen more.
    stride=float,
    pool_scores=FLOATS,
    pool_cells=INTS,
    pooled=int,
    opened=int,
    wave_scores=FLOATS,
    wave_cells=INTS,
    wave_size=int,
)
_order_at, _ORDER_SIZE = ORDER.at, ORDER.size


@inline
def _room(segment: Record) -> int:
    room: int = (segment.cells + 3 * LANES) // LANES * LANES
    return room


@inline
def order_size(segment: Record) -> int:
    return whole_lines(_ORDER_SIZE) + 20 * _room(segment)


@kernel
def _score_grid(segment: Record, copy: Pointer, scores: Pointer) -> None:
    """Score each cell of plain cubes by the squared distance from the query's place to its centre."""
    dims, cells, starts = segment.cube_dims, segment.cells, segment.table_starts
    for cell in range(cells):
        scores[cell] = 0
    for axis in range(segment.tables * dims):
        direction = advance(segment.cube_axes, axis * segment.width)
        place = np.float32(project_copy(copy, segment.width, direction) + segment.cube_offsets[axis])
        place = min(max(place, np.float32(0)), np.float32(1))
        centres = advance(segment.cell_centres, axis % dims * cells)
        for cell in range(starts[axis // dims], starts[axis // dims + 1]):
            scores[cell] += (centres[cell] - place) * (centres[cell] - place)


@kernel
def start_order(memory: int, ranking: Record, view: Record, tables: Pointer, unit: float, offset: float) -> Record:
    """Work in `order_size` bytes. A sum of table entries times `unit`, plus `offset`, errs below -2 <query, signs>."""
    segment, order = segment_at(view.segment), _order_at(memory)
    room, size = _room(segment), 2 * segment.code_axes
    order.rough = rough = as_floats(memory + whole_lines(_ORDER_SIZE))
    order.pool_scores, order.wave_scores = advance(rough, room), advance(rough, 2 * room)
    order.pool_cells, order.wave_cells = as_ints(advance(rough, 3 * room)), as_ints(advance(rough, 4 * room))
    order.pooled = order.opened = 0
    if segment.tables:
        _score_grid(segment, ranking.copy, rough)
    else:
        own = facts_of(ranking.copy, segment.width)[SQUARE] * ranking.squares
        for cell in range(0, segment.cells, LANES):
            sums = to_floats(sum_tables(advance(segment.mean_codes, cell // LANES * size), tables, size))
            crosses = (sums * unit + offset) * load(segment.mean_scales, cell)
            store(rough, cell, crosses + load(segment.mean_biases, cell) + own)
        ranking.work += segment.cells * size // LANES
    store(rough, segment.cells, splat(GONE))
    if is_masked(view):
        for cell in range(segment.cells):
            rough[cell] = rough[cell] if view.weights[cell] else GONE
    order.covered, order.stride = lowest_and_step(rough, segment.cells)
    return order


@kernel
def _admit(order: Record, ranking: Record, limit: float) -> None:
    segment = segment_at(ranking.segment)
    scores, cells = advance(order.pool_scores, order.pooled), advance(order.pool_cells, order.pooled)
    count = take_within(order.rough, segment.cells, limit, scores, cells)
    if not segment.tables:
        width, means, query, squares = segment.width, segment.means, ranking.copy, ranking.squares
        for i in range(count):
            score = score_copies(copy_at(means, cells[i], width), query, width, squares)
            scores[i] = score + segment.penalties[cells[i]]
        ranking.work += count * width
    store(scores, count, splat(GONE))
    order.pooled, order.covered = order.pooled + count, limit


@kernel
def next_wave(order: Record, ranking: Record, wanted: int) -> tuple[float, float]:
    """Choose about `wanted` of the best cells that are left. Returns the least and the most that they score."""
    if order.pooled - order.opened < wanted and order.covered < FAR:
        cells = segment_at(ranking.segment).cells
        _admit(order, ranking, threshold(order.rough, cells, wanted + _SPARE, order.covered, order.stride))
    scores = order.pool_scores
    low, step = lowest_and_step(scores, order.pooled)
    limit = threshold(scores, order.pooled, wanted, low, step * wanted / 8)
    if limit > order.covered:
        _admit(order, ranking, limit)
        low, step = lowest_and_step(scores, order.pooled)
        limit = min(limit, threshold(scores, order.pooled, wanted, low, limit - low))
    order.wave_size = take_within(scores, order.pooled, limit, order.wave_scores, order.wave_cells)
    order.opened += order.wave_size
    for i in range(order.wave_size):
        order.wave_cells[i] = order.pool_cells[order.wave_cells[i]]
    return low, limit
