"""Random words from a seed, and the ±1 map that is made of their bits. Neither may ever change."""

from typing import Any

import numpy as np

from nearcube.kernels.compiler import Pointer, inline, kernel
from nearcube.kernels.lanes import LANES, load, splat, store, where
from nearcube.kernels.pairs import END, feature_at, value_at

# An unsigned 64-bit number.
Word = Any
WORD_BITS = 64


@inline
def draw(key: Word, place: int) -> Word:
    """The word at a place in the SplitMix64 sequence that starts from `key`."""
    word = np.uint64(key) + np.uint64(place + 1) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@inline
def feature_key(seed: int, feature: int) -> Word:
    return draw(draw(seed, 0), feature)


@kernel
def add_signs(seed: int, vector: Pointer, gain: float, sums: Pointer, dim: int) -> None:
    """Add `gain` times a sparse vector's image under the ±1 map. `sums` has room for a multiple of 64."""
    place = 0
    while vector[place] != END:
        key, value = feature_key(seed, feature_at(vector, place)), np.float32(value_at(vector, place) * gain)
        for start in range(0, dim, WORD_BITS):
            bits = np.int64(draw(key, start // WORD_BITS))
            for lane in range(0, WORD_BITS, LANES):
                store(sums, start + lane, load(sums, start + lane) + where(bits >> lane, -value, splat(value)))
        place += 1
