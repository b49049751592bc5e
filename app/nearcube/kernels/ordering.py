"""Puts a column's cells in order for one query, a wave at a time.

Every cell gets a rough score, which errs low. Those that could belong in the next wave move to a
*pool* and are scored properly, so most centroids are only ever read as sign codes.
"""

import numpy as np

from nearcube.kernels.backends import sum_tables
from nearcube.kernels.compiler import Pointer, Record, inline, kernel
from nearcube.kernels.lanes import LANES, load, splat, store, to_floats
from nearcube.kernels.layout import FAR, SQUARE, column_at
from nearcube.kernels.memory import FLOATS, INTS, Struct, advance, as_floats, as_ints
from nearcube.kernels.quantization import factors_of, int8_at, project_int8, score_int8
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
def _room(column: Record) -> int:
    room: int = (column.cells + 3 * LANES) // LANES * LANES
    return room


@inline
def order_size(column: Record) -> int:
    return whole_lines(_ORDER_SIZE) + 20 * _room(column)


@kernel
def _score_grid(column: Record, int8_vector: Pointer, scores: Pointer) -> None:
    """Score each cell of plain cubes by the squared distance from the query's place to its centre."""
    dims, cells, starts = column.cube_dims, column.cells, column.table_starts
    for cell in range(cells):
        scores[cell] = 0
    for axis in range(column.tables * dims):
        direction = advance(column.cube_axes, axis * column.width)
        place = np.float32(project_int8(int8_vector, column.width, direction) + column.cube_offsets[axis])
        place = min(max(place, np.float32(0)), np.float32(1))
        centres = advance(column.cell_centres, axis % dims * cells)
        for cell in range(starts[axis // dims], starts[axis // dims + 1]):
            scores[cell] += (centres[cell] - place) * (centres[cell] - place)


@kernel
def start_order(memory: int, ranking: Record, view: Record, tables: Pointer, unit: float, offset: float) -> Record:
    """Work in `order_size` bytes. A sum of table entries times `unit`, plus `offset`, errs below -2 <query, signs>."""
    column, order = column_at(view.column), _order_at(memory)
    room, size = _room(column), 2 * column.code_axes
    order.rough = rough = as_floats(memory + whole_lines(_ORDER_SIZE))
    order.pool_scores, order.wave_scores = advance(rough, room), advance(rough, 2 * room)
    order.pool_cells, order.wave_cells = as_ints(advance(rough, 3 * room)), as_ints(advance(rough, 4 * room))
    order.pooled = order.opened = 0
    if column.tables:
        _score_grid(column, ranking.int8_vector, rough)
    else:
        own = factors_of(ranking.int8_vector, column.width)[SQUARE] * ranking.squares
        for cell in range(0, column.cells, LANES):
            sums = to_floats(sum_tables(advance(column.centroid_codes, cell // LANES * size), tables, size))
            crosses = (sums * unit + offset) * load(column.centroid_scales, cell)
            store(rough, cell, crosses + load(column.centroid_biases, cell) + own)
        ranking.work += column.cells * size // LANES
    store(rough, column.cells, splat(GONE))
    if is_masked(view):
        for cell in range(column.cells):
            rough[cell] = rough[cell] if view.weights[cell] else GONE
    order.covered, order.stride = lowest_and_step(rough, column.cells)
    return order


@kernel
def _admit(order: Record, ranking: Record, limit: float) -> None:
    column = column_at(ranking.column)
    scores, cells = advance(order.pool_scores, order.pooled), advance(order.pool_cells, order.pooled)
    count = take_within(order.rough, column.cells, limit, scores, cells)
    if not column.tables:
        width, centroids, query, squares = column.width, column.centroids, ranking.int8_vector, ranking.squares
        for i in range(count):
            score = score_int8(int8_at(centroids, cells[i], width), query, width, squares)
            scores[i] = score + column.penalties[cells[i]]
        ranking.work += count * width
    store(scores, count, splat(GONE))
    order.pooled, order.covered = order.pooled + count, limit


@kernel
def next_wave(order: Record, ranking: Record, wanted: int) -> tuple[float, float]:
    """Choose about `wanted` of the best cells that are left. Returns the least and the most that they score."""
    if order.pooled - order.opened < wanted and order.covered < FAR:
        cells = column_at(ranking.column).cells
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
