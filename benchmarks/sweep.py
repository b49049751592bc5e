"""Find the search settings on either side of a recall, and read off the speed between them."""

import math
from collections.abc import Callable, Iterable
from typing import TypedDict


class Point(TypedDict):
    """One search setting, measured."""

    recall: float
    qps: float


def effort(step: int) -> int:
    """A ladder of whole numbers, each about 26% above the last."""
    return max(step + 1, round(2 ** (step / 3 + 1)))


def asked_recall(step: int) -> float:
    """Nearcube's ladder: each step asks for 26% fewer misses, from 0.5 up."""
    return round(1 - 2 ** (-step / 3 - 1), 5)


def bracket(probe: Callable[[int], Point], target: float, step: int, last: int, floor: float = 0) -> int | None:
    """The first step up to `last` that reaches the target, probed along with the step before it.

    Starts at `step`, so a right guess costs two probes. Gives up with None once a step that
    falls short is already slower than `floor`.
    """
    short, enough, stride = -1, last + 1, 1
    while enough - short > 1:
        step = min(max(step, short + 1), enough - 1)
        point = probe(step)
        if point["recall"] >= target:
            enough = step
        elif point["qps"] < floor:
            return None
        else:
            short = step
        if short >= 0 and enough <= last:
            step = (short + enough) // 2
        else:
            step += stride if step == short else -stride
            stride = min(2 * stride, 4)
    return enough if enough <= last else None


def frontier(points: Iterable[Point]) -> list[Point]:
    """The points that no other beats in both speed and recall, fastest first."""
    kept: list[Point] = []
    for point in sorted(points, key=lambda point: (-point["qps"], -point["recall"])):
        if not kept or point["recall"] > kept[-1]["recall"]:
            kept.append(point)
    return kept


def speed_at(points: Iterable[Point], target: float) -> float | None:
    """Queries per second at a recall, interpolated in the logarithm of speed. Never extrapolates."""
    before = None
    for point in frontier(points):
        if point["recall"] >= target:
            if before is None:
                return point["qps"]
            share = (target - before["recall"]) / (point["recall"] - before["recall"])
            return math.exp((1 - share) * math.log(before["qps"]) + share * math.log(point["qps"]))
        before = point
    return None
