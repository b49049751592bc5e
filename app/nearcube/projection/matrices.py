"""Random maps that are a pure function of their kind, seed and sizes."""

import functools
import math
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearcube.errors import InvalidInputError
from nearcube.kernels.lanes import LANES
from nearcube.kernels.maps import TABLE_SIZE, draw_numbers, project_hadamard, project_sparse
from nearcube.kernels.pairs import END
from nearcube.model.vectors import Longs, SparseVectors, as_vectors, bad_numbers
from nearcube.settings import MAX_PROJECTED_DIM, MAX_SEED, CubeProjection, Kind, check_choice, check_whole

Matrix = NDArray[np.float32]

# Gaussian entries are multiples of this. No machine's logarithm is wrong enough to round one differently.
_GRID = 2.0**-12
# Quantiles leave out the far tails, and this gives them back a variance of 1.
_QUANTILE_GAIN = 1.00016
# The entries of a dense map that exist at one time.
_BLOCK = 2**22
_ONE = int(np.float32(1).view(np.int32)) << 32


@functools.cache
def _table(kind: Kind) -> Matrix:
    """Equally likely entries; none for the kinds whose entries are signs."""
    if kind == "gaussian":
        quantiles = [NormalDist().inv_cdf((place + 0.5) / TABLE_SIZE) for place in range(TABLE_SIZE)]
        return np.asarray(np.round(np.array(quantiles) * _QUANTILE_GAIN / _GRID) * _GRID, np.float32)
    if kind == "achlioptas":
        sixth = round(TABLE_SIZE / 6)
        size = math.sqrt(TABLE_SIZE / (2 * sixth))
        return np.repeat(np.array([-size, 0, size], np.float32), [sixth, TABLE_SIZE - 2 * sixth, sixth])
    return np.empty(0, np.float32)


def random_numbers(count: int, limit: int, seed: int) -> Longs:
    """Whole numbers from 0 up to but excluding `limit`."""
    numbers = np.empty(count, np.int64)
    draw_numbers(seed, limit, numbers)
    return numbers


def _padded(input_dim: int) -> int:
    return max(1 << (input_dim - 1).bit_length(), LANES)


def _hadamard_rows(input_dim: int, dim: int, seed: int) -> Longs:
    """The first distinct numbers that the seed draws. They come round again only once all are used."""
    size, draws = _padded(input_dim), 2 * dim
    while True:
        numbers = random_numbers(draws, size, seed)
        firsts = np.unique(numbers, return_index=True)[1]
        if len(firsts) >= min(dim, size):
            return np.resize(numbers[np.sort(firsts)], dim)
        draws *= 2


def _sparse_images(vectors: SparseVectors, dim: int, kind: Kind, seed: int) -> Matrix:
    picks = _hadamard_rows(vectors.dim, dim, seed) if kind == "hadamard" else np.empty(0, np.int64)
    images = np.empty((len(vectors), dim), np.float32)
    project_sparse(seed, _table(kind), picks, vectors.pairs, vectors.starts, images)
    return images


def _entries(kind: CubeProjection, first: int, last: int, dim: int, seed: int) -> Matrix:
    """The unscaled images of the axes from `first` to `last`."""
    pairs = np.full(2 * (last - first), END)
    pairs[::2] = np.arange(first, last) | _ONE
    return _sparse_images(SparseVectors(pairs, np.arange(0, len(pairs) + 1, 2), last), dim, kind, seed)


def random_matrix(kind: CubeProjection, rows: int, columns: int, seed: int) -> Matrix:
    """A (rows, columns) matrix of independent entries with mean 0 and variance 1."""
    return _entries(kind, 0, rows, columns, seed % (MAX_SEED + 1))


def _dense_images(vectors: Matrix, dim: int, kind: Kind, seed: int) -> Matrix:
    input_dim = vectors.shape[1]
    if kind == "hadamard":
        images, signs = (
            np.empty((len(vectors), dim), np.float32),
            random_matrix("rademacher", _padded(input_dim), 1, seed),
        )
        project_hadamard(vectors, signs.ravel(), _hadamard_rows(input_dim, dim, seed), images)
        return images
    step = max(_BLOCK // dim, 1)
    products = (
        vectors[:, first : first + step] @ _entries(kind, first, min(first + step, input_dim), dim, seed)
        for first in range(0, input_dim, step)
    )
    return functools.reduce(lambda total, more: np.add(total, more, out=total), products)


def project(vectors: Any, dim: int, kind: Kind = "gaussian", seed: int = 0, *, scale: float = 1.0) -> Matrix:
    """Map one vector, or each row of a dense or sparse matrix, to `dim` float32 numbers: y = scale · Rx / √dim.

    R has entries of mean 0 and variance 1, so squared distances are kept on average. It depends only
    on the kind, the seed and the sizes, and is never held whole.
    """
    check_whole("dim", dim, 1, MAX_PROJECTED_DIM)
    check_whole("seed", seed, 0, MAX_SEED)
    check_choice("kind", kind, Kind)
    if not 1e-6 <= scale <= 1e6:
        raise InvalidInputError(f"scale should be from 1e-6 to 1e6, not {scale!r}")
    given = as_vectors(vectors)
    if not given.shape[-1]:
        raise InvalidInputError("vectors should have at least one number each")
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(given, SparseVectors):
            images = _sparse_images(given, int(dim), kind, int(seed))
        else:
            images = _dense_images(np.atleast_2d(given), int(dim), kind, int(seed))
        images *= np.float32(scale / math.sqrt(dim))
        # A NaN or an infinity in a vector shows in its image, which is the smaller thing to read.
        faulty = np.flatnonzero(~np.isfinite(images @ np.ones(dim, np.float32)))
    if len(faulty):
        position = int(faulty[0])
        raise bad_numbers(position, np.atleast_2d(given)[position] if isinstance(given, np.ndarray) else images[:0])
    return images if given.ndim == 2 else images[0]
