"""Checks the vectors that users bring."""

import numpy as np
from numpy.typing import ArrayLike

from nearcube.errors import InvalidVectorError
from nearcube.kernels.quantization import first_out_of_range
from nearcube.projection.inputs import SparseVectors, Vectors, as_numbers, bad_numbers
from nearcube.settings import MAX_COORDINATE, MAX_NON_ZEROS, Metric

_ZERO = "is a zero vector, which has no direction for the cosine metric"


def check_vectors(vectors: ArrayLike | SparseVectors, dim: int, metric: Metric) -> Vectors:
    """Return the vectors as an (n, dim) float32 or sparse matrix, or raise an error that names the first bad one."""
    if isinstance(vectors, SparseVectors):
        return _check_sparse(vectors, dim, metric)
    array = as_numbers(vectors)
    matrix = np.atleast_2d(array) if len(array) else array.reshape(0, dim)
    if matrix.shape[1] != dim:
        raise InvalidVectorError(0, f"has {matrix.shape[1]} numbers, and should have {dim}")
    position = first_out_of_range(matrix, MAX_COORDINATE, metric != "cosine")
    if position < 0:
        return matrix
    if matrix[position].any():
        raise bad_numbers(position, matrix[position])
    raise InvalidVectorError(position, _ZERO)


def _check_sparse(vectors: SparseVectors, dim: int, metric: Metric) -> SparseVectors:
    pairs, starts = vectors.pairs, vectors.starts
    if len(pairs) > MAX_NON_ZEROS and (sizes := np.diff(starts) - 1).max() > MAX_NON_ZEROS:
        raise InvalidVectorError(
            int(sizes.argmax()), f"has {sizes.max():,} indices, and the limit is {MAX_NON_ZEROS:,}"
        )
    if metric == "cosine" and len(vectors):
        # The pair that closes a vector counts as one.
        counts = np.add.reduceat(pairs.view(np.float32)[1::2] != 0, starts[:-1], dtype=np.int32)
        if counts[emptiest := counts.argmin()] == 1:
            raise InvalidVectorError(int(emptiest), _ZERO)
    return SparseVectors(pairs, starts, dim)
