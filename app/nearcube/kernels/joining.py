"""Joins a column with itself: each point visits a few cells, and each cell meets all its guests at once."""

import math

import numpy as np

from nearcube.kernels.backends import TILE_GROUPS, TILE_ROWS, multiply_tile
from nearcube.kernels.compiler import IntRows, Ints, Lanes, Pointer, Record, entry, inline, kernel
from nearcube.kernels.lanes import LANES, first_bit, load, maximum, store
from nearcube.kernels.layout import COSINE, DOT, ERROR, FACTORS_SIZE, SQUARE, UNIT, column_at
from nearcube.kernels.links import join_at, label_of, link, prefetch_point
from nearcube.kernels.memory import (
    BYTES,
    FLOATS,
    INTS,
    LINE,
    Struct,
    address,
    advance,
    as_bytes,
    as_floats,
    as_ints,
    keep_alive,
    pointer,
    prefetch,
)
from nearcube.kernels.panels import cross_terms, panel_factor, place_in_panel, score_centroids, whole_strips
from nearcube.kernels.quantization import LEAST_ERROR, factors_of, int8_at, prefetch_int8
from nearcube.kernels.ranking import RANKING, ranking_at, trust_at, whole_lines
from nearcube.kernels.selection import GONE, lowest_and_step, take_within, threshold

_TILE = TILE_GROUPS * LANES
_RANKING_SIZE = RANKING.size
# The points of a cell that are laid out in a panel at one time.
PIECE = 1024
# An exact cosine distance has its own rounding, which is this much as a distance between int8 vectors.
_GRAIN = 1e-7

_PIECE = Struct(
    hosts=INTS,
    count=int,
    at_home=int,
    trust=float,
    largest_error=float,
    panel=BYTES,
    reaches=FLOATS,
    scores=FLOATS,
    # The guests of the moment, their products with the hosts, and the pairs whose memory is on its way.
    guests=INTS,
    products=INTS,
    pending=INTS,
    ranking=int,
)
_piece_at, _PIECE_SIZE = _PIECE.at, _PIECE.size


@entry
def choose_cells(frame: int, points: Ints, assignments: Ints, wanted: int, chosen: IntRows) -> None:
    """List the `wanted` best cells for each point, or a few more, besides its own. Spare places get -1."""
    column, room = column_at(frame), chosen.shape[1]
    width, size = column.width, whole_strips(column.cells)
    scratch = np.empty(3 * size + 2 * LANES, np.float32)
    scores = pointer(scratch)
    taken, cells = advance(scores, size), as_ints(advance(scores, 2 * size + LANES))
    for i in range(len(points)):
        prefetch_int8(int8_at(column.int8_vectors, points[min(i + 1, len(points) - 1)], width), width)
        int8_vector = int8_at(column.int8_vectors, points[i], width)
        score_centroids(column.centroid_panel, column.cells, int8_vector, width, column.metric != DOT, scores)
        for cell in range(0, size, LANES):
            store(scores, cell, load(scores, cell) + load(column.penalties, cell))
        scores[assignments[i]] = GONE
        low, step = lowest_and_step(scores, size)
        count = take_within(scores, size, threshold(scores, size, wanted, low, step), taken, cells)
        for place in range(room):
            pointer(chosen)[i * room + place] = cells[place] if place < count else -1
    keep_alive(scratch)


@kernel
def _lay_out(join: Record, piece: Record) -> None:
    column, hosts, count = column_at(join.column), piece.hosts, piece.count
    width, piece.largest_error = column.width, 0.0
    for host in range(count):
        prefetch_int8(int8_at(column.int8_vectors, hosts[min(host + 8, count - 1)], width), width)
        int8_vector = int8_at(column.int8_vectors, hosts[host], width)
        place_in_panel(int8_vector, width, piece.panel, host)
        piece.largest_error = max(piece.largest_error, factors_of(int8_vector, width)[ERROR])
        # At home every host is a guest too, and so looks after its own reach.
        piece.reaches[host] = -GONE if piece.at_home else join.reaches[hosts[host]]


@inline
def _scores(piece: Record, row: int, group: int, width: int, factors: Pointer, squares: bool) -> Lanes:
    products = load(piece.products, group // _TILE * _TILE * TILE_ROWS + row * _TILE + group % _TILE)
    cross = cross_terms(products, panel_factor(piece.panel, group, width, UNIT), factors)
    return cross + panel_factor(piece.panel, group, width, SQUARE) + factors[SQUARE] if squares else cross


@inline
def _product_slack(piece: Record, factors: Pointer) -> float:
    """Under the dot metric, for each unit of a host's error. A length is at most 1 / LEAST_ERROR times its error."""
    slack: float = factors[ERROR] * (piece.trust * (2 / LEAST_ERROR) + 2.2)
    return slack


@kernel
def _first_reach(join: Record, piece: Record, row: int, factors: Pointer) -> float:
    """A reach that surely spans k others, from int8 scores alone. It spares links that later ones would displace."""
    column, scores, size = column_at(join.column), piece.scores, (piece.count + LANES - 1) // LANES * LANES
    for group in range(0, size, LANES):
        store(scores, group, _scores(piece, row, group, column.width, factors, column.metric != DOT))
    for spare in range(piece.count, size):
        scores[spare] = GONE
    low, step = lowest_and_step(scores, size)
    limit = threshold(scores, size, join.k + 1, low, step)
    if column.metric == DOT:
        reach: float = limit + piece.largest_error * _product_slack(piece, factors)
        return reach
    limit, error = max(limit, 0.0), piece.largest_error + factors[ERROR] + _GRAIN * (column.metric == COSINE)
    return math.sqrt(limit + error * (piece.trust * math.sqrt(limit) + 1.1 * error))


@kernel
def _meet(join: Record, piece: Record, rows: int) -> None:
    """Link the hosts with those of a few guests that the int8 vectors put within reach."""
    column, count, guests, pending = column_at(join.column), piece.count, piece.guests, piece.pending
    width, int8_vectors, squares, panel = column.width, column.int8_vectors, column.metric != DOT, piece.panel
    trust, reaches, found = np.float32(piece.trust), piece.reaches, 0
    for tile in range(0, count, _TILE):
        products = advance(piece.products, tile * TILE_ROWS)
        multiply_tile(int8_at(panel, tile, width), int8_vectors, guests, width, width + FACTORS_SIZE, products)
    for row in range(rows):
        guest = guests[row]
        factors = factors_of(int8_at(int8_vectors, guest, width), width)
        if piece.at_home and 0 < join.k < count:
            join.reaches[guest] = min(_first_reach(join, piece, row, factors), join.reaches[guest])
        own_reach, own_error = join.reaches[guest], np.float32(factors[ERROR] + _GRAIN * (column.metric == COSINE))
        for group in range(0, count, LANES):
            scores, errors = (
                _scores(piece, row, group, width, factors, squares),
                panel_factor(panel, group, width, ERROR),
            )
            reach = maximum(load(reaches, group), own_reach)
            if squares:
                errors += own_error
                mask = scores <= reach * (errors * trust + reach) + errors * errors * 1.1
            else:
                mask = scores <= errors * _product_slack(piece, factors) + reach
            while mask:
                host, mask = group + first_bit(mask), mask & (mask - 1)
                if host < count and label_of(join, guest) != label_of(join, piece.hosts[host]):
                    prefetch_point(join, guest)
                    prefetch_point(join, piece.hosts[host])
                    pending[found], found = row * PIECE + host, found + 1
    for i in range(found):
        host = pending[i] % PIECE
        link(join, ranking_at(piece.ranking), guests[pending[i] // PIECE], piece.hosts[host])
        reaches[host] = min(reaches[host], join.reaches[piece.hosts[host]])


@kernel
def _host(join: Record, piece: Record, guests: Pointer, guest_count: int) -> None:
    column, hosts, count = column_at(join.column), piece.hosts, piece.count
    alike = next_guest = met = 0
    while next_guest < guest_count:
        # Once the hosts all have one label, guests that share it are spared: copies then cost linear time.
        while alike < count and label_of(join, hosts[alike]) == label_of(join, hosts[0]):
            alike += 1
        rows = 0
        while rows < TILE_ROWS and next_guest < guest_count:
            guest, next_guest = guests[next_guest], next_guest + 1
            if alike < count or label_of(join, guest) != label_of(join, hosts[0]):
                coming = guests[min(next_guest + TILE_ROWS, guest_count) - 1]
                prefetch_int8(int8_at(column.int8_vectors, coming, column.width), column.width)
                prefetch(advance(join.reaches, coming))
                piece.guests[rows], rows = guest, rows + 1
        if rows:
            if not met:
                _lay_out(join, piece)
            _meet(join, piece, rows)
            met += rows


@entry
def visit_cells(frame: int, guests: Ints, guest_starts: Ints, at_home: bool) -> None:
    """Take the guests, listed cell after cell, to their cells in the join at that address."""
    join = join_at(frame)
    column, records = column_at(join.column), whole_lines(_PIECE_SIZE + _RANKING_SIZE)
    scratch = np.zeros(2 * LINE + records + PIECE * (column.width + FACTORS_SIZE + 8 + 8 * TILE_ROWS), np.int8)
    memory = whole_lines(address(pointer(scratch)))
    piece = _piece_at(memory)
    piece.ranking, piece.at_home, piece.trust = memory + _PIECE_SIZE, at_home, trust_at(column, join.margin)
    piece.panel = as_bytes(memory + records)
    piece.reaches = as_floats(int8_at(piece.panel, PIECE, column.width))
    piece.scores = advance(piece.reaches, PIECE)
    piece.products = as_ints(advance(piece.scores, PIECE))
    piece.pending = advance(piece.products, TILE_ROWS * PIECE)
    piece.guests = advance(piece.pending, TILE_ROWS * PIECE)
    for cell in range(len(guest_starts) - 1):
        for start in range(join.starts[cell], join.starts[cell + 1], PIECE):
            piece.hosts, piece.count = advance(join.members, start), min(PIECE, join.starts[cell + 1] - start)
            _host(
                join, piece, advance(pointer(guests), guest_starts[cell]), guest_starts[cell + 1] - guest_starts[cell]
            )
    keep_alive(scratch)
