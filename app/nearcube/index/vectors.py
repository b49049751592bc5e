"""Checks the vectors that users bring."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearcube.errors import InvalidInputError, InvalidVectorError
from nearcube.kernels.compiler import warm_up
from nearcube.kernels.copies import first_out_of_range
from nearcube.settings import MAX_COORDINATE, Metric


def as_numbers(vectors: ArrayLike) -> NDArray[np.float32]:
    """One vector or a matrix of them, as contiguous float32."""
    try:
        array = np.asarray(vectors)
    except ValueError as error:
        raise InvalidInputError("vectors should all have the same length") from error
    if array.dtype.kind not in "fiu" or array.ndim not in (1, 2):
        raise InvalidInputError(
            f"vectors should be a list or a matrix of real numbers, not {array.dtype.name} of shape {array.shape}"
        )
    with np.errstate(over="ignore"):
        return np.require(array, np.float32, ("C", "A", "E"))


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
    if np.isnan(matrix[position]).any():
        raise InvalidVectorError(position, "holds NaN, and should hold finite numbers")
    if matrix[position].any():
        raise InvalidVectorError(
            position, f"would overflow: its numbers should be finite and within ±{MAX_COORDINATE:g}"
        )
    raise InvalidVectorError(position, "is a zero vector, which has no direction for the cosine metric")
