"""Random matrices that are a pure function of their kind, seed and place."""

import numpy as np
from numpy.typing import NDArray

from nearcube.settings import CubeProjection


def _mix(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's output function."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def random_matrix(kind: CubeProjection, rows: int, columns: int, seed: int) -> NDArray[np.float32]:
    """A (rows, columns) matrix of independent entries with mean 0 and variance 1."""
    places = np.arange(1, rows * columns + 1, dtype=np.uint64).reshape(rows, columns)
    words = _mix(_mix(np.array([seed], np.uint64)) + places * np.uint64(0x9E3779B97F4A7C15))
    first, second = ((words >> np.uint64(32)) + 0.5) / 2**32, (words & np.uint64(2**32 - 1)) / 2**32
    if kind == "gaussian":
        entries = np.sqrt(-2 * np.log(first)) * np.cos(2 * np.pi * second)
    else:
        entries = np.sign(first - 0.5) * (1 if kind == "rademacher" else np.sqrt(3) * (second < 1 / 3))
    return np.asarray(entries, np.float32)
