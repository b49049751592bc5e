"""Points and operations as the JSON of the HTTP API."""

from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from typing import Any

import orjson
from pybase64 import b64encode, b64encode_as_string
from pydantic_core import PydanticSerializationError, to_json

from nearcube.client.backend import Write
from nearcube.client.results import sparse_vector
from nearcube.errors import InvalidInputError
from nearcube.model.operations import Delete, DeleteMatching, Patch, PatchMatching, Upsert
from nearcube.model.points import Points, VectorColumn
from nearcube.model.vectors import SparseVectors, Vectors, as_numbers


def encode(body: object) -> bytes:
    try:
        return to_json(body)
    except PydanticSerializationError as error:
        raise InvalidInputError(f"the request cannot be sent: {error}") from None


def encode_vector(vector: Vectors) -> Any:
    return (
        encode_vectors(vector)[0] if isinstance(vector, SparseVectors) else b64encode_as_string(_float32(vector).data)
    )


def encode_vectors(vectors: Vectors) -> list[Any]:
    if isinstance(vectors, SparseVectors):
        return list(map(sparse_vector, vectors))
    return [b64encode_as_string(row.data) for row in _float32(vectors)]


def encode_write(write: Write) -> tuple[str, bytes]:
    """The kind of a write, and the body of its route."""
    match write.operation:
        case Upsert(points):
            return "upsert", _encode_points(points)
        case Patch(points, dropped):
            return "patch", _encode_points(points, dropped)
        case PatchMatching(_, metadata):
            return "patch", b'{"filter":%b,"metadata":%b}' % (encode(write.filter), metadata)
        case Delete(ids):
            return "delete", encode({"ids": ids})
        case DeleteMatching():
            return "delete", encode({"filter": write.filter})


def _encode_points(points: Points, dropped: Sequence[tuple[str, ...]] | None = None) -> bytes:
    """Joined from pieces, so that a matrix is neither scanned nor copied twice."""
    pieces: list[Iterable[bytes]] = [chain([b'{"id":'], repeat(b',{"id":')), map(to_json, points.ids)]
    columns = points.vectors or {}
    values, present = columns[""] if columns.keys() == {""} else (None, None)
    if values is not None and present is None and not dropped and not isinstance(values, SparseVectors):
        pieces += [repeat(b',"vector":"'), map(b64encode, _float32(values)), repeat(b'"')]
    else:
        pieces += [repeat(b',"vectors":'), map(orjson.dumps, _named(len(points.ids), columns, dropped))]
    if points.metadata is not None:
        pieces += [repeat(b',"metadata":'), points.metadata]
    rows = zip(*pieces, repeat(b"}"), strict=False)
    return b"".join([b'{"points":[', *chain.from_iterable(rows), b"]}"])


def _named(
    count: int, columns: dict[str, VectorColumn], dropped: Sequence[tuple[str, ...]] | None
) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [dict.fromkeys(names) for names in dropped or [()] * count]
    for name, column in columns.items():
        for place, vector in zip(column.holders().tolist(), encode_vectors(column.values), strict=True):
            rows[place][name] = vector
    return rows


def _float32(array: Any) -> Any:
    return as_numbers(array).astype("<f4", copy=False)
