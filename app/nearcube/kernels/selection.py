"""Picks roughly the smallest few of many scores, by bisecting on a threshold instead of sorting."""

import numpy as np

from nearcube.kernels.backends import store_chosen
from nearcube.kernels.compiler import Pointer, inline, kernel
from nearcube.kernels.lanes import (
    LANES,
    count_bits,
    highest,
    lane_numbers,
    load,
    lowest,
    minimum,
    splat,
    store,
    where,
)
from nearcube.kernels.layout import FAR

GONE = np.float32(np.inf)


@inline
def count_within(scores: Pointer, size: int, limit: float) -> int:
    count = 0
    for start in range(0, size, LANES):
        count += count_bits(load(scores, start) <= limit)
    return count


@kernel
def lowest_and_step(scores: Pointer, size: int) -> tuple[float, float]:
    """The least score, and a guess at how far above it the next dozen lie."""
    least = splat(GONE)
    for start in range(0, size, LANES):
        least = minimum(least, load(scores, start))
    low = lowest(least)
    return low, highest(where(least <= FAR, least, splat(low))) - low


@kernel
def threshold(scores: Pointer, size: int, wanted: int, low: float, step: float) -> float:
    """A limit with `wanted` scores within it, or a few more, or all that are left. It is sought from `low` up."""
    high, step = FAR, max(step, abs(low) * 1e-6, 1e-30)
    limit, halvings = low + step, 0
    while limit < high and halvings < 24:
        count = count_within(scores, size, limit)
        if count < wanted:
            low = limit
        elif count <= wanted + wanted // 3:
            return limit
        else:
            high = limit
        if high < FAR:
            limit, halvings = (low + high) / 2, halvings + 1
        else:
            limit, step = low + step, step * 3
    return high


@kernel
def take_within(scores: Pointer, size: int, limit: float, taken_scores: Pointer, taken_places: Pointer) -> int:
    """Move the scores within `limit` out, with their places, and return how many they were."""
    count = 0
    for start in range(0, size, LANES):
        values = load(scores, start)
        mask = values <= limit
        store_chosen(taken_scores, count, values, mask)
        store_chosen(taken_places, count, lane_numbers() + start, mask)
        store(scores, start, where(mask, GONE, values))
        count += count_bits(mask)
    return count
