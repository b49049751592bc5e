"""JSON replies. Ids and metadata are stored as JSON, and go into a reply as they are."""

from collections.abc import Iterable
from typing import Any

import orjson
from pydantic_core import to_json
from starlette.responses import Response

from nearcube.collection.records import Hits, Points
from nearcube.projection.inputs import SparseVectors, split_pairs

_JSON = (b"content-type", b"application/json")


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


def encode_points(points: Points, distances: Iterable[bytes] | None = None) -> bytes:
    """One JSON object for each point, with commas between them."""
    form = b'{"id":%b'
    columns: list[Iterable[bytes]] = [points.ids]
    if distances is not None:
        form += b',"distance":%b'
        columns.append(distances)
    if points.vectors is not None:
        form += b',"vector":%b'
        columns.append(
            map(_encode_sparse if isinstance(points.vectors, SparseVectors) else _encode_array, points.vectors)
        )
    if points.metadata is not None:
        form += b',"metadata":%b'
        columns.append(points.metadata)
    form += b"}"
    return b",".join([form % values for values in zip(*columns, strict=False)])


def encode_hits(hits: Hits) -> bytes:
    return b'{"hits":[%b]}' % encode_points(hits.points, _encode_array(hits.distances)[1:-1].split(b","))


def _encode_sparse(pairs: Any) -> bytes:
    return b'{"indices":%b,"values":%b}' % tuple(map(_encode_array, split_pairs(pairs)))


def _encode_array(array: Any) -> bytes:
    return orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY)
