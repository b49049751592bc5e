"""Turns vectors into int8 vectors: centred, rotated at random, and rounded to bytes.

Sparse vectors are projected at random instead, and not centred.
"""

import math

import numpy as np

from nearcube.kernels.backends import PRODUCT_OFFSET, byte_product
from nearcube.kernels.compiler import ByteRows, FloatRows, Ints, Pointer, Record, entry, inline, kernel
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
from nearcube.kernels.layout import BYTE_SUM, COSINE, ERROR, FACTORS_SIZE, ROTATION_PASSES, SQUARE, UNIT, column_at
from nearcube.kernels.memory import LINE, advance, as_floats, as_longs, keep_alive, pointer, prefetch
from nearcube.kernels.pairs import count_pairs, sparse_square
from nearcube.kernels.seeds import add_signs

# An int8 vector's stated error is at least this share of its length, which also covers float32 rounding.
LEAST_ERROR = 0.01


@inline
def int8_at(int8_vectors: Pointer, position: int, width: int) -> Pointer:
    return advance(int8_vectors, position * (width + FACTORS_SIZE))


@inline
def factors_of(int8_vector: Pointer, width: int) -> Pointer:
    return as_floats(advance(int8_vector, width))


@inline
def prefetch_int8(int8_vector: Pointer, width: int) -> None:
    for offset in range(0, width + LINE, LINE):
        prefetch(advance(int8_vector, offset))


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
def vector_at(column: Record, position: int) -> Pointer:
    return advance(column.vectors, position * column.dim if column.dim else 2 * column.vector_starts[position])


@inline
def vector_size(column: Record, vector: Pointer) -> int:
    """In floats, as far as the next vector."""
    size: int = column.dim or 2 * count_pairs(as_longs(vector))
    return size


@inline
def square_of(column: Record, vector: Pointer) -> float:
    return square_length(vector, column.dim) if column.dim else sparse_square(as_longs(vector))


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
def round_to_int8(values: Pointer, width: int, int8_vector: Pointer) -> None:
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
        store(int8_vector, axis, rounded)
        kept = to_floats(rounded)
        squares += kept * kept
        errors += (scaled - kept) * (scaled - kept)
        sums += kept
    factors, square = factors_of(int8_vector, width), total(to_doubles(squares))
    factors[UNIT], factors[SQUARE], factors[BYTE_SUM] = unit, square * unit * unit, total(sums)
    # The last term stands in for squares too small for a float32.
    factors[ERROR] = max(math.sqrt(total(errors)), LEAST_ERROR * math.sqrt(square)) * unit * 1.01 + 1e-18


@kernel
def quantize(column: Record, vector: Pointer, gain: float, pull: float, values: Pointer, int8_vector: Pointer) -> None:
    """Write the int8 vector of `gain * vector - pull * centre`, working in `values`."""
    dim, width, centre = column.dim, column.width, column.centre
    whole = dim - dim % LANES
    for axis in range(0, whole, LANES):
        store(values, axis, to_floats(to_doubles(load(vector, axis)) * gain - load(centre, axis) * pull))
    for axis in range(whole, width, LANES):
        store(values, axis, splat(np.float32(0)))
    for axis in range(whole, dim):
        values[axis] = vector[axis] * gain - centre[axis] * pull
    if dim:
        _rotate(values, column.signs, width)
    else:
        add_signs(column.seed, as_longs(vector), gain / math.sqrt(width), values, width)
    round_to_int8(values, width, int8_vector)


@inline
def score_int8(left: Pointer, right: Pointer, width: int, squares: float) -> float:
    """The squared distance between two int8 vectors; or, with `squares` 0, -2 times their product."""
    ours, theirs = factors_of(left, width), factors_of(right, width)
    product = byte_product(left, right, width) - np.int64(theirs[BYTE_SUM]) * PRODUCT_OFFSET
    score: float = product * (-2.0 * theirs[UNIT]) * ours[UNIT] + squares * (np.float64(ours[SQUARE]) + theirs[SQUARE])
    return score


@entry
def quantize_all(frame: int, vectors: FloatRows, int8_vectors: ByteRows) -> None:
    """Write each vector's int8 vector, in the frame of the column at that address."""
    column, values = column_at(frame), np.empty(int8_vectors.shape[1], np.float32)
    vector = pointer(vectors)
    for position in range(len(int8_vectors)):
        gain = 1 / math.sqrt(square_of(column, vector)) if column.metric == COSINE else 1.0
        quantize(column, vector, gain, 1.0, pointer(values), int8_at(pointer(int8_vectors), position, column.width))
        vector = advance(vector, vector_size(column, vector))
    keep_alive(values)


@inline
def project_int8(int8_vector: Pointer, width: int, direction: Pointer) -> float:
    sums = splat(np.float32(0))
    for axis in range(0, width, LANES):
        sums += to_floats(load(int8_vector, axis)) * load(direction, axis)
    length: float = total(sums) * factors_of(int8_vector, width)[UNIT]
    return length


@entry
def project_all(int8_vectors: ByteRows, positions: Ints, axes: FloatRows, out: FloatRows) -> None:
    """out[i, a] is the int8 vector at `positions[i]` times `axes[a]`."""
    width = axes.shape[1]
    for i in range(len(positions)):
        prefetch_int8(int8_at(pointer(int8_vectors), positions[min(i + 8, len(positions) - 1)], width), width)
        int8_vector = int8_at(pointer(int8_vectors), positions[i], width)
        for axis in range(len(axes)):
            pointer(out)[i * len(axes) + axis] = project_int8(int8_vector, width, advance(pointer(axes), axis * width))
