"""Joins a segment with itself: each point visits a few cells, and each cell meets all its guests at once."""

import numpy as np

from nearcube.kernels.compiler import IntRows, Ints, Pointer, Record, entry, inline, kernel
from nearcube.kernels.copies import (
    LEAST_ERROR,
    copy_at,
    cross_terms,
    facts_of,
    panel_fact,
    place_in_panel,
    prefetch_copy,
)
from nearcube.kernels.forms import TILE_GROUPS, TILE_ROWS, multiply_tile
from nearcube.kernels.lanes import LANES, first_bit, load, maximum, store
from nearcube.kernels.layout import COSINE, DOT, ERROR, FACTS_SIZE, SQUARE, UNIT, segment_at
from nearcube.kernels.links import join_at, label_of, link
from nearcube.kernels.memory import LINE, address, advance, as_bytes, as_floats, as_ints, keep_alive, pointer, prefetch
from nearcube.kernels.probing import score_means, whole_strips
from nearcube.kernels.ranking import RANKING, ranking_at, trust_at, whole_lines
from nearcube.kernels.selection import GONE, lowest_and_step, take_within, threshold

_TILE = TILE_GROUPS * LANES
_RANKING_SIZE = RANKING.size
# The points of a cell that are laid out in a panel at one time.
PIECE = 512


@entry
def choose_cells(frame: int, points: Ints, homes: Ints, wanted: int, chosen: IntRows) -> None:
    """List the `wanted` best cells for each point, or a few more, besides its own. Spare places get -1."""
    segment, room = segment_at(frame), chosen.shape[1]
    width, size = segment.width, whole_strips(segment.cells)
    scratch = np.empty(3 * size + 2 * LANES, np.float32)
    scores = pointer(scratch)
    taken, cells = advance(scores, size), as_ints(advance(scores, 2 * size + LANES))
    for i in range(len(points)):
        prefetch_copy(copy_at(segment.copies, points[min(i + 1, len(points) - 1)], width), width)
        copy = copy_at(segment.copies, points[i], width)
        score_means(segment.mean_panel, segment.cells, copy, width, segment.metric != DOT, scores)
        for cell in range(0, size, LANES):
            store(scores, cell, load(scores, cell) + load(segment.penalties, cell))
        scores[homes[i]] = GONE
        low, step = lowest_and_step(scores, size)
        count = take_within(scores, size, threshold(scores, size, wanted, low, step), taken, cells)
        for place in range(room):
            pointer(chosen)[i * room + place] = cells[place] if place < count else -1
    keep_alive(scratch)


@inline
def _piece_size(width: int) -> int:
    return LINE + whole_lines(_RANKING_SIZE) + PIECE * (width + FACTS_SIZE + 4) + 4 * TILE_ROWS * (_TILE + 1)


@kernel
def _host(join: Record, hosts: Pointer, count: int, guests: Pointer, guest_count: int, memory: int) -> None:
    """Link a piece of a cell with those of its guests that the copies put within reach."""
    segment = segment_at(join.segment)
    width, copies, squares = segment.width, segment.copies, segment.metric != DOT
    ranking, panel = ranking_at(memory), as_bytes(memory + whole_lines(_RANKING_SIZE))
    reaches = as_floats(copy_at(panel, PIECE, width))
    products = as_ints(advance(reaches, PIECE))
    some = advance(products, TILE_ROWS * _TILE)
    trust = np.float32(trust_at(segment, join.margin))
    # An exact cosine distance has its own rounding.
    grain = np.float32(1e-7 * (segment.metric == COSINE))
    placed = alike = next_guest = 0
    while next_guest < guest_count:
        # Once the hosts all have one label, guests that share it are spared: copies then cost linear time.
        while alike < count and label_of(join, hosts[alike]) == label_of(join, hosts[0]):
            alike += 1
        rows = 0
        while rows < TILE_ROWS and next_guest < guest_count:
            guest, next_guest = guests[next_guest], next_guest + 1
            if alike < count or label_of(join, guest) != label_of(join, hosts[0]):
                coming = guests[min(next_guest + TILE_ROWS, guest_count) - 1]
                prefetch_copy(copy_at(copies, coming, width), width)
                prefetch(advance(join.reaches, coming))
                some[rows], rows = guest, rows + 1
        if not rows:
            return
        for spare in range(rows, TILE_ROWS):
            some[spare] = some[0]
        while placed < count:
            prefetch_copy(copy_at(copies, hosts[min(placed + 8, count - 1)], width), width)
            place_in_panel(copy_at(copies, hosts[placed], width), width, panel, placed)
            reaches[placed], placed = join.reaches[hosts[placed]], placed + 1
        for tile in range(0, count, _TILE):
            multiply_tile(copy_at(panel, tile, width), copies, some, width, width + FACTS_SIZE, products)
            for group in range(tile, min(tile + _TILE, count), LANES):
                units, own = panel_fact(panel, group, width, UNIT), panel_fact(panel, group, width, SQUARE)
                errors, filled = panel_fact(panel, group, width, ERROR) + grain, (1 << min(count - group, LANES)) - 1
                for row in range(rows):
                    facts = facts_of(copy_at(copies, some[row], width), width)
                    cross = cross_terms(load(products, row * _TILE + group - tile), units, facts)
                    reach = maximum(load(reaches, group), join.reaches[some[row]])
                    if squares:
                        error = errors + facts[ERROR]
                        mask = cross + own + facts[SQUARE] <= reach * (error * trust + reach) + error * error * 1.1
                    else:
                        # A copy is at most 1 / LEAST_ERROR times as long as its error.
                        mask = cross <= errors * (facts[ERROR] * (trust * (2 / LEAST_ERROR) + 2.2)) + reach
                    mask &= filled
                    while mask:
                        host, mask = group + first_bit(mask), mask & (mask - 1)
                        link(join, ranking, some[row], hosts[host])
                        reaches[host] = join.reaches[hosts[host]]


@entry
def visit_cells(frame: int, guests: Ints, guest_starts: Ints) -> None:
    """Take the guests, listed cell after cell, to their cells in the join at that address."""
    join = join_at(frame)
    scratch = np.zeros(_piece_size(segment_at(join.segment).width), np.int8)
    memory = whole_lines(address(pointer(scratch)))
    for cell in range(len(guest_starts) - 1):
        first, last = guest_starts[cell], guest_starts[cell + 1]
        for start in range(join.starts[cell], join.starts[cell + 1], PIECE):
            count = min(PIECE, join.starts[cell + 1] - start)
            _host(join, advance(join.members, start), count, advance(pointer(guests), first), last - first, memory)
    keep_alive(scratch)
