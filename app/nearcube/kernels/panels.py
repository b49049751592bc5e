"""Panels: copies interleaved in groups of 16, so that one product scores a whole group."""

import numpy as np

from nearcube.kernels.compiler import Lanes, Pointer, inline, kernel
from nearcube.kernels.copies import copy_at, facts_of
from nearcube.kernels.forms import PRODUCT_OFFSET, STRIP_GROUPS, multiply_strip
from nearcube.kernels.lanes import LANES, load, store, to_floats
from nearcube.kernels.layout import BYTE_SUM, FACTS_SIZE, SQUARE, UNIT
from nearcube.kernels.memory import advance, as_floats, as_ints
from nearcube.kernels.selection import GONE

STRIP = STRIP_GROUPS * LANES


@kernel
def place_in_panel(copy: Pointer, width: int, panel: Pointer, place: int) -> None:
    source, target = as_ints(copy), as_ints(copy_at(panel, place - place % LANES, width))
    for word in range((width + FACTS_SIZE) // 4):
        target[word * LANES + place % LANES] = source[word]


@inline
def panel_fact(panel: Pointer, place: int, width: int, fact: int) -> Lanes:
    """One fact of the group of 16 that starts at `place`."""
    return load(as_floats(advance(copy_at(panel, place, width), LANES * width)), fact * LANES)


@inline
def cross_terms(products: Lanes, units: Lanes, facts: Pointer) -> Lanes:
    """-2 <a, b>, from the byte products of a panel's group with the copy whose facts are given."""
    exact = products - np.int32(facts[BYTE_SUM]) * PRODUCT_OFFSET
    return to_floats(exact) * units * (np.float32(-2) * facts[UNIT])


@inline
def whole_strips(cells: int) -> int:
    return (cells + STRIP - 1) // STRIP * STRIP


@kernel
def score_means(panel: Pointer, cells: int, copy: Pointer, width: int, squares: float, scores: Pointer) -> None:
    """Score a copy against a panel of means. `scores` has room for whole strips."""
    facts, products = facts_of(copy, width), as_ints(scores)
    for start in range(0, cells, STRIP):
        # The strip's products overwrite the zero that names the copy's position, once it is read.
        strip = advance(products, start)
        strip[0] = 0
        multiply_strip(copy_at(panel, start, width), copy, strip, width, width + FACTS_SIZE, strip)
        for cell in range(start, start + STRIP, LANES):
            cross = cross_terms(load(products, cell), panel_fact(panel, cell, width, UNIT), facts)
            store(scores, cell, (panel_fact(panel, cell, width, SQUARE) + facts[SQUARE]) * squares + cross)
    for cell in range(cells, whole_strips(cells)):
        scores[cell] = GONE
