"""The randomised singular value decomposition."""

import numpy as np
from numpy.typing import NDArray


def sharpen(points: NDArray[np.float32], axes: NDArray[np.float32], iterations: int = 2) -> NDArray[np.float32]:
    """Turn random axes (rows) into orthonormal ones along which `points` reach furthest, the best first."""
    basis = axes.T
    for _ in range(iterations):
        basis = np.linalg.qr(points.T @ (points @ basis))[0]
    images = points @ basis
    return np.asarray((basis @ np.linalg.eigh(images.T @ images)[1][:, ::-1]).T, np.float32)
