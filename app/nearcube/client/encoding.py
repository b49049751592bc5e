"""Turns the caller's arrays, ids and metadata into the API's JSON, and checks them before an upload is split."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pybase64 import b64encode, b64encode_as_string
from pydantic_core import PydanticSerializationError, to_json

from nearcube.client.values import plain
from nearcube.errors import InvalidInputError
from nearcube.model import metadata as documents
from nearcube.model.limits import MAX_BATCH, MAX_ID_LENGTH
from nearcube.settings import MAX_COORDINATE

REQUEST_BYTES = 12 << 20
_CHECKED_AT_ONCE = 1 << 20


class SparseMatrix(Protocol):
    def tocsr(self) -> Any: ...


Id: TypeAlias = str | int | np.integer[Any]
Ids: TypeAlias = Iterable[Id]
VectorLike: TypeAlias = ArrayLike | Mapping[str, ArrayLike] | SparseMatrix
VectorsLike: TypeAlias = ArrayLike | Sequence[Mapping[str, ArrayLike]] | SparseMatrix
Sparse = dict[str, NDArray[Any]]
# Dense vectors stay in the caller's type and layout, and are converted a request at a time.
Matrix: TypeAlias = NDArray[Any] | list[Sparse]


class PointError(InvalidInputError):
    """One of several points or queries was refused before any was sent."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(position, problem)
        self.position, self.problem = position, problem

    def __str__(self) -> str:
        return f"at position {self.position}: {self.problem}"


def vector_json(vector: object) -> bytes:
    """JSON of something that holds no arrays but the parts of sparse vectors."""
    return to_json(vector, fallback=np.ndarray.tolist)


def as_id(value: object) -> str:
    if isinstance(value, str) and 0 < len(value) <= MAX_ID_LENGTH:
        return value
    if isinstance(value, Integral) and not isinstance(value, bool):
        return str(value)
    raise InvalidInputError(f"id should be an integer or 1 to {MAX_ID_LENGTH:,} characters, not {value!r:.50}")


def as_ids(ids: Ids) -> list[str]:
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise InvalidInputError(f"ids should be a list, such as [{ids!r:.50}]")
    checked: list[str] = []
    try:
        checked.extend(map(as_id, ids))
    except InvalidInputError as error:
        raise PointError(len(checked), str(error)) from None
    return checked


def encode_metadata(metadata: Iterable[Mapping[str, Any] | None]) -> list[bytes]:
    encoded: list[bytes] = []
    try:
        for document in metadata:
            if document is not None and not isinstance(document, Mapping):
                raise InvalidInputError(f"metadata should be a dict for each point, not {type(document).__name__}")
            encoded.append(documents.encode(plain(document, "metadata")))
    except InvalidInputError as error:
        raise PointError(len(encoded), str(error)) from None
    except PydanticSerializationError as error:
        raise PointError(len(encoded), f"metadata is not JSON: {error}") from None
    return encoded


def _as_numbers(values: Any, axes: int, what: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
        if array.dtype == object and array.ndim == 1:  # A pandas column of arrays.
            array = np.array(array.tolist())
    except ValueError:
        raise InvalidInputError(f"{what} should hold only numbers, in rows of one length") from None
    if array.dtype.kind not in "fiu":
        raise InvalidInputError(f"{what} should hold real numbers, not {array.dtype.name}")
    if array.shape == (0,):
        array = array.reshape((0,) * axes)
    if axes == 1 and array.ndim == 2 and len(array) == 1:  # As models return the embedding of one text.
        array = array[0]
    if array.ndim != axes:
        raise InvalidInputError(f"{what} should have the shape {'(dim,)' if axes == 1 else '(n, dim)'}: {array.shape}")
    return array


def as_sparse(vector: object) -> Sparse:
    if not isinstance(vector, Mapping) or vector.keys() != {"indices", "values"}:
        raise InvalidInputError('a sparse vector should be {"indices": [...], "values": [...]}')
    return {part: _as_numbers(vector[part], 1, part) for part in ("indices", "values")}


def as_matrix(vectors: Any) -> Matrix:
    if hasattr(vectors, "tocsr"):
        rows = (vectors.reshape(1, -1) if vectors.ndim == 1 else vectors).tocsr()
        if not rows.has_canonical_format:  # To SciPy, a repeated index means a sum.
            rows = rows.copy()
            rows.sum_duplicates()
        spans = map(slice, rows.indptr[:-1], rows.indptr[1:])
        return [{"indices": rows.indices[span], "values": rows.data[span] + 0} for span in spans]
    if isinstance(vectors, Sequence) and vectors and isinstance(vectors[0], Mapping):
        return list(map(as_sparse, vectors))
    return _as_numbers(vectors, 2, "vectors")


def _float32(array: NDArray[Any]) -> NDArray[np.float32]:
    if array.dtype == "<f4":
        return np.ascontiguousarray(array)
    with np.errstate(over="ignore"):  # It becomes infinite, and is refused as such.
        return np.ascontiguousarray(array, "<f4")


def encode_vector(vector: Any) -> str | Sparse:
    if isinstance(vector, Mapping):
        return as_sparse(vector)
    if not hasattr(vector, "tocsr"):
        return b64encode_as_string(_float32(_as_numbers(vector, 1, "vector")).data)
    if len(rows := as_matrix(vector)) != 1:
        raise InvalidInputError(f"vector should be one row, not {len(rows)}")
    return as_sparse(rows[0])


def encode_vectors(matrix: Matrix) -> list[Any]:
    return matrix if isinstance(matrix, list) else [b64encode_as_string(row.data) for row in _float32(matrix)]


def encode_points(ids: Sequence[str], matrix: Matrix, metadata: Sequence[bytes] | None) -> bytes:
    """An upsert's body, joined from pieces so that the vectors are neither scanned nor copied twice."""
    vectors: Iterable[bytes]
    if isinstance(matrix, list):
        vectors, quote = map(vector_json, matrix), b""
    else:
        vectors, quote = map(b64encode, _float32(matrix)), b'"'
    pieces = [b',{"id":', b"", b',"vector":' + quote, b"", quote + b"}"] * len(ids)
    pieces[1::5], pieces[3::5] = map(to_json, ids), vectors
    if metadata is not None:
        pieces[4::5] = [b'%b,"metadata":%b}' % (quote, document) for document in metadata]
    pieces[0] = b'{"points":[{"id":'
    pieces.append(b"]}")
    return b"".join(pieces)


def split(matrix: Matrix, *labels: Sequence[str] | Sequence[bytes] | None, most: int = MAX_BATCH) -> Iterator[slice]:
    """Runs of up to `most` rows, each of which makes a request of about `REQUEST_BYTES` at most."""
    if isinstance(matrix, list):
        sizes = np.array([32 * len(vector["values"]) for vector in matrix])
    else:
        sizes = np.full(len(matrix), matrix.shape[1] * 16 // 3)
    for column in filter(None, labels):
        sizes += np.fromiter(map(len, column), np.int64, len(column))
    ends, start = np.r_[0, sizes.cumsum()], 0
    while start < len(matrix):
        fitting = int(np.searchsorted(ends, ends[start] + REQUEST_BYTES, "right")) - 1
        yield slice(start, start := min(max(fitting, start + 1), start + most))


def check_vectors(matrix: Matrix, settings: Mapping[str, Any]) -> None:
    """Raise a `PointError` for the first vector that a collection with these settings would refuse."""
    dim, cosine = settings["dim"], settings["metric"] == "cosine"
    if isinstance(matrix, list) != bool(settings.get("sparse")):
        wanted = "sparse" if settings.get("sparse") else "dense"
        raise PointError(0, f"vector should be {wanted}, as the collection is")
    if isinstance(matrix, list):
        for position, vector in enumerate(matrix):
            _check_sparse(position, vector["indices"], vector["values"], dim)
            _check_values(position, vector["values"][None], cosine)
        return
    if matrix.shape[1] != dim:
        raise PointError(0, f"vector has {matrix.shape[1]} dimensions, and should have {dim}")
    stride = _CHECKED_AT_ONCE // dim + 1
    for start in range(0, len(matrix), stride):
        _check_values(start, matrix[start : start + stride], cosine)


def _check_sparse(position: int, indices: NDArray[Any], values: NDArray[Any], dim: int) -> None:
    if len(indices) != len(values):
        raise PointError(position, f"vector has {len(indices)} indices and {len(values)} values")
    if len(indices) and (indices.dtype.kind == "f" or not 0 <= int(indices.min()) <= int(indices.max()) < dim):
        raise PointError(position, f"vector's indices should be whole numbers from 0 to {dim - 1:,}")
    if len(set(indices.tolist())) < len(indices):
        raise PointError(position, "vector repeats an index")


def _check_values(first: int, rows: NDArray[Any], cosine: bool) -> None:
    rows = _float32(rows)
    with np.errstate(all="ignore"):
        squares = np.vecdot(rows, rows)
    # One pass clears nearly every row; only the others are looked at closely.
    for position in np.flatnonzero(~(squares < MAX_COORDINATE**2 / 2) | (cosine & (squares == 0))).tolist():
        peak = abs(rows[position]).max(initial=0)
        if not peak <= MAX_COORDINATE:
            raise PointError(first + position, f"vector holds NaN, infinity or a number past {MAX_COORDINATE:g}")
        if cosine and not peak:
            raise PointError(first + position, "vector is zero, and so has no cosine distance")
