"""What a join does with a pair that may be near: measure it, then merge two groups or update two lists.

Threads share one join. Groups are a union-find forest whose parents only ever get smaller, and a
point's list of neighbours has a lock.
"""

import math
from typing import Any

from numba import types

from nearcube.kernels.compiler import Record, inline, kernel
from nearcube.kernels.lanes import LANES
from nearcube.kernels.layout import COSINE, DOT, L2, column_at
from nearcube.kernels.memory import DOUBLES, FLOATS, I32, INTS, LONGS, Struct, advance, intrinsic, prefetch
from nearcube.kernels.quantization import square_of, vector_at
from nearcube.kernels.ranking import distance_between, record_hit

JOIN = Struct(
    {"radius": float, "parents": INTS},
    # In place of a group, each point may have k positions and distances, nearest first.
    {"k": int, "nearest": LONGS, "distances": DOUBLES, "locks": INTS},
    column=int,
    members=INTS,
    starts=INTS,
    margin=float,
    # How far each point still looks: a distance between int8 vectors, or a score under the dot metric.
    reaches=FLOATS,
)
join_at = JOIN.at
_CONTENT = -1


@intrinsic
def _swap_if(_: Any, place: Any, expected: Any, value: Any) -> Any:
    """In one step, write `value` if `expected` is there, and say whether it was."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        old, new = (builder.trunc(number, I32) for number in args[1:])
        return builder.extract_value(builder.cmpxchg(args[0], old, new, "acq_rel", "acquire"), 1)

    return types.boolean(place, types.int64, types.int64), emit


def reach_of(metric: int, distance: float) -> float:
    if metric == DOT:
        return 2 * distance + abs(distance) * 2e-6 + 1e-37
    return (distance if metric == L2 else math.sqrt(2 * distance)) * (1 + 1e-6)


_reach_of = inline(reach_of)


@inline
def label_of(join: Record, point: int) -> int:
    """Two points with one label have nothing to gain from each other, now or later."""
    if join.k:
        return _CONTENT if join.reaches[point] == 0 and column_at(join.column).metric != DOT else point
    parents = join.parents
    while parents[point] != point:
        above = parents[parents[point]]
        if above != parents[point]:
            parents[point] = above
        point = above
    return point


@kernel
def prefetch_point(join: Record, point: int) -> None:
    """Ask for what `link` reads first."""
    column, first, last = column_at(join.column), point * join.k, (point + 1) * join.k - 1
    prefetch(advance(join.locks, point))
    for place in (first, last):
        prefetch(advance(join.nearest, place))
        prefetch(advance(join.distances, place))
    for axis in range(0, min(column.dim + 1, 8 * LANES), LANES):
        prefetch(advance(vector_at(column, point), axis))


@inline
def _lists(join: Record, point: int, other: int) -> bool:
    listed = False
    for place in range(point * join.k, (point + 1) * join.k):
        listed |= join.nearest[place] == other
    return listed


@kernel
def _measure(column: Record, one: int, other: int) -> float:
    first = vector_at(column, one)
    square = square_of(column, first) if column.metric == COSINE else 0.0
    return distance_between(column, first, square, vector_at(column, other))


@kernel
def _enlist(join: Record, ranking: Record, point: int, other: int, distance: float) -> None:
    k = join.k
    ranking.rows, ranking.distances = advance(join.nearest, point * k), advance(join.distances, point * k)
    if distance > ranking.distances[k - 1]:
        return
    ranking.k, ranking.found, ranking.radius = k, k, math.inf
    while not _swap_if(advance(join.locks, point), 0, 1):
        pass
    record_hit(ranking, other, distance)
    join.reaches[point] = min(join.reaches[point], _reach_of(column_at(join.column).metric, ranking.distances[k - 1]))
    _swap_if(advance(join.locks, point), 1, 0)


@kernel
def link(join: Record, ranking: Record, one: int, other: int) -> None:
    """Take in a pair. `ranking` is this thread's to work in."""
    if label_of(join, one) == label_of(join, other) or _lists(join, one, other):
        return
    distance = _measure(column_at(join.column), one, other)
    if join.k:
        _enlist(join, ranking, one, other, distance)
        _enlist(join, ranking, other, one, distance)
        return
    while distance <= join.radius:
        one, other = label_of(join, one), label_of(join, other)
        if one == other or _swap_if(advance(join.parents, max(one, other)), max(one, other), min(one, other)):
            return
