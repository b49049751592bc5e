"""The entry points of search. A plan is the address of one view for each column, in row order."""

import math

import numpy as np

from nearcube.kernels.backends import TILE_GROUPS, TILE_ROWS, multiply_tile
from nearcube.kernels.compiler import (
    DoubleRows,
    Doubles,
    FloatRows,
    Floats,
    LongRows,
    Longs,
    Pointer,
    Record,
    entry,
    inline,
    kernel,
)
from nearcube.kernels.lanes import LANES, first_bit, load, store
from nearcube.kernels.layout import COSINE, ERROR, FACTORS_SIZE, SQUARE, UNIT, VIEW_SIZE, column_at, view_at
from nearcube.kernels.memory import LINE, address, advance, as_bytes, as_floats, as_ints, keep_alive, pointer
from nearcube.kernels.panels import cross_terms, panel_factor, place_in_panel
from nearcube.kernels.postings import postings_size, scan_sparse
from nearcube.kernels.probing import probe_cells, probe_size
from nearcube.kernels.quantization import factors_of, int8_at, prefetch_int8, vector_size
from nearcube.kernels.ranking import (
    enter_column,
    is_allowed,
    is_unbeatable,
    offer,
    ranking_at,
    ranking_size,
    refine,
    rescore,
    start_ranking,
    whole_lines,
)
from nearcube.settings import MAX_COORDINATE

# Probing follows at least this many neighbours in each column, whatever other columns or a radius allow.
FLOOR = 10
# Queries that share one pass over the int8 vectors.
BATCH = 128
_TILE = TILE_GROUPS * LANES
_CHUNK = 512
_FEWEST_FOR_TILES = 4
SKIPPED, GOAL, TRACE = range(3)


@kernel
def _allowed_positions(view: Record, start: int, positions: Pointer) -> int:
    """List the points to scan in the chunk that begins at `start`."""
    count = 0
    for place in range(start, min(start + _CHUNK, _scan_length(view))):
        position = view.matches[place] if address(view.matches) else place
        positions[count] = position
        count += is_allowed(view, position)
    return count


@inline
def _scan_length(view: Record) -> int:
    length: int = view.match_count if address(view.matches) else view.count
    return length


@inline
def _probes(view: Record) -> bool:
    return bool(address(view.weights))


@kernel
def _search_column(ranking: Record, view: Record, memory: int, most_work: float) -> bool:
    """Returns False if probing gave up."""
    enter_column(ranking, view, min(ranking.k, FLOOR) * _probes(view))
    if _probes(view):
        if not probe_cells(ranking, view, memory, most_work):
            return False
    else:
        for start in range(0, _scan_length(view), _CHUNK):
            if is_unbeatable(ranking):
                break
            refine(ranking, as_ints(memory), _allowed_positions(view, start, as_ints(memory)))
    rescore(ranking)
    return True


@inline
def _tiles_size(width: int) -> int:
    return BATCH * (width + FACTORS_SIZE) + 4 * (3 * BATCH + LANES + _TILE * TILE_ROWS + _CHUNK + TILE_ROWS)


@kernel
def _scan_together(rankings: int, spacing: int, queries: int, view: Record, memory: int) -> None:
    """Scan a column for several queries at once, reading each int8 vector once."""
    column = column_at(view.column)
    width, int8_vectors, panel = column.width, column.int8_vectors, as_bytes(memory)
    bounds = as_floats(int8_at(panel, BATCH, width))
    levers, errors, scores = advance(bounds, BATCH), advance(bounds, 2 * BATCH), advance(bounds, 3 * BATCH)
    products = as_ints(advance(scores, LANES))
    positions = advance(products, _TILE * TILE_ROWS)
    for query in range((queries + _TILE - 1) // _TILE * _TILE):
        ranking = ranking_at(rankings + min(query, queries - 1) * spacing)
        if query < queries:
            enter_column(ranking, view, 0)
        place_in_panel(ranking.int8_vector, width, panel, query)
        bounds[query] = ranking.bound if query < queries else -math.inf
        levers[query], errors[query] = ranking.trust * ranking.lever, ranking.own_error
    squares = np.float32(ranking_at(rankings).squares)
    for start in range(0, _scan_length(view), _CHUNK):
        count = _allowed_positions(view, start, positions)
        for spare in range(TILE_ROWS):
            positions[count + spare] = 0
        for first in range(0, count, TILE_ROWS):
            for coming in range(first + TILE_ROWS, min(first + 2 * TILE_ROWS, count)):
                prefetch_int8(int8_at(int8_vectors, positions[coming], width), width)
            for tile in range(0, queries, _TILE):
                some = advance(positions, first)
                multiply_tile(int8_at(panel, tile, width), int8_vectors, some, width, width + FACTORS_SIZE, products)
                for group in range(tile, tile + _TILE, LANES):
                    units, own = panel_factor(panel, group, width, UNIT), panel_factor(panel, group, width, SQUARE)
                    for row in range(min(TILE_ROWS, count - first)):
                        factors = factors_of(int8_at(int8_vectors, some[row], width), width)
                        cross = cross_terms(load(products, row * _TILE + group - tile), units, factors)
                        score, error = (own + factors[SQUARE]) * squares + cross, load(errors, group) + factors[ERROR]
                        mask = score - error * (error * (1.1 * squares) + load(levers, group)) <= load(bounds, group)
                        if mask:
                            store(scores, 0, score)
                        while mask:
                            lane, mask = first_bit(mask), mask & (mask - 1)
                            ranking = ranking_at(rankings + (group + lane) * spacing)
                            offer(ranking, some[row], scores[lane], factors)
                            bounds[group + lane] = -math.inf if is_unbeatable(ranking) else ranking.bound
                            levers[group + lane] = ranking.trust * ranking.lever
    for query in range(queries):
        rescore(ranking_at(rankings + query * spacing))


@kernel
def _working_size(plan: int, views: int) -> int:
    size = 4 * _CHUNK
    for number in range(views):
        size = max(size, probe_size(column_at(view_at(plan + number * VIEW_SIZE).column)))
    return size


@entry
def search_one(plan: int, views: int, query: Floats, radius: float, most_work: float, rows: Longs, out: Doubles) -> int:
    """Write a dense query's nearest rows and their distances, and return how many.

    -1 says that the query is yet to be checked, or that probing passed `most_work`.
    """
    if not views:
        return -1
    first, k = column_at(view_at(plan).column), len(rows)
    if len(query) != first.dim or not first.dim:
        return -1
    size = ranking_size(first.width, k)
    scratch = np.empty(LINE + size + _working_size(plan, views), np.int8)
    memory = whole_lines(address(pointer(scratch)))
    ranking = start_ranking(memory, first, pointer(query), k, radius, pointer(rows), pointer(out))
    found = -1
    if ranking.query_square <= MAX_COORDINATE**2 and (ranking.query_square or first.metric != COSINE):
        done = True
        for number in range(views):
            done = done and _search_column(ranking, view_at(plan + number * VIEW_SIZE), memory + size, most_work)
        found = ranking.found if done else -1
    keep_alive(scratch)
    return found


@kernel
def _start_batch(
    rankings: int, first: Record, vector: Pointer, radius: float, lessons: DoubleRows, rows: LongRows, out: DoubleRows
) -> None:
    count, k = rows.shape
    for query in range(count):
        memory, answer = rankings + query * ranking_size(first.width, k), advance(pointer(rows), query * k)
        ranking = start_ranking(memory, first, vector, k, radius, answer, advance(pointer(out), query * k))
        vector = advance(vector, vector_size(first, vector))
        if len(lessons) and lessons[query, SKIPPED] >= 0:
            own = int8_at(first.int8_vectors, int(lessons[query, SKIPPED]), first.width)
            ranking.skipped = as_bytes(factors_of(own, first.width))
        if lessons.shape[1] > TRACE:
            ranking.goal = lessons[query, GOAL]
            ranking.trace = advance(pointer(lessons), query * lessons.shape[1] + TRACE)


@kernel
def _end_batch(rankings: int, size: int, count: int) -> float:
    work = 0.0
    for query in range(count):
        ranking = ranking_at(rankings + query * size)
        for place in range(ranking.found, ranking.k):
            ranking.rows[place], ranking.distances[place] = -1, math.inf
        work += ranking.work
    return work


@entry
def search_dense(
    plan: int, views: int, queries: FloatRows, radius: float, lessons: DoubleRows, rows: LongRows, out: DoubleRows
) -> float:
    """Search for up to `BATCH` checked queries, and return the work done, roughly in bytes read.

    `lessons` is for calibration. It is empty, or has for each query a position in the first column
    whose equals it ignores (or -1), and then perhaps its goal and room for its trace.
    """
    first, (count, k) = column_at(view_at(plan).column), rows.shape
    size = ranking_size(first.width, k)
    scratch = np.empty(LINE + count * size + max(_working_size(plan, views), _tiles_size(first.width)), np.int8)
    rankings = whole_lines(address(pointer(scratch)))
    _start_batch(rankings, first, pointer(queries), radius, lessons, rows, out)
    for number in range(views):
        view = view_at(plan + number * VIEW_SIZE)
        if _probes(view) or count < _FEWEST_FOR_TILES:
            for query in range(count):
                _search_column(ranking_at(rankings + query * size), view, rankings + count * size, math.inf)
        else:
            _scan_together(rankings, size, count, view, rankings + count * size)
    work = _end_batch(rankings, size, count)
    keep_alive(scratch)
    return work


@entry
def search_sparse(
    plan: int, views: int, queries: FloatRows, radius: float, lessons: DoubleRows, rows: LongRows, out: DoubleRows
) -> float:
    """As `search_dense`. A query for which the cells cannot vouch is answered by the lists."""
    first, (count, k) = column_at(view_at(plan).column), rows.shape
    size, working = ranking_size(first.width, k), max(_working_size(plan, views), postings_size(queries.size // 2))
    scratch = np.empty(LINE + count * size + working, np.int8)
    rankings = whole_lines(address(pointer(scratch)))
    _start_batch(rankings, first, pointer(queries), radius, lessons, rows, out)
    for number in range(views):
        view, memory = view_at(plan + number * VIEW_SIZE), rankings + count * size
        for query in range(count):
            ranking = ranking_at(rankings + query * size)
            if not (_probes(view) and _search_column(ranking, view, memory, ranking.work + view.most_work)):
                scan_sparse(ranking, view, memory)
    work = _end_batch(rankings, size, count)
    keep_alive(scratch)
    return work
