"""One query's running answer: candidates are cut by their int8 vectors, and the last few ranked exactly.

A *score* is a squared distance between int8 vectors, or -2 <q, x> under the dot metric. Each comes with
a slack within which the true value lies. The k best scores plus slack give a bound, and whatever
could be within it waits to be rescored on the stored vectors.
"""

import math

import numpy as np

from nearcube.kernels.compiler import Pointer, Record, inline, kernel
from nearcube.kernels.lanes import LANES, load, splat, store, to_doubles, total, where
from nearcube.kernels.layout import BYTE_SUM, COSINE, DOT, ERROR, FAR, L2, PAIR_WORK, SQUARE, column_at
from nearcube.kernels.memory import (
    BYTES,
    DOUBLES,
    FLOATS,
    INTS,
    LINE,
    LONGS,
    Struct,
    address,
    advance,
    as_bytes,
    as_doubles,
    as_floats,
    as_ints,
    as_longs,
    prefetch,
)
from nearcube.kernels.pairs import from_product, sparse_distance
from nearcube.kernels.quantization import (
    LEAST_ERROR,
    factors_of,
    int8_at,
    prefetch_int8,
    quantize,
    score_int8,
    square_of,
    vector_at,
    vector_size,
)

RANKING = Struct(
    query=FLOATS,
    query_square=float,
    k=int,
    radius=float,
    # The exact answer so far, nearest first.
    rows=LONGS,
    distances=DOUBLES,
    found=int,
    # Calibration leaves out the points that have this int8 vector.
    skipped=BYTES,
    work=float,
    # Calibration also has each wave traced, until k points within the true k-th distance are found.
    trace=DOUBLES,
    goal=float,
    waves=int,
    # The rest starts again in each column.
    column=int,
    int8_vector=BYTES,
    values=FLOATS,
    origin=float,
    # 1 where scores hold squared lengths, 0 under the dot metric.
    squares=float,
    own_error=float,
    trust=float,
    lever=float,
    # The score that the exact answer and the radius leave room for, and the one that candidates must meet.
    outer=float,
    bound=float,
    # The best `floor` are followed even beyond `outer`, since probing was calibrated on them.
    floor=int,
    # The k best by score plus slack, in order, and the cost at which probing found each. Unused
    # scores are inf, and the one before the first is -inf.
    best=INTS,
    best_scores=FLOATS,
    best_times=FLOATS,
    best_count=int,
    time=float,
    waiting=INTS,
    waiting_scores=FLOATS,
    waiting_count=int,
)
ranking_at, _RANKING_SIZE = RANKING.at, RANKING.size
# No margin proves anything about a projection; this one is eight standard errors at the least.
_SUREST_PROJECTION = 16.0


@inline
def whole_lines(size: int) -> int:
    return (size + LINE - 1) // LINE * LINE


@inline
def _best_room(k: int) -> int:
    """Whole vectors for k, after one more that a shift can read from."""
    return (k + 2 * LANES - 1) // LANES * LANES


@inline
def _waiting_room(k: int) -> int:
    return 4 * k + 240


@inline
def ranking_size(width: int, k: int) -> int:
    return whole_lines(whole_lines(_RANKING_SIZE) + 5 * width + LINE + 12 * _best_room(k) + 8 * _waiting_room(k))


@kernel
def start_ranking(
    memory: int, column: Record, query: Pointer, k: int, radius: float, rows: Pointer, distances: Pointer
) -> Record:
    """Set a ranking up in `ranking_size` bytes at `memory`, to write its answer in `rows` and `distances`."""
    ranking, width = ranking_at(memory), column.width
    ranking.query, ranking.query_square = query, square_of(column, query)
    ranking.k, ranking.radius, ranking.rows, ranking.distances = k, radius, rows, distances
    ranking.found, ranking.work, ranking.skipped = 0, 0.0, as_bytes(0)
    ranking.trace, ranking.waves = as_doubles(0), 0
    ranking.values = as_floats(memory + whole_lines(_RANKING_SIZE))
    ranking.int8_vector = as_bytes(advance(ranking.values, width))
    ranking.best = as_ints(advance(ranking.int8_vector, width + 2 * LINE))
    ranking.best_scores = as_floats(advance(ranking.best, _best_room(k)))
    ranking.best_times = advance(ranking.best_scores, _best_room(k))
    ranking.waiting_scores = advance(ranking.best_times, _best_room(k) - LANES)
    ranking.waiting = as_ints(advance(ranking.waiting_scores, _waiting_room(k)))
    return ranking


@inline
def _tighten(ranking: Record) -> None:
    scores = ranking.best_scores
    ranking.bound = bound = min(max(ranking.outer, scores[ranking.floor - 1]), scores[ranking.k - 1], FAR)
    if ranking.squares:
        ranking.lever = math.sqrt(max(bound, 0.0))


@kernel
def _update_outer(ranking: Record) -> None:
    metric = column_at(ranking.column).metric
    distance = ranking.distances[ranking.k - 1] if ranking.found == ranking.k else ranking.radius
    if metric == L2:
        score = distance * distance
    elif metric == COSINE:
        score = 2 * distance + 1e-14
    else:
        score = 2 * (distance + ranking.origin) / math.sqrt(ranking.query_square or 1.0)
    ranking.outer = max(min(score + abs(score) * 1e-6, FAR), -FAR)
    _tighten(ranking)


@inline
def trust_at(column: Record, margin: float) -> float:
    """How far a score may be off, for each unit of its int8 vectors' error and of their distance."""
    if not column.dim:
        # A projection's error dwarfs the rounding. It grows with the lengths, for which the errors stand in.
        return min(margin, _SUREST_PROJECTION) / (LEAST_ERROR * math.sqrt(2 * column.width))
    # Rounding errors point in random directions, so only 1/sqrt(width) of one tends to count.
    # Narrow vectors get more room than that, since they cost next to nothing to rescore.
    return 2 * min(1.0, margin / math.sqrt(min(column.dim, column.width)))


@kernel
def enter_column(ranking: Record, view: Record, floor: int) -> None:
    column = column_at(view.column)
    metric, query = column.metric, ranking.query
    ranking.column, ranking.floor, ranking.squares = view.column, floor, metric != DOT
    ranking.best_count, ranking.waiting_count, ranking.time = 0, 0, 0.0
    ranking.best_scores[-1] = -math.inf
    for start in range(0, ranking.k, LANES):
        store(ranking.best_scores, start, splat(np.float32(math.inf)))
    gain = 1.0 if metric == L2 else 1 / math.sqrt(ranking.query_square or 1.0)
    quantize(column, query, gain, ranking.squares, ranking.values, ranking.int8_vector)
    ranking.trust = trust_at(column, view.margin)
    error = factors_of(ranking.int8_vector, column.width)[ERROR]
    ranking.own_error = error * ranking.squares
    if metric == DOT:
        ranking.lever = 1 + error + error / LEAST_ERROR
        origin = rounding = 0.0
        for axis in range(column.dim):
            origin += query[axis] * column.centre[axis]
            rounding += abs(query[axis] * column.centre[axis])
        ranking.origin = origin + rounding * 1e-11
    _update_outer(ranking)


@inline
def is_unbeatable(ranking: Record) -> bool:
    """Whether k points at distance 0 are already known."""
    return bool(ranking.found == ranking.k and ranking.squares and ranking.distances[ranking.k - 1] == 0)


@kernel
def exact_distance(metric: int, query: Pointer, query_square: float, vector: Pointer, dim: int) -> float:
    sums, whole = splat(0.0), dim - dim % LANES
    if metric == L2:
        for axis in range(0, whole, LANES):
            gaps = to_doubles(load(query, axis)) - to_doubles(load(vector, axis))
            sums += gaps * gaps
        square = total(sums)
        for axis in range(whole, dim):
            square += (np.float64(query[axis]) - np.float64(vector[axis])) ** 2
        return math.sqrt(square)
    # Summed in the order of `square_length`, so that a vector is at exactly 0 from itself.
    squares = sums
    for axis in range(0, whole, LANES):
        values = to_doubles(load(vector, axis))
        sums += to_doubles(load(query, axis)) * values
        squares += values * values
    product, square = total(sums), total(squares)
    for axis in range(whole, dim):
        product += np.float64(query[axis]) * np.float64(vector[axis])
        square += np.float64(vector[axis]) * np.float64(vector[axis])
    return from_product(metric, product, square, query_square)


@inline
def distance_between(column: Record, query: Pointer, query_square: float, vector: Pointer) -> float:
    if column.dim:
        return exact_distance(column.metric, query, query_square, vector, column.dim)
    return sparse_distance(column.metric, as_longs(query), query_square, as_longs(vector))


@kernel
def record_hit(ranking: Record, row: int, distance: float) -> None:
    rows, distances = ranking.rows, ranking.distances
    place = ranking.found
    while place and (distances[place - 1] > distance or (distances[place - 1] == distance and rows[place - 1] > row)):
        place -= 1
    if place == ranking.k or distance > ranking.radius or (place and rows[place - 1] == row):
        return
    ranking.found = min(ranking.found + 1, ranking.k)
    for later in range(ranking.found - 1, place, -1):
        rows[later], distances[later] = rows[later - 1], distances[later - 1]
    rows[place], distances[place] = row, distance


@kernel
def _drop_hopeless(ranking: Record) -> None:
    waiting, scores, limit, kept = ranking.waiting, ranking.waiting_scores, min(ranking.bound, ranking.outer), 0
    for i in range(ranking.waiting_count):
        waiting[kept], scores[kept] = waiting[i], scores[i]
        kept += scores[i] <= limit
    ranking.waiting_count = kept


@kernel
def rescore(ranking: Record) -> None:
    """Rank the waiting candidates on their stored vectors."""
    _drop_hopeless(ranking)
    column, waiting, count = column_at(ranking.column), ranking.waiting, ranking.waiting_count
    dim = column.dim
    ahead = min(2 + 1024 // (dim or 256), count)
    for coming in range(count + ahead):
        if coming < count:
            prefetch(advance(column.rows, waiting[coming]))
            vector = vector_at(column, waiting[coming])
            for axis in range(0, (dim or 2 * LANES) + LANES - 1, LANES):
                prefetch(advance(vector, axis))
        if coming >= ahead:
            position = waiting[coming - ahead]
            distance = distance_between(column, ranking.query, ranking.query_square, vector_at(column, position))
            record_hit(ranking, column.rows[position], distance)
    ranking.work += count * (dim * 8 or (vector_size(column, ranking.query) + 16) * PAIR_WORK)
    ranking.waiting_count = 0
    _update_outer(ranking)


@inline
def _insert_best(ranking: Record, position: int, score: float) -> bool:
    """Put a point in order among the best, unless it is there: a point in two buckets comes twice."""
    best, scores, times = ranking.best, ranking.best_scores, ranking.best_times
    first = last = min(ranking.best_count, ranking.k - 1) // LANES * LANES
    while first and scores[first - 1] >= score:
        first -= LANES
    for start in range(first, last + 1, LANES):
        if (load(best, start) == position) & (load(scores, start) == score):
            return False
    # Whole vectors move up a lane, since a loop over single places would end on a mispredicted branch.
    for start in range(last, first - 1, -LANES):
        kept = load(scores, start) <= score
        fresh = (kept << 1 | (scores[start - 1] <= score)) & ~kept
        store(best, start, where(kept, load(best, start), where(fresh, position, load(best, start - 1))))
        store(times, start, where(kept, load(times, start), where(fresh, ranking.time, load(times, start - 1))))
        store(scores, start, where(kept, load(scores, start), where(fresh, score, load(scores, start - 1))))
    ranking.best_count = min(ranking.best_count + 1, ranking.k)
    _tighten(ranking)
    return True


@inline
def is_skipped(ranking: Record, factors: Pointer) -> bool:
    skipped = as_floats(ranking.skipped)
    return bool(address(skipped) != 0 and factors[SQUARE] == skipped[SQUARE] and factors[BYTE_SUM] == skipped[BYTE_SUM])


@kernel
def offer(ranking: Record, position: int, score: float, factors: Pointer) -> None:
    """Take in a candidate whose score, less its slack, meets the bound."""
    if is_skipped(ranking, factors):
        return
    error = factors[ERROR] + ranking.own_error
    lever = math.sqrt(max(score, 0.0)) if ranking.squares else ranking.lever
    slack = error * (ranking.trust * lever + 1.1 * ranking.squares * error)
    high = float(np.float32(score + slack))
    if high <= ranking.best_scores[ranking.k - 1] and not _insert_best(ranking, position, high):
        return
    ranking.waiting[ranking.waiting_count] = position
    ranking.waiting_scores[ranking.waiting_count] = score - slack
    ranking.waiting_count += 1
    if ranking.waiting_count == _waiting_room(ranking.k):
        _drop_hopeless(ranking)
        if 2 * ranking.waiting_count > _waiting_room(ranking.k):
            rescore(ranking)


@kernel
def refine(ranking: Record, positions: Pointer, count: int) -> None:
    """Score candidates by their int8 vectors, and offer those that may be among the nearest."""
    column = column_at(ranking.column)
    width, int8_vectors, query, squares = column.width, column.int8_vectors, ranking.int8_vector, ranking.squares
    ahead = min(count, 2 + 4096 // width)
    for i in range(ahead):
        prefetch_int8(int8_at(int8_vectors, positions[i], width), width)
    for i in range(count):
        if i + ahead < count:
            prefetch_int8(int8_at(int8_vectors, positions[i + ahead], width), width)
        int8_vector = int8_at(int8_vectors, positions[i], width)
        factors, score = factors_of(int8_vector, width), score_int8(int8_vector, query, width, squares)
        error = factors[ERROR] + ranking.own_error
        if score - error * (ranking.trust * ranking.lever + 1.1 * squares * error) <= ranking.bound:
            offer(ranking, positions[i], score, factors)
    ranking.work += count * (2 * width + 256)


@inline
def is_allowed(view: Record, position: int) -> bool:
    byte, bit = position >> 3, position & 7
    alive = view.alive[byte] if address(view.alive) else -1
    chosen = view.chosen[byte] if address(view.chosen) else -1
    return bool((alive & chosen) >> bit & 1)


@inline
def is_masked(view: Record) -> bool:
    return bool(address(view.alive) or address(view.chosen))
