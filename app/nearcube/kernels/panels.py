"""Panels: int8 vectors interleaved in groups of 16, so that one product scores a whole group."""

import numpy as np

from nearcube.kernels.backends import PRODUCT_OFFSET, STRIP_GROUPS, multiply_strip
from nearcube.kernels.compiler import Lanes, Pointer, inline, kernel
from nearcube.kernels.lanes import LANES, load, store, to_floats
from nearcube.kernels.layout import BYTE_SUM, FACTORS_SIZE, SQUARE, UNIT
from nearcube.kernels.memory import advance, as_floats, as_ints
from nearcube.kernels.quantization import factors_of, int8_at
from nearcube.kernels.selection import GONE

STRIP = STRIP_GROUPS * LANES


@kernel
def place_in_panel(int8_vector: Pointer, width: int, panel: Pointer, place: int) -> None:
    source, target = as_ints(int8_vector), as_ints(int8_at(panel, place - place % LANES, width))
    for word in range((width + FACTORS_SIZE) // 4):
        target[word * LANES + place % LANES] = source[word]


@inline
def panel_factor(panel: Pointer, place: int, width: int, factor: int) -> Lanes:
    """One correction factor of the group of 16 that starts at `place`."""
    return load(as_floats(advance(int8_at(panel, place, width), LANES * width)), factor * LANES)


@inline
def cross_terms(products: Lanes, units: Lanes, factors: Pointer) -> Lanes:
    """-2 <a, b>, from the byte products of a panel's group with the int8 vector whose correction factors are given."""
    exact = products - np.int32(factors[BYTE_SUM]) * PRODUCT_OFFSET
    return to_floats(exact) * units * (np.float32(-2) * factors[UNIT])


@inline
def whole_strips(cells: int) -> int:
    return (cells + STRIP - 1) // STRIP * STRIP


@kernel
def score_centroids(
    panel: Pointer, cells: int, int8_vector: Pointer, width: int, squares: float, scores: Pointer
) -> None:
    """Score an int8 vector against a panel of centroids. `scores` has room for whole strips."""
    factors, products = factors_of(int8_vector, width), as_ints(scores)
    for start in range(0, cells, STRIP):
        # The strip's products overwrite the zero that names the int8 vector's position, once it is read.
        strip = advance(products, start)
        strip[0] = 0
        multiply_strip(int8_at(panel, start, width), int8_vector, strip, width, width + FACTORS_SIZE, strip)
        for cell in range(start, start + STRIP, LANES):
            cross = cross_terms(load(products, cell), panel_factor(panel, cell, width, UNIT), factors)
            store(scores, cell, (panel_factor(panel, cell, width, SQUARE) + factors[SQUARE]) * squares + cross)
    for cell in range(cells, whole_strips(cells)):
        scores[cell] = GONE
