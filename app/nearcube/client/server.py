"""The calls on a server as a whole."""

import ssl
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any, Generic, Self, TypeVar
from urllib.parse import urlencode

import httpx
import numpy as np

from nearcube.client import encoding
from nearcube.client.calls import Awaiting, Blocking, Steps, operation
from nearcube.client.collection import AsyncCollection, Collection, path_of
from nearcube.client.results import Projection, Summary
from nearcube.client.values import plain
from nearcube.client.wire import Wire
from nearcube.errors import UnavailableError
from nearcube.settings import Cube, Metric

Handle = TypeVar("Handle", Collection, AsyncCollection)


class _Calls(Generic[Handle]):
    _new_http: Callable[..., Any]
    _new_handle: type[Handle]

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = 300,
        retries: int = 3,
        verify: ssl.SSLContext | bool = True,
    ) -> None:
        """`url` and `api_key` default to NEARCUBE_URL and NEARCUBE_API_KEY. Nothing is sent until the first call."""
        self._wire = Wire(type(self)._new_http, url, api_key, timeout, retries, verify)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} at {self._wire.url}>"

    def collection(self, name: str) -> Handle:
        """A handle on a collection. Whether it exists shows at the first call."""
        return self._new_handle(self._wire, name)

    @operation
    def create_collection(
        self,
        /,
        name: str,
        dim: int | None = None,
        metric: Metric = "cosine",
        *,
        cube: Cube | Mapping[str, Any] | None = None,
        sparse: bool = False,
        shards: int | None = None,
    ) -> Steps[Handle]:
        """Create a collection, or open one that has the same settings. A sparse one needs no `dim`."""
        hashing = asdict(cube) if isinstance(cube, Cube) else cube
        body = {"dim": dim, "metric": metric, "cube": hashing, "sparse": sparse, "shards": shards}
        settings = {key: plain(value, key) for key, value in body.items() if value is not None}
        yield from self._wire.call("PUT", path_of(name), settings, writes=True)
        return self.collection(name)

    @operation
    def close(self) -> Steps[None]:
        return self._wire.close()

    @operation
    def list_collections(self) -> Steps[list[Summary]]:
        found: list[Summary] = (yield from self._wire.call("GET", "/v1/collections"))["collections"]
        return found

    @operation
    def delete_collection(self, name: str) -> Steps[None]:
        """Delete a collection and all its points."""
        yield from self._wire.call("DELETE", path_of(name), writes=True)

    @operation
    def is_ready(self) -> Steps[bool]:
        """Whether the server answers, and has finished starting. It is asked once."""
        try:
            yield from self._wire.call("GET", "/readyz", once=True)
        except UnavailableError:
            return False
        return True

    @operation
    def projection_dimension(self, points: int, epsilon: float, *, never_shrink: bool = False) -> Steps[int]:
        """The dimension that keeps squared distances among so many points within `epsilon`."""
        query = urlencode({"points": points, "epsilon": epsilon, "never_shrink": never_shrink})
        dim: int = (yield from self._wire.call("GET", f"/v1/projections/dimension?{query}"))["dim"]
        return dim

    @operation
    def project(self, /, vectors: encoding.VectorsLike, dim: int | None = None, **options: Any) -> Steps[Projection]:
        """Project vectors at random, in one request. The options are those of POST /v1/projections."""
        matrix = encoding.as_matrix(vectors)
        body = {"vectors": encoding.encode_vectors(matrix), **plain({"dim": dim, **options}, "an option")}
        if hasattr(vectors, "shape"):
            body.setdefault("input_dim", vectors.shape[-1])
        reply = yield from self._wire.call("POST", "/v1/projections", body)
        reply["vectors"] = np.array(reply["vectors"], np.float32)
        return Projection(*map(reply.get, Projection.__match_args__))


class Client(_Calls[Collection], Blocking):
    """A connection to a Nearcube server. Threads may share one."""

    _new_http, _new_handle = httpx.Client, Collection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Calls[AsyncCollection], Awaiting):
    """`Client` for asyncio: the same calls, as coroutines."""

    _new_http, _new_handle = httpx.AsyncClient, AsyncCollection

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
