"""Reads and checks the dense and sparse vectors that users bring."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearcube.errors import InvalidInputError, InvalidVectorError
from nearcube.settings import MAX_COORDINATE, MAX_NON_ZEROS, MAX_SPARSE_DIM, Metric

Longs = NDArray[np.int64]

# Closes a sparse vector. As a pair its value would be a NaN, which no vector holds.
END = -1
_LIMIT = np.float32(MAX_COORDINATE)
_ZERO = "is a zero vector, which has no direction for the cosine metric"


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


def bad_numbers(position: int, numbers: NDArray[np.float32]) -> InvalidVectorError:
    """The error for a vector that holds a number out of range."""
    if np.isnan(numbers).any():
        return InvalidVectorError(position, "holds NaN, and should hold finite numbers")
    return InvalidVectorError(position, f"would overflow: its numbers should be finite and within ±{MAX_COORDINATE:g}")


@dataclass(frozen=True, eq=False)
class SparseVectors:
    """Checked sparse vectors, which can be counted, picked, iterated and concatenated like the rows of a matrix.

    Vector i is `pairs[starts[i]:starts[i + 1]]`: 64-bit pairs in increasing order of feature, closed by `END`.
    A pair's low half is its feature and its high half is its float32 value.
    """

    pairs: Longs
    starts: Longs
    dim: int
    # 1 where this stands for one vector and not for a matrix of one row.
    ndim: int = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.dim

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __iter__(self) -> Iterator[Longs]:
        edges = self.starts.tolist()
        return map(self.pairs.__getitem__, map(slice, edges, edges[1:]))

    def __getitem__(self, picks: Any) -> "SparseVectors":
        if isinstance(picks, slice) and picks.step is None:
            start, stop, _ = picks.indices(len(self))
            edges = self.starts[start : max(start, stop) + 1]
            return SparseVectors(self.pairs[edges[0] : edges[-1]], edges - edges[0], self.dim)
        chosen = np.atleast_1d(firsts := self.starts[:-1][picks])
        sizes = self.starts[1:][picks] - chosen
        starts = np.r_[0, sizes.cumsum()]
        places = np.repeat(chosen - starts[:-1], sizes) + np.arange(starts[-1])
        return SparseVectors(self.pairs[places], starts, self.dim, firsts.ndim + 1)

    def __array_function__(self, function: Any, kinds: Any, arguments: Any, options: Any) -> Any:
        if function is not np.concatenate:
            return NotImplemented
        return _from_pairs(np.concatenate([some.pairs for some in arguments[0]]), self.dim)

    def to_scipy(self) -> Any:
        """As a `scipy.sparse.csr_array`."""
        from scipy.sparse import csr_array

        features, values = split_pairs(self.pairs)
        ends = self.starts - np.arange(len(self.starts))
        return csr_array((values, features.astype(np.int64), ends), self.shape)


Vectors = NDArray[np.float32] | SparseVectors


def _from_pairs(pairs: Longs, dim: int) -> SparseVectors:
    return SparseVectors(pairs, np.r_[0, np.flatnonzero(pairs == END) + 1], dim)


def from_bytes(stored: bytes | memoryview, dim: int, sparse: bool) -> Vectors:
    """The vectors whose bytes these are, end to end."""
    return _from_pairs(np.frombuffer(stored, "<i8"), dim) if sparse else np.frombuffer(stored, "<f4").reshape(-1, dim)


def stacked(batches: Sequence[Any]) -> Vectors:
    """Dense or sparse batches as one."""
    vectors: Vectors = np.concatenate(batches)
    return vectors


def for_kernels(vectors: Vectors) -> NDArray[np.float32]:
    """Vectors end to end, in the type that kernels take them as."""
    return vectors if isinstance(vectors, np.ndarray) else vectors.pairs.view(np.float32)[None]


def split_pairs(pairs: Longs) -> tuple[NDArray[np.uint32], NDArray[np.float32]]:
    """The features and the values among some vectors' pairs."""
    held = pairs[pairs != END]
    return held.astype(np.uint32), (held >> 32).astype(np.int32).view(np.float32)


def is_sparse(vectors: object) -> bool:
    """Whether these are in one of the forms that `as_sparse` takes."""
    first = vectors[0] if isinstance(vectors, Sequence) and vectors else vectors
    return isinstance(first, Mapping) or isinstance(vectors, SparseVectors) or _is_scipy(vectors)


def _is_scipy(vectors: object) -> bool:
    # Whoever has such a matrix has imported SciPy, and nobody else should wait for that.
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(vectors))


def as_sparse(vectors: Any, dim: int | None = None) -> SparseVectors:
    """Check a SciPy sparse vector or matrix, a mapping with `indices` and `values`, or a list of those mappings."""
    if isinstance(vectors, SparseVectors) and dim is not None and dim < vectors.dim == MAX_SPARSE_DIM:
        return _narrowed(vectors, dim)
    if isinstance(vectors, SparseVectors) or _is_scipy(vectors):
        if dim not in (None, vectors.shape[-1]):
            raise InvalidVectorError(0, f"has {vectors.shape[-1]} features, and should have {dim}")
        return vectors if isinstance(vectors, SparseVectors) else _from_scipy(vectors)
    single = isinstance(vectors, Mapping)
    if not single and not isinstance(vectors, Sequence):
        raise InvalidInputError(
            f"sparse vectors should be SciPy's, or indices and values, not {type(vectors).__name__}"
        )
    read = [_read_mapping(*numbered) for numbered in enumerate([vectors] if single else vectors)]
    if not read:
        return _from_pairs(np.empty(0, np.int64), dim or MAX_SPARSE_DIM)
    features, values = zip(*read, strict=True)
    ends = np.array([len(some) for some in features]).cumsum()
    return _pack(ends, np.concatenate(features), np.concatenate(values), dim or MAX_SPARSE_DIM, 2 - single)


def _narrowed(vectors: SparseVectors, dim: int) -> SparseVectors:
    """Vectors that were read before their dim was known."""
    features = vectors.pairs.astype(np.uint32)
    for place in np.flatnonzero((features >= dim) & (vectors.pairs != END))[:1].tolist():
        raise _fault(int(vectors.starts.searchsorted(place, "right")) - 1, int(features[place]), 0, dim)
    return SparseVectors(vectors.pairs, vectors.starts, dim, vectors.ndim)


def _read_mapping(position: int, vector: Any) -> tuple[Longs, NDArray[Any]]:
    try:
        features, values = np.asarray(vector["indices"]), np.asarray(vector["values"])
    except (TypeError, LookupError, ValueError):
        raise InvalidVectorError(position, "should be sparse, with a list of indices and a list of values") from None
    if features.ndim != 1 or features.shape != values.shape:
        raise InvalidVectorError(position, f"has {features.size} indices and {values.size} values, in place of as many")
    if features.size and (features.dtype.kind not in "iu" or values.dtype.kind not in "fiu"):
        raise InvalidVectorError(position, f"should have whole indices below {MAX_SPARSE_DIM:,}, and real values")
    return features.astype(np.int64, copy=False), values


def _from_scipy(vectors: Any) -> SparseVectors:
    if vectors.ndim > 2:
        raise InvalidInputError(f"vectors should be one vector or a matrix, not of shape {vectors.shape}")
    matrix = vectors.tocsr()
    if matrix.shape[-1] > MAX_SPARSE_DIM:
        raise InvalidInputError(f"vectors have {matrix.shape[-1]:,} features, and the limit is {MAX_SPARSE_DIM:,}")
    if not matrix.has_canonical_format:
        # To SciPy, a repeated index means a sum.
        matrix = matrix.copy()
        matrix.sum_duplicates()
    ends, count = matrix.indptr[1:].astype(np.int64), matrix.indptr[-1]
    values = matrix.data[:count].view(np.uint8) if matrix.dtype == bool else matrix.data[:count]
    return _pack(ends, matrix.indices[:count].astype(np.int64), values, matrix.shape[-1], vectors.ndim)


def _pack(ends: Longs, features: Longs, numbers: NDArray[Any], dim: int, ndim: int) -> SparseVectors:
    values, starts = as_numbers(numbers), np.arange(len(ends) + 1)
    starts[1:] += ends
    owners = np.arange(len(ends)).repeat(starts[1:] - starts[:-1] - 1)
    keys = owners * (dim + 2) + np.minimum(np.maximum(features, -1), dim)
    bad = (features < 0) | (features >= dim) | ~(np.abs(values) <= _LIMIT)
    if (keys[1:] <= keys[:-1]).any():
        order = keys.argsort()
        keys, features, values, bad = keys[order], features[order], values[order], bad[order]
        bad[1:] |= keys[1:] == keys[:-1]
    if bad.any():
        place = bad.argmax()
        raise _fault(int(owners[place]), int(features[place]), values[place], dim)
    pairs = np.full(starts[-1], END, np.int64)
    pairs[owners + np.arange(len(owners))] = values.view(np.int32).astype(np.int64) << 32 | features
    return SparseVectors(pairs, starts, dim, ndim)


def _fault(position: int, feature: int, value: Any, dim: int) -> InvalidVectorError:
    if not 0 <= feature < dim:
        return InvalidVectorError(position, f"has the index {feature}, and indices should be from 0 to {dim - 1}")
    if abs(value) <= _LIMIT:
        return InvalidVectorError(position, f"has the index {feature} twice, and should have each once")
    return bad_numbers(position, value)


def as_vectors(vectors: Any) -> Vectors:
    """Dense or sparse vectors, whichever these are."""
    return as_sparse(vectors) if is_sparse(vectors) else as_numbers(vectors)


def check_vectors(vectors: Any, dim: int, metric: Metric, sparse: bool | None = None) -> Vectors:
    """One vector or many as an (n, dim) float32 or sparse matrix, or else an error that names the first bad one.

    `sparse` says which kind they have to be, if that matters.
    """
    given_sparse = type(vectors) is not np.ndarray and is_sparse(vectors)
    if given_sparse and sparse is False:
        raise InvalidVectorError(0, "is sparse, and should be dense")
    if given_sparse or (sparse and isinstance(vectors, Sequence)):
        return _check_sparse(as_sparse(vectors, dim), dim, metric)
    if sparse:
        raise InvalidVectorError(0, "should be sparse, with a list of indices and a list of values")
    return _check_dense(as_numbers(vectors), dim, metric)


def _check_dense(array: NDArray[np.float32], dim: int, metric: Metric) -> NDArray[np.float32]:
    matrix = np.atleast_2d(array) if len(array) else array.reshape(0, dim)
    if matrix.shape[1] != dim:
        raise InvalidVectorError(0, f"has {matrix.shape[1]} dimensions, and should have {dim}")
    with np.errstate(all="ignore"):
        squares = np.vecdot(matrix, matrix)
    # One pass clears nearly every vector; only the others are looked at closely.
    cleared = squares < MAX_COORDINATE**2 / 2
    if metric == "cosine":
        cleared &= squares > 0
    if not cleared.all():
        doubted = np.flatnonzero(~cleared)
        peaks = np.abs(matrix[doubted]).max(axis=1)
        for position in doubted[~(peaks <= _LIMIT) | (peaks == 0)][:1].tolist():
            vector = matrix[position]
            raise bad_numbers(position, vector) if vector.any() else InvalidVectorError(position, _ZERO)
    return matrix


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
