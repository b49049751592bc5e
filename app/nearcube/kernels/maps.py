"""Random maps, whose entries are computed from the seed whenever they are needed.

Users compare vectors that were projected years apart, so no entry may ever change. Each comes from
integer arithmetic alone: docs/projections.md gives the definition, and tests pin it.
"""

import numpy as np

from nearcube.kernels.compiler import FloatRows, Floats, Longs, Pointer, entry, kernel
from nearcube.kernels.lanes import LANES, count_bits, hadamard, load, store
from nearcube.kernels.memory import advance, keep_alive, pointer
from nearcube.kernels.pairs import END, feature_at, value_at
from nearcube.kernels.quantization import butterflies
from nearcube.kernels.seeds import WORD_BITS, add_signs, draw, feature_key

# A table holds this many equally likely entries.
TABLE_SIZE = 4096


@entry
def draw_numbers(seed: int, limit: int, out: Longs) -> None:
    """Fill `out` with numbers below `limit`, from a sequence that no feature uses."""
    for place in range(len(out)):
        pointer(out)[place] = draw(draw(seed, 1), place) % np.uint64(limit)


@kernel
def _add_from_table(seed: int, table: Pointer, vector: Pointer, sums: Pointer, dim: int) -> None:
    place = 0
    while vector[place] != END:
        key, value = feature_key(seed, feature_at(vector, place)), value_at(vector, place)
        for start in range(0, dim, 4):
            bits = np.int64(draw(key, start // 4))
            for part in range(4):
                sums[start + part] += value * table[bits >> 16 * part & TABLE_SIZE - 1]
        place += 1


@kernel
def _add_hadamard(seed: int, picks: Pointer, vector: Pointer, sums: Pointer, dim: int) -> None:
    place = 0
    while vector[place] != END:
        feature, value = feature_at(vector, place), value_at(vector, place)
        flip = np.int64(draw(feature_key(seed, feature), 0))
        for axis in range(dim):
            sums[axis] += -value if (count_bits(feature & picks[axis]) ^ flip) & 1 else value
        place += 1


@entry
def project_sparse(seed: int, table: Floats, picks: Longs, pairs: Longs, starts: Longs, out: FloatRows) -> None:
    """Write each sparse vector's unscaled image.

    Entries come from `table` if it is not empty, or else the Hadamard rows `picks`, or else are ±1.
    """
    dim = out.shape[1]
    scratch = np.empty(dim + WORD_BITS, np.float32)
    sums = pointer(scratch)
    for row in range(len(out)):
        vector = advance(pointer(pairs), starts[row])
        for axis in range(len(scratch)):
            sums[axis] = 0
        if len(table):
            _add_from_table(seed, pointer(table), vector, sums, dim)
        elif len(picks):
            _add_hadamard(seed, pointer(picks), vector, sums, dim)
        else:
            add_signs(seed, vector, 1.0, sums, dim)
        for axis in range(dim):
            pointer(out)[row * dim + axis] = sums[axis]
    keep_alive(scratch)


@entry
def project_hadamard(vectors: FloatRows, signs: Floats, picks: Longs, out: FloatRows) -> None:
    """Pad each vector to the length of `signs`, a power of two; flip, transform, and keep the axes `picks`."""
    size, dim = len(signs), vectors.shape[1]
    scratch = np.empty(size, np.float32)
    values = pointer(scratch)
    for row in range(len(vectors)):
        for axis in range(dim):
            values[axis] = vectors[row, axis]
        for axis in range(dim, size):
            values[axis] = 0
        for axis in range(0, size, LANES):
            store(values, axis, hadamard(load(values, axis) * load(pointer(signs), axis)))
        gap = LANES
        while gap < size:
            butterflies(values, size, gap, 1.0)
            gap *= 2
        for axis in range(len(picks)):
            pointer(out)[row * len(picks) + axis] = values[picks[axis]]
    keep_alive(scratch)
