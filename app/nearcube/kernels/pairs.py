"""Sparse vectors, as kernels see them.

A vector is a run of 64-bit *pairs* in increasing order of feature, closed by `END`. A pair's low
half is its feature and its high half is its float32 value.
"""

import math

import numpy as np

from nearcube.kernels.compiler import Pointer, inline, kernel
from nearcube.kernels.layout import DOT, L2
from nearcube.kernels.memory import as_floats
from nearcube.model.vectors import END as END

FEATURES = 2**32


@inline
def feature_at(vector: Pointer, place: int) -> int:
    feature: int = vector[place] & FEATURES - 1
    return feature


@inline
def value_at(vector: Pointer, place: int) -> float:
    value: float = as_floats(vector)[2 * place + 1]
    return value


@kernel
def count_pairs(vector: Pointer) -> int:
    """Counts the `END` too."""
    count = 1
    while vector[count - 1] != END:
        count += 1
    return count


@kernel
def sparse_square(vector: Pointer) -> float:
    square, place = 0.0, 0
    while vector[place] != END:
        square += np.float64(value_at(vector, place)) * np.float64(value_at(vector, place))
        place += 1
    return square


@inline
def from_product(metric: int, product: float, square: float, other_square: float) -> float:
    """The cosine or dot distance between two vectors, from their product and their squared lengths."""
    return 0.0 - product if metric == DOT else min(max(1 - product / math.sqrt(square * other_square), 0.0), 2.0)


@kernel
def sparse_distance(metric: int, query: Pointer, query_square: float, vector: Pointer) -> float:
    """Summed in the order of `sparse_square`, so that a vector is at exactly 0 from itself."""
    product = square = gaps = 0.0
    i = j = 0
    while query[i] != END or vector[j] != END:
        left = FEATURES if query[i] == END else feature_at(query, i)
        right = FEATURES if vector[j] == END else feature_at(vector, j)
        ours = np.float64(value_at(query, i)) if left <= right else 0.0
        theirs = np.float64(value_at(vector, j)) if right <= left else 0.0
        product, square, gaps = product + ours * theirs, square + theirs * theirs, gaps + (ours - theirs) ** 2
        i, j = i + (left <= right), j + (right <= left)
    return math.sqrt(gaps) if metric == L2 else from_product(metric, product, square, query_square)
