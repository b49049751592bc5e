"""The back end that is a server: each call as a request of the HTTP API, and its reply as results."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, urlencode

import numpy as np

from nearcube.client.backend import Write
from nearcube.client.calls import Steps
from nearcube.client.encoding import encode, encode_vector, encode_vectors, encode_write
from nearcube.client.results import Hit, Metadata, Page, Point, Projection, Summary, settings_of
from nearcube.client.wire import Wire
from nearcube.model import queries
from nearcube.model.operations import Patch
from nearcube.model.schema import Schema
from nearcube.model.vectors import SparseVectors, Vectors

COLLECTIONS = "/v1/collections"
# For each kind of write: its own route, and the count in its reply.
_WRITES = {
    "upsert": ("points", "upserted"),
    "patch": ("points/patch", "patched"),
    "delete": ("points/delete", "deleted"),
}


class Remote:
    def __init__(self, wire: Wire) -> None:
        self._wire, self.place = wire, wire.url

    def create(self, name: str, schema: Schema, shards: int | None) -> Steps[None]:
        body = settings_of(schema) | ({} if shards is None else {"shards": shards})
        yield from self._wire.call("PUT", f"{COLLECTIONS}/{name}", encode(body), writes=True)

    def drop(self, name: str) -> Steps[None]:
        yield from self._wire.call("DELETE", f"{COLLECTIONS}/{name}", writes=True)

    def summaries(self) -> Steps[list[Summary]]:
        found: list[Summary] = (yield from self._wire.call("GET", COLLECTIONS))["collections"]
        return found

    def apply(self, name: str, write: Write) -> Steps[int]:
        kind, body = encode_write(write)
        action, counted = _WRITES[kind]
        count: int = (yield from self._wire.call("POST", f"{COLLECTIONS}/{name}/{action}", body, writes=True))[counted]
        return count

    def write(self, name: str, writes: Sequence[Write]) -> Steps[list[int]]:
        encoded = list(map(encode_write, writes))
        body = b'{"operations":[%b]}' % b",".join(b'{"%b":%b}' % (kind.encode(), each) for kind, each in encoded)
        replies = (yield from self._wire.call("POST", f"{COLLECTIONS}/{name}/write", body, writes=True))["results"]
        return [reply[_WRITES[kind][1]] for (kind, _), reply in zip(encoded, replies, strict=True)]

    def patch_one(self, name: str, patch: Patch) -> Steps[Metadata]:
        # Dots are escaped too, or "." and ".." would move along the path.
        path = f"{COLLECTIONS}/{name}/points/{quote(patch.ids[0], safe='').replace('.', '%2E')}"
        [changes] = patch.points.metadata or []
        body = b'{"metadata":%b}' % changes
        merged: Metadata = (yield from self._wire.call("PATCH", path, body, writes=True))["metadata"]
        return merged

    def read(self, name: str, query: queries.Query[Any], options: Mapping[str, Any]) -> Steps[Any]:
        path = f"{COLLECTIONS}/{name}"

        def post(action: str, **fields: Any) -> Steps[Any]:
            return self._wire.call("POST", f"{path}/{action}", encode({**fields, **options}))

        match query:
            case queries.Nearest(target):
                return _hits((yield from post("search", **_target(target))))
            case queries.NearestBatch(vectors):
                return list(map(_hits, (yield from post("search/batch", vectors=encode_vectors(vectors)))["results"]))
            case queries.Get(ids):
                return list(map(_point, (yield from post("points/get", ids=ids))["points"]))
            case queries.Scroll():
                return (yield from self._page(path, dict(options)))
            case queries.Duplicates():
                return (yield from post("duplicates"))["groups"]
            case queries.Hash(vector):
                return (yield from post("hash", **_target(vector)))
            case queries.Inspect(target):
                return (yield from post("inspect", **_target(target)))
            case queries.Describe():
                return (yield from self._wire.call("GET", path))
        raise NotImplementedError(type(query).__name__)

    def _page(self, path: str, options: dict[str, Any]) -> Steps[Page]:
        # A query string cannot hold an empty list.
        ids_only, options["include"] = not options["include"], options["include"] or ["metadata"]
        if "filter" in options:
            options["filter"] = encode(options["filter"])
        found = yield from self._wire.call("GET", f"{path}/points?{urlencode(options, doseq=True)}")
        return Page([Point(point["id"]) if ids_only else _point(point) for point in found["points"]], found["cursor"])

    def project(self, vectors: Vectors, options: Mapping[str, Any]) -> Steps[Projection]:
        body = {"vectors": encode_vectors(vectors), **options}
        if isinstance(vectors, SparseVectors):
            body["input_dim"] = vectors.dim
        reply = yield from self._wire.call("POST", "/v1/projections", encode(body))
        reply["vectors"] = np.array(reply["vectors"], np.float32)
        return Projection(*map(reply.get, Projection.__match_args__))

    def projection_dimension(self, points: int, epsilon: float, never_shrink: bool) -> Steps[int]:
        query = urlencode({"points": points, "epsilon": epsilon, "never_shrink": never_shrink})
        dim: int = (yield from self._wire.call("GET", f"/v1/projections/dimension?{query}"))["dim"]
        return dim

    def check_ready(self) -> Steps[None]:
        yield from self._wire.call("GET", "/readyz", once=True)

    def close(self) -> Steps[None]:
        return self._wire.close()


def _target(target: Vectors | str | None) -> dict[str, Any]:
    return {} if target is None else {"id": target} if isinstance(target, str) else {"vector": encode_vector(target)}


def _vector(sent: Any) -> Any:
    return np.array(sent, np.float32) if isinstance(sent, list) else sent


def _vectors(sent: dict[str, Any] | None) -> Any:
    return sent and {name: _vector(vector) for name, vector in sent.items()}


def _point(sent: dict[str, Any]) -> Point:
    return Point(sent["id"], _vector(sent.get("vector")), sent.get("metadata"), _vectors(sent.get("vectors")))


def _hits(answer: dict[str, Any]) -> list[Hit]:
    return [
        Hit(hit["id"], hit["distance"], hit.get("metadata"), _vector(hit.get("vector")), _vectors(hit.get("vectors")))
        for hit in answer["hits"]
    ]
