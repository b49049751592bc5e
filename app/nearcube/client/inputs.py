"""Turns the caller's ids, arrays and metadata into the model's points. The model checks them against a schema."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearcube.client.values import plain
from nearcube.errors import InvalidInputError, InvalidPointError, InvalidVectorError
from nearcube.model import metadata as documents
from nearcube.model.ids import as_id
from nearcube.model.limits import MAX_BATCH
from nearcube.model.points import Points, VectorColumn, vector_label
from nearcube.model.vectors import SparseVectors, Vectors, as_sparse, is_sparse
from nearcube.settings import MAX_SPARSE_DIM

REQUEST_BYTES = 12 << 20
# JSON that is shorter cannot nest too deeply, or hold too long a number, for its parser.
_SURELY_READABLE = 256


class SparseMatrix(Protocol):
    def tocsr(self) -> Any: ...


Id: TypeAlias = str | int | np.integer[Any]
Ids: TypeAlias = Iterable[Id]
VectorLike: TypeAlias = ArrayLike | Mapping[str, ArrayLike] | SparseMatrix
VectorsLike: TypeAlias = ArrayLike | Sequence[Mapping[str, ArrayLike]] | SparseMatrix
NamedVectors: TypeAlias = Mapping[str, VectorsLike | Sequence[VectorLike | None]]
Documents: TypeAlias = Iterable[Mapping[str, Any] | None]


def as_list(values: Iterable[Any], what: str) -> list[Any]:
    """A string can be iterated over too, which would make an entry of each letter."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InvalidInputError(f"{what} should be a list, such as [{values!r:.50}]")
    return list(values)


def as_ids(ids: Ids) -> list[str]:
    given = as_list(ids, "ids")
    checked: list[str] = []
    try:
        checked.extend(map(as_id, given))
    except InvalidInputError as error:
        raise InvalidPointError(len(checked), f"{given[len(checked)]!s:.50}", str(error)) from None
    return checked


def metadata_json(document: object) -> bytes:
    if type(document) is not dict and not isinstance(document, Mapping | None):
        raise InvalidInputError(f"metadata should be a dict for each point, not {type(document).__name__}")
    try:
        encoded = documents.encode(plain(document, "metadata"))
        if len(encoded) > _SURELY_READABLE:  # As deep as it lies in a compound write.
            documents.decode(b"[[[[[[%b]]]]]]" % encoded)
    except InvalidInputError:
        raise
    except ValueError as error:
        raise InvalidInputError(f"metadata is not JSON that can be read again: {error}") from None
    return encoded


def as_vector(vector: Any) -> Vectors:
    """One vector: a dense one as an array of one axis."""
    if type(vector) is np.ndarray and vector.ndim == 1 and vector.dtype.kind == "f":
        return vector
    if not is_sparse(vector):
        array = _real_numbers(vector, "vector")
        if array.ndim == 2 and len(array) == 1:  # As models return the embedding of one text.
            array = array[0]
        if array.ndim != 1:
            raise InvalidInputError(f"vector should have the shape (dim,), not {array.shape}")
        return array
    try:
        rows = _sparse(vector)
    except InvalidVectorError as error:
        raise InvalidInputError(f"vector {error.problem}") from None
    if len(rows) != 1:
        raise InvalidInputError(f"vector should be one row, not {len(rows)}")
    return rows


def as_matrix(vectors: Any, what: str = "vectors") -> Vectors:
    """Dense vectors stay in the caller's type and layout, and are converted a request at a time."""
    if is_sparse(vectors):
        return _sparse(vectors)
    array = _real_numbers(vectors, what)
    if array.shape == (0,):
        return array.reshape(0, 0)
    if array.ndim != 2:
        raise InvalidInputError(f"{what} should have the shape (n, dim), not {array.shape}")
    return array


def _sparse(vectors: Any) -> SparseVectors:
    # A matrix's width does not count, as it would not in JSON: its indices have to fit the collection.
    return replace(as_sparse(vectors), dim=MAX_SPARSE_DIM, ndim=2)


def _real_numbers(values: Any, what: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
        if array.dtype == object and array.ndim == 1:  # A pandas column of arrays.
            array = np.array(array.tolist())
    except ValueError:
        raise InvalidInputError(f"{what} should hold only numbers, in rows of one length") from None
    if array.dtype.kind not in "fiu":
        raise InvalidInputError(f"{what} should hold real numbers, not {array.dtype.name}")
    return array


def as_points(ids: Ids, vectors: VectorsLike | NamedVectors, metadata: Documents | None) -> Points:
    """`vectors` is a matrix, or one for each name. Under a name, a row may be None for a point without that vector."""
    names = as_ids(ids)
    if isinstance(vectors, Mapping):
        columns = {name: _column(names, name, *_without_gaps(given)) for name, given in vectors.items()}
    else:
        columns = {"": _column(names, "", vectors, None)}
    columns = {name: column for name, column in columns.items() if len(column.values)}
    if metadata is None:
        return Points(names, None, columns)
    if isinstance(metadata, Mapping):
        raise InvalidInputError("metadata should be a list, with a dict for each point")
    given = as_list(metadata, "metadata")
    _check_count(names, "metadata", len(given))
    encoded: list[bytes] = []
    try:
        encoded.extend(map(metadata_json, given))
    except InvalidInputError as error:
        raise InvalidPointError(len(encoded), names[len(encoded)], str(error)) from None
    return Points(names, encoded, columns)


def _without_gaps(rows: Any) -> tuple[Any, NDArray[np.bool_] | None]:
    if not isinstance(rows, list | tuple) and getattr(rows, "dtype", None) != np.dtype(object):
        return rows, None
    kept = [row for row in rows if row is not None]
    return kept, None if len(kept) == len(rows) else np.array([row is not None for row in rows])


def _column(ids: list[str], name: str, rows: Any, present: NDArray[np.bool_] | None) -> VectorColumn:
    if not isinstance(name, str):
        raise InvalidInputError(f"a vector's name should be a string, not {name!r:.50}")
    what = vector_label(name) if name else "vectors"
    try:
        values = as_matrix(rows, what)
    except InvalidVectorError as error:
        place = error.position if present is None else int(np.flatnonzero(present)[error.position])
        point_id = ids[place] if place < len(ids) else ""
        raise InvalidPointError(place, point_id, f"{vector_label(name)} {error.problem}") from None
    _check_count(ids, what, len(values if present is None else present))
    return VectorColumn(values, present)


def _check_count(ids: list[str], what: str, count: int) -> None:
    if count != len(ids):
        raise InvalidInputError(f"ids has {len(ids):,} entries, and {what} has {count:,}")


def json_sizes(vectors: Vectors) -> NDArray[np.int64]:
    """About how many bytes each vector takes in a request."""
    if isinstance(vectors, SparseVectors):
        return 32 * np.diff(vectors.starts)
    return np.full(len(vectors), vectors.shape[1] * 16 // 3)


def lengths(texts: Sequence[str] | Sequence[bytes]) -> NDArray[np.int64]:
    return np.fromiter(map(len, texts), np.int64, len(texts))


def split_points(points: Points) -> list[slice]:
    sizes = np.zeros(len(points.ids), np.int64)
    for name, column in (points.vectors or {}).items():
        sizes[column.holders()] += json_sizes(column.values) + len(name)
    sizes += lengths(points.ids)
    if points.metadata is not None:
        sizes += lengths(points.metadata)
    return split(sizes)


def part_of(points: Points, span: slice) -> Points:
    """Unlike `Points.part`, this takes a view of a matrix, and no copy."""
    ids, metadata, vectors = points
    columns = {
        name: VectorColumn(column.values[span]) if column.present is None else column.take(range(len(ids))[span])
        for name, column in (vectors or {}).items()
    }
    return Points(ids[span], metadata and metadata[span], columns)


def split(sizes: NDArray[np.int64], most: int = MAX_BATCH) -> list[slice]:
    """Runs of up to `most` rows, each of which makes a request of about `REQUEST_BYTES` at most."""
    ends, start = np.concatenate([[0], sizes.cumsum()]), 0
    spans = []
    while start < len(sizes):
        fitting = int(ends.searchsorted(ends[start] + REQUEST_BYTES, "right")) - 1
        spans.append(slice(start, start := min(max(fitting, start + 1), start + most)))
    return spans
