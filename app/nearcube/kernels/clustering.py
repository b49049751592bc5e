"""The steps of k-means over the cells, and the blocks of their points' sign codes.

`members` lists positions cell after cell, and cell c has `members[starts[c]:starts[c + 1]]`. Each
entry point works on the cells from `first` to `last`, so that threads can share a job.
"""

import math

import numpy as np

from nearcube.kernels.backends import TILE_GROUPS, TILE_ROWS, multiply_tile
from nearcube.kernels.compiler import ByteRows, Flags, Floats, Ints, Pointer, entry, inline
from nearcube.kernels.lanes import LANES, load, magnitude, splat, store, to_floats, total, where
from nearcube.kernels.layout import BLOCK_EXTRA, DOT, FACTORS_SIZE, FAR, SQUARE, UNIT, column_at
from nearcube.kernels.memory import advance, as_floats, as_ints, keep_alive, pointer
from nearcube.kernels.panels import cross_terms, panel_factor, place_in_panel, score_centroids, whole_strips
from nearcube.kernels.quantization import factors_of, int8_at, prefetch_int8, round_to_int8, score_int8
from nearcube.kernels.selection import lowest_and_step, take_within, threshold

_TILE = TILE_GROUPS * LANES


@entry
def group_by_cell(cells: Ints, starts: Ints, members: Ints) -> None:
    """A counting sort of the places in `cells`, leaving out those that hold -1."""
    filled = starts.copy()
    for place in range(len(cells)):
        if cells[place] >= 0:
            pointer(members)[filled[cells[place]]] = place
            filled[cells[place]] += 1


@inline
def _member(int8_vectors: Pointer, width: int, members: Ints, place: int) -> Pointer:
    prefetch_int8(int8_at(int8_vectors, members[min(place + 8, len(members) - 1)], width), width)
    return int8_at(int8_vectors, members[place], width)


@entry
def average_cells(
    int8_vectors: ByteRows,
    members: Ints,
    starts: Ints,
    held_out: Flags,
    centroids: ByteRows,
    spreads: Floats,
    first: int,
    last: int,
) -> None:
    """Write each cell's centroid as an int8 vector, and its points' mean squared distance from it."""
    width = int8_vectors.shape[1] - FACTORS_SIZE
    scratch = np.empty(width, np.float32)
    sums = pointer(scratch)
    for cell in range(first, last):
        scratch[:] = 0
        count = squares = 0.0
        for place in range(starts[cell], starts[cell + 1]):
            int8_vector = _member(pointer(int8_vectors), width, members, place)
            # A held-out point counts only where it is alone.
            factors, weight = factors_of(int8_vector, width), 1e-6 if held_out[members[place]] else 1.0
            unit = np.float32(factors[UNIT] * weight)
            for axis in range(0, width, LANES):
                store(sums, axis, to_floats(load(int8_vector, axis)) * unit + load(sums, axis))
            count, squares = count + weight, squares + weight * factors[SQUARE]
        for axis in range(0, width, LANES):
            store(sums, axis, load(sums, axis) * (1 / count))
        centroid = int8_at(pointer(centroids), cell, width)
        round_to_int8(sums, width, centroid)
        pointer(spreads)[cell] = max(squares / count - factors_of(centroid, width)[SQUARE], 0.0)
    keep_alive(scratch)


@entry
def reassign(
    int8_vectors: ByteRows,
    members: Ints,
    starts: Ints,
    centroids: ByteRows,
    centroid_panel: ByteRows,
    reach: int,
    aside: float,
    assignments: Ints,
    costs: Floats,
    first: int,
    last: int,
) -> None:
    """Give each point the nearest of the `reach` centroids around its cell's.

    With `aside` above 0, give it a second cell instead. The queries that miss a point's own cell lie
    along its offset from that centroid, so the offset from the second centroid is penalised along it too.
    `costs` gets that cell's cost in units of the point's squared distance from its own centroid.
    """
    width, cells = int8_vectors.shape[1] - FACTORS_SIZE, len(centroids)
    size = whole_strips(cells)
    floats = np.empty(2 * size + 2 * LANES + 3 * _TILE, np.float32)
    ints = np.empty(size + 2 * LANES + _TILE * (TILE_ROWS + 1), np.int32)
    tile = np.zeros((_TILE, int8_vectors.shape[1]), np.int8)
    scores, near, panel = pointer(floats), pointer(ints), pointer(tile)
    gaps, winners = advance(scores, size), advance(near, size + 2 * LANES)
    best, products = advance(gaps, size + 2 * LANES), advance(winners, _TILE)
    own = advance(best, _TILE)
    for cell in range(first, last):
        centroid = int8_at(pointer(centroids), cell, width)
        score_centroids(pointer(centroid_panel), cells, centroid, width, 1.0, scores)
        scores[cell] = math.inf
        low, step = lowest_and_step(scores, size)
        limit = threshold(scores, size, reach, low, step) if cells > reach else FAR
        count = take_within(scores, size, limit, gaps, near)
        store(near, count, splat(np.int32(cell)))
        for start in range(starts[cell], starts[cell + 1], _TILE):
            points = min(_TILE, starts[cell + 1] - start)
            for lane in range(points):
                int8_vector = _member(pointer(int8_vectors), width, members, start + lane)
                place_in_panel(int8_vector, width, panel, lane)
                own[lane] = max(
                    score_int8(int8_vector, centroid, width, 1.0), 1e-6 * factors_of(int8_vector, width)[SQUARE], 1e-30
                )
                own[_TILE + lane] = math.sqrt(aside / own[lane]) / 2
                best[lane], winners[lane] = (FAR, -1) if aside else (own[lane], cell)
            for some in range(0, count, TILE_ROWS):
                multiply_tile(panel, pointer(centroids), advance(near, some), width, width + FACTORS_SIZE, products)
                for group in range(0, points, LANES):
                    units, squares = panel_factor(panel, group, width, UNIT), panel_factor(panel, group, width, SQUARE)
                    least, winner = load(best, group), load(winners, group)
                    for row in range(min(TILE_ROWS, count - some)):
                        factors = factors_of(int8_at(pointer(centroids), near[some + row], width), width)
                        cost = (
                            cross_terms(load(products, row * _TILE + group), units, factors) + squares + factors[SQUARE]
                        )
                        along = (load(own, group) + cost - gaps[some + row]) * load(own, _TILE + group)
                        cost += along * along
                        better = cost < least
                        least, winner = where(better, cost, least), where(better, near[some + row], winner)
                    store(best, group, least)
                    store(winners, group, winner)
            for lane in range(points):
                pointer(assignments)[members[start + lane]] = winners[lane]
                pointer(costs)[members[start + lane]] = best[lane] / own[lane]
    keep_alive((floats, ints, tile))


@entry
def encode_cells(frame: int, members: Ints, starts: Ints, anchors: ByteRows, first: int, last: int) -> None:
    """Fill the column's blocks. A code is the signs of a point's offset from its cell's anchor.

    With r that offset and u its signs, <v, r> is estimated without bias by <v, u> |r|² / <r, u>
    (the RaBitQ estimator). That last ratio is the slot's scale; the bias holds all that needs no query.
    One anchor may serve all the cells.
    """
    column = column_at(frame)
    width, axes = column.width, column.code_axes
    stride, squares = 2 * axes + BLOCK_EXTRA, column.metric != DOT
    for cell in range(first, last):
        anchor, size = int8_at(pointer(anchors), cell % len(anchors), width), starts[cell + 1] - starts[cell]
        anchor_unit, terms, largest = factors_of(anchor, width)[UNIT], np.empty((size, 3)), 1e-35
        for i in range(size):
            int8_vector, slot = (
                _member(column.int8_vectors, width, members, starts[cell] + i),
                column.cell_starts[cell] + i,
            )
            unit, code = (
                factors_of(int8_vector, width)[UNIT],
                advance(column.blocks, (slot >> 4) * stride + (slot & 15)),
            )
            lengths = overlaps = pulls = splat(np.float32(0))
            for axis in range(0, width, LANES):
                fixed = to_floats(load(anchor, axis)) * anchor_unit
                offset = to_floats(load(int8_vector, axis)) * unit - fixed
                lengths += offset * offset
                if axis < axes:
                    negative = offset < 0
                    code[2 * axis], code[2 * axis + LANES] = ~negative, ~negative >> 8
                    overlaps += magnitude(offset)
                    pulls += where(negative, fixed * -1, fixed)
            scale = total(lengths) / (total(overlaps) + 1e-35)
            terms[i, 0], terms[i, 1], terms[i, 2], largest = total(lengths), total(pulls), scale, max(largest, scale)
        column.cell_scales[cell] = step = largest / 255
        for i in range(size):
            # Rounding a scale up can only make a near point look nearer.
            slot, steps = column.cell_starts[cell] + i, min(math.ceil(terms[i, 2] / step), 255)
            extra = advance(column.blocks, (slot >> 4) * stride + 2 * axes)
            as_floats(extra)[slot & 15] = squares * (terms[i, 0] + 2 * steps * step * terms[i, 1])
            as_ints(extra)[LANES + (slot & 15)] = members[starts[cell] + i] << 8 | steps
