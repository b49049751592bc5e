"""JSON replies. Metadata is stored as JSON, and goes into a reply as it is."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from pydantic_core import to_json
from starlette.responses import Response

from nearcube.model.points import Points, VectorColumn
from nearcube.model.results import Hits, HitTable
from nearcube.model.schema import Schema
from nearcube.model.vectors import SparseVectors, split_pairs
from nearcube.server.native.fields import SparseVector

_JSON = (b"content-type", b"application/json")
# Formatting holds the GIL, so other requests get their turn between pieces.
_HITS_AT_ONCE = 1000


class Point(BaseModel):
    id: str
    vector: list[float] | SparseVector | None = Field(None, description="If the collection's one vector has no name.")
    vectors: dict[str, list[float] | SparseVector] | None = Field(None, description="Otherwise, those that it has.")
    metadata: dict[str, Any] | None = None


class Encoded(Response):
    """A reply whose body is JSON already."""

    background = None

    def __init__(self, body: bytes, status_code: int = 200) -> None:
        # Response.__init__ is skipped: it costs as much as the rest of a search's reply.
        self.body = body
        self.status_code = status_code
        self.raw_headers = [_JSON, (b"content-length", b"%d" % len(body))]


def reply(content: Any, status: int = 200) -> Response:
    return Encoded(to_json(content), status)


def encode_points(points: Points, schema: Schema) -> bytes:
    """One JSON object for each point, with commas between them."""
    form, values = _form_and_values(points, None, schema)
    return b",".join([form] * len(points.ids)) % values


def encode_hits(hits: Hits, schema: Schema) -> bytes:
    form, values = _form_and_values(*hits, schema)
    return _answer_form(form, len(hits.distances)) % values


def encode_answers(table: HitTable, schema: Schema) -> Iterator[bytes]:
    """The answers to a few queries at a time, with commas between them."""
    for points, distances in table.pieces(1 + _HITS_AT_ONCE // table.distances.shape[1]):
        found = np.isfinite(distances)
        form, values = _form_and_values(points, distances[found], schema)
        counts = found.sum(axis=1).tolist()
        forms = {count: _answer_form(form, count) for count in set(counts)}
        yield b",".join([forms[count] for count in counts]) % values


def _answer_form(form: bytes, hits: int) -> bytes:
    return b'{"hits":[%b]}' % b",".join([form] * hits)


def _form_and_values(
    points: Points, distances: NDArray[np.float64] | None, schema: Schema
) -> tuple[bytes, tuple[bytes, ...]]:
    """A format for one point, and what fills it for all of them in turn."""
    form = b'{"id":%b'
    ids = list(map(orjson.dumps, points.ids))
    columns = [ids]
    if distances is not None and len(distances):
        form += b',"distance":%b'
        columns.append(_encode_array(distances)[1:-1].split(b","))
    if points.vectors is not None and schema.is_plain:
        form += b',"vector":%b'
        columns.append([vector or b"null" for vector in _encode_column(points.vectors.get(""), len(ids))])
    elif points.vectors is not None:
        form += b',"vectors":{%b}'
        named = [
            _encode_column(points.vectors.get(name), len(ids), b'"%b":' % name.encode()) for name in schema.vectors
        ]
        columns.append([b",".join(filter(None, vectors)) for vectors in zip(*named, strict=True)])
    if points.metadata is not None:
        form += b',"metadata":%b'
        columns.append(points.metadata)
    values = ids * len(columns)
    for place, column in enumerate(columns):
        values[place :: len(columns)] = column
    return form + b"}", tuple(values)


def _encode_column(column: VectorColumn | None, points: int, key: bytes = b"") -> list[bytes]:
    """Each point's vector after `key`, or nothing for a point that has none."""
    if column is None:
        return [b""] * points
    encode = _encode_sparse if isinstance(column.values, SparseVectors) else _encode_array
    return [b"" if vector is None else key + encode(vector) for vector in column.spread()]


def _encode_sparse(pairs: Any) -> bytes:
    return b'{"indices":%b,"values":%b}' % tuple(map(_encode_array, split_pairs(pairs)))


def _encode_array(array: Any) -> bytes:
    return orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY)
