"""The randomised singular value decomposition."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearcube.errors import InvalidInputError
from nearcube.model.vectors import SparseVectors, as_vectors, bad_numbers
from nearcube.projection.matrices import random_matrix
from nearcube.settings import MAX_SEED, check_whole

Doubles = NDArray[np.float64]

_SPARE_AXES = 10


def sharpen(points: NDArray[np.floating], axes: NDArray[np.float32], iterations: int = 2) -> NDArray[np.float32]:
    """Turn random axes (rows) into orthonormal ones along which `points` reach furthest, the best first."""
    basis = axes.T
    for _ in range(iterations):
        basis = np.linalg.qr(points.T @ (points @ basis))[0]
    images = points @ basis
    return np.asarray((basis @ np.linalg.eigh(images.T @ images)[1][:, ::-1]).T, np.float32)


def randomized_svd(matrix: Any, rank: int, iterations: int = 4, seed: int = 0) -> tuple[Doubles, Doubles, Doubles]:
    """U (n, rank), s (rank) and Vt (rank, d), with `U * s @ Vt` near the best such likeness of an (n, d) matrix.

    The matrix may be sparse. More iterations help where its singular values fall slowly.
    """
    given = as_vectors(matrix)
    if given.ndim != 2:
        raise InvalidInputError("matrix should have two axes")
    check_whole("rank", rank, 1, min(given.shape))
    check_whole("iterations", iterations, 1, 100)
    check_whole("seed", seed, 0, MAX_SEED)
    if isinstance(given, np.ndarray) and len(faulty := np.flatnonzero(~np.isfinite(given).all(axis=1))):
        raise bad_numbers(int(faulty[0]), given[faulty[0]])
    points = (given.to_scipy() if isinstance(given, SparseVectors) else given).astype(np.float64)
    start = random_matrix("gaussian", min(rank + _SPARE_AXES, given.shape[1]), given.shape[1], seed)
    axes = sharpen(points, start, iterations)
    left, values, turn = np.linalg.svd(points @ axes.T, full_matrices=False)
    return left[:, :rank], values[:rank], turn[:rank] @ axes
