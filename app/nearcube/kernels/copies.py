"""Turns vectors into copies: centred, rotated at random, and rounded to bytes.

Sparse vectors are projected at random instead, and not centred.
"""

import math

import numpy as np

from nearcube.kernels.compiler import ByteRows, FloatRows, Ints, Pointer, Record, entry, inline, kernel
from nearcube.kernels.forms import PRODUCT_OFFSET, byte_product
from nearcube.kernels.lanes import (
    LANES,
    hadamard,
    highest,
    load,
    magnitude,
    maximum,
    pair_sums,
    round_to_bytes,
    splat,
    store,
    to_doubles,
    to_floats,
    total,
)
from nearcube.kernels.layout import BYTE_SUM, COSINE, ERROR, FACTS_SIZE, ROTATION_PASSES, SQUARE, UNIT, segment_at
from nearcube.kernels.memory import LINE, advance, as_floats, as_longs, keep_alive, pointer, prefetch
from nearcube.kernels.pairs import count_pairs, sparse_square
from nearcube.kernels.seeds import add_signs

# A copy's stated error is at least this share of its length, which also covers float32 rounding.
LEAST_ERROR = 0.01


@inline
def copy_at(copies: Pointer, position: int, width: int) -> Pointer:
    return advance(copies, position * (width + FACTS_SIZE))


@inline
def facts_of(copy: Pointer, width: int) -> Pointer:
    return as_floats(advance(copy, width))


@inline
def prefetch_copy(copy: Pointer, width: int) -> None:
    for offset in range(0, width + LINE, LINE):
        prefetch(advance(copy, offset))


@kernel
def square_length(vector: Pointer, dim: int) -> float:
    sums, whole = splat(0.0), dim - dim % LANES
    for axis in range(0, whole, LANES):
        values = to_doubles(load(vector, axis))
        sums += values * values
    square: float = total(sums)
    for axis in range(whole, dim):
        square += np.float64(vector[axis]) * np.float64(vector[axis])
    return square


@inline
def vector_at(segment: Record, position: int) -> Pointer:
    return advance(segment.vectors, position * segment.dim if segment.dim else 2 * segment.vector_starts[position])


@inline
def vector_size(segment: Record, vector: Pointer) -> int:
    """In floats, as far as the next vector."""
    size: int = segment.dim or 2 * count_pairs(as_longs(vector))
    return size


@inline
def square_of(segment: Record, vector: Pointer) -> float:
    return square_length(vector, segment.dim) if segment.dim else sparse_square(as_longs(vector))


@inline
def butterflies(values: Pointer, size: int, gap: int, gain: float) -> None:
    for start in range(0, size, 2 * gap):
        for axis in range(start, start + gap, LANES):
            low, high = load(values, axis), load(values, axis + gap)
            store(values, axis, (low + high) * gain)
            store(values, axis + gap, (low - high) * gain)


@kernel
def _rotate(values: Pointer, signs: Pointer, width: int) -> None:
    """Flip signs and Hadamard-transform the first and last power of two of the axes, in turn."""
    size = LINE
    while 2 * size <= width:
        size *= 2
    gain = 1 / math.sqrt(size)
    for turn in range(ROTATION_PASSES):
        part, flips = advance(values, turn % 2 * (width - size)), advance(signs, turn * width)
        for axis in range(0, size, LINE):
            a = hadamard(load(part, axis) * load(flips, axis))
            b = hadamard(load(part, axis + 16) * load(flips, axis + 16))
            c = hadamard(load(part, axis + 32) * load(flips, axis + 32))
            d = hadamard(load(part, axis + 48) * load(flips, axis + 48))
            a, b, c, d = (a + b) * gain, (a - b) * gain, (c + d) * gain, (c - d) * gain
            store(part, axis, a + c)
            store(part, axis + 16, b + d)
            store(part, axis + 32, a - c)
            store(part, axis + 48, b - d)
        gap = LINE
        while gap < size:
            butterflies(part, size, gap, 1.0)
            gap *= 2
        if turn == 1 and size < width:
            # The two ranges may overlap too little to share the vector's mass by themselves.
            butterflies(values, width, width // 2, math.sqrt(0.5))


@kernel
def round_to_copy(values: Pointer, width: int, copy: Pointer) -> None:
    """The unit is set by the largest pair of neighbouring axes, which keeps byte products from overflowing."""
    peaks = splat(np.float32(1e-30))
    for axis in range(0, width, LANES):
        peaks = maximum(peaks, pair_sums(magnitude(load(values, axis))))
    unit = highest(peaks) / np.float32(127)
    gain = np.float32(1) / unit
    squares = errors = sums = splat(np.float32(0))
    for axis in range(0, width, LANES):
        scaled = load(values, axis) * gain
        rounded = round_to_bytes(scaled)
        store(copy, axis, rounded)
        kept = to_floats(rounded)
        squares += kept * kept
        errors += (scaled - kept) * (scaled - kept)
        sums += kept
    facts, square = facts_of(copy, width), total(to_doubles(squares))
    facts[UNIT], facts[SQUARE], facts[BYTE_SUM] = unit, square * unit * unit, total(sums)
    # The last term stands in for squares too small for a float32.
    facts[ERROR] = max(math.sqrt(total(errors)), LEAST_ERROR * math.sqrt(square)) * unit * 1.01 + 1e-18


@kernel
def make_copy(segment: Record, vector: Pointer, gain: float, pull: float, values: Pointer, copy: Pointer) -> None:
    """Write the copy of `gain * vector - pull * centre`, working in `values`."""
    dim, width, centre = segment.dim, segment.width, segment.centre
    whole = dim - dim % LANES
    for axis in range(0, whole, LANES):
        store(values, axis, to_floats(to_doubles(load(vector, axis)) * gain - load(centre, axis) * pull))
    for axis in range(whole, width, LANES):
        store(values, axis, splat(np.float32(0)))
    for axis in range(whole, dim):
        values[axis] = vector[axis] * gain - centre[axis] * pull
    if dim:
        _rotate(values, segment.signs, width)
    else:
        add_signs(segment.seed, as_longs(vector), gain / math.sqrt(width), values, width)
    round_to_copy(values, width, copy)


@inline
def score_copies(left: Pointer, right: Pointer, width: int, squares: float) -> float:
    """The squared distance between two copies; or, with `squares` 0, -2 times their product."""
    ours, theirs = facts_of(left, width), facts_of(right, width)
    product = byte_product(left, right, width) - np.int64(theirs[BYTE_SUM]) * PRODUCT_OFFSET
    score: float = product * (-2.0 * theirs[UNIT]) * ours[UNIT] + squares * (np.float64(ours[SQUARE]) + theirs[SQUARE])
    return score


@entry
def make_copies(frame: int, vectors: FloatRows, copies: ByteRows) -> None:
    """Write each vector's copy, in the frame of the segment at that address."""
    segment, values = segment_at(frame), np.empty(copies.shape[1], np.float32)
    vector = pointer(vectors)
    for position in range(len(copies)):
        gain = 1 / math.sqrt(square_of(segment, vector)) if segment.metric == COSINE else 1.0
        make_copy(segment, vector, gain, 1.0, pointer(values), copy_at(pointer(copies), position, segment.width))
        vector = advance(vector, vector_size(segment, vector))
    keep_alive(values)


@entry
def first_out_of_range(vectors: FloatRows, limit: float, allow_zero: bool) -> int:
    """The first vector with a NaN, a coordinate past `limit`, or no length; -1 if there is none."""
    for position in range(len(vectors)):
        inside, filled = True, allow_zero
        for axis in range(vectors.shape[1]):
            inside &= abs(vectors[position, axis]) <= np.float32(limit)
            filled |= vectors[position, axis] != 0
        if not (inside and filled):
            return position
    return -1


@inline
def project_copy(copy: Pointer, width: int, direction: Pointer) -> float:
    sums = splat(np.float32(0))
    for axis in range(0, width, LANES):
        sums += to_floats(load(copy, axis)) * load(direction, axis)
    length: float = total(sums) * facts_of(copy, width)[UNIT]
    return length


@entry
def project_copies(copies: ByteRows, positions: Ints, axes: FloatRows, out: FloatRows) -> None:
    """out[i, a] is the copy at `positions[i]` times `axes[a]`."""
    width = axes.shape[1]
    for i in range(len(positions)):
        prefetch_copy(copy_at(pointer(copies), positions[min(i + 8, len(positions) - 1)], width), width)
        copy = copy_at(pointer(copies), positions[i], width)
        for axis in range(len(axes)):
            pointer(out)[i * len(axes) + axis] = project_copy(copy, width, advance(pointer(axes), axis * width))
