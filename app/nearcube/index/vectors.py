"""Checks the vectors that users bring."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearcube.errors import InvalidVectorError
from nearcube.kernels.compiler import warm_up
from nearcube.kernels.copies import first_out_of_range
from nearcube.projection.inputs import as_numbers, bad_numbers
from nearcube.settings import MAX_COORDINATE, Metric


def check_vectors(vectors: ArrayLike, dim: int, metric: Metric) -> NDArray[np.float32]:
    """Return the vectors as an (n, dim) float32 matrix, or raise an error that names the first bad one."""
    array = as_numbers(vectors)
    matrix = np.atleast_2d(array) if len(array) else array.reshape(0, dim)
    if matrix.shape[1] != dim:
        raise InvalidVectorError(0, f"has {matrix.shape[1]} numbers, and should have {dim}")
    warm_up()
    position = first_out_of_range(matrix, MAX_COORDINATE, metric != "cosine")
    if position < 0:
        return matrix
    if matrix[position].any():
        raise bad_numbers(position, matrix[position])
    raise InvalidVectorError(position, "is a zero vector, which has no direction for the cosine metric")
