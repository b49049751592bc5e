"""The calls on a database as a whole, and the choice of a back end."""

import os
import ssl
from collections.abc import Callable, Mapping
from typing import Any, Generic, Self, TypeVar

import httpx

from nearcube.client import inputs
from nearcube.client.backend import Backend
from nearcube.client.calls import Awaiting, Blocking, Steps, operation
from nearcube.client.collection import AsyncCollection, Collection
from nearcube.client.remote import Remote
from nearcube.client.results import Projection, Summary
from nearcube.client.values import plain
from nearcube.client.wire import Wire
from nearcube.errors import InvalidInputError, UnavailableError
from nearcube.model.ids import check_name
from nearcube.model.limits import MAX_SHARDS
from nearcube.model.schema import Schema
from nearcube.model.vectors import SparseVectors, check_vectors
from nearcube.settings import MAX_SPARSE_DIM, Cube, Kind, Metric, check_whole

Handle = TypeVar("Handle", Collection, AsyncCollection)


class _Calls(Generic[Handle]):
    _pool_type: Callable[..., Any]
    _handle_type: type[Handle]

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        path: str | os.PathLike[str] | None = None,
        timeout: float = 300,
        retries: int = 3,
        verify: ssl.SSLContext | bool = True,
    ) -> None:
        """With `path`, open that folder or ":memory:" as an embedded database.

        Otherwise `url` and `api_key` default to NEARCUBE_URL and NEARCUBE_API_KEY, and nothing is sent until the
        first call.
        """
        self._backend: Backend
        if path is None:
            self._backend = Remote(Wire(type(self)._pool_type, url, api_key, timeout, retries, verify))
        elif url is None:
            from nearcube.client.embedded import Embedded

            self._backend = Embedded(path)
        else:
            raise InvalidInputError("give either a server's url or an embedded database's path, and not both")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} at {self._backend.place}>"

    def collection(self, name: str) -> Handle:
        """A handle on a collection. Whether it exists shows at the first call."""
        return self._handle_type(self._backend, name)

    @operation
    def create_collection(
        self,
        /,
        name: str,
        dim: int | None = None,
        metric: Metric | None = None,
        *,
        cube: Cube | Mapping[str, Any] | None = None,
        sparse: bool = False,
        vectors: Mapping[str, Mapping[str, Any]] | None = None,
        shards: int | None = None,
    ) -> Steps[Handle]:
        """Create a collection, or open one that has the same settings. `metric` is cosine by default.

        A sparse one needs no `dim`. For named vectors, give `vectors` alone, with such settings under each name.
        """
        handle = self.collection(name)
        settings = {"dim": dim, "metric": metric, "cube": cube, "sparse": sparse or None, "vectors": vectors}
        if shards is not None:
            check_whole("shards", shards, 1, MAX_SHARDS)
        yield from self._backend.create(name, Schema.from_dict(plain(settings, "a setting")), plain(shards, "shards"))
        return handle

    @operation
    def list_collections(self) -> Steps[list[Summary]]:
        return self._backend.summaries()

    @operation
    def delete_collection(self, name: str) -> Steps[None]:
        """Delete a collection and all its points."""
        check_name(name)
        return self._backend.drop(name)

    @operation
    def is_ready(self) -> Steps[bool]:
        """Whether the server answers, and has finished starting. It is asked once."""
        try:
            yield from self._backend.check_ready()
        except UnavailableError:
            return False
        return True

    @operation
    def projection_dimension(self, points: int, epsilon: float, *, never_shrink: bool = False) -> Steps[int]:
        """The dimension that keeps squared distances among so many points within `epsilon`."""
        return self._backend.projection_dimension(plain(points, "points"), plain(epsilon, "epsilon"), never_shrink)

    @operation
    def project(
        self,
        /,
        vectors: inputs.VectorsLike,
        dim: int | None = None,
        *,
        epsilon: float | None = None,
        kind: Kind = "gaussian",
        seed: int = 0,
        never_shrink: bool = False,
        scale: float = 1.0,
        input_dim: int | None = None,
    ) -> Steps[Projection]:
        """Project vectors at random. The options are those of POST /v1/projections."""
        matrix = inputs.as_matrix(vectors)
        width = getattr(vectors, "shape", matrix.shape)[-1] if isinstance(matrix, SparseVectors) else matrix.shape[1]
        check_whole("input_dim", width := width if input_dim is None else input_dim, 1, MAX_SPARSE_DIM)
        options = {
            "dim": dim,
            "epsilon": epsilon,
            "kind": kind,
            "seed": seed,
            "never_shrink": never_shrink,
            "scale": scale,
        }
        return self._backend.project(check_vectors(matrix, int(width), "l2"), plain(options, "an option"))

    @operation
    def close(self) -> Steps[None]:
        """End the connections, or close the embedded database and let go of its folder."""
        return self._backend.close()


class Client(_Calls[Collection], Blocking):
    """A Nearcube server, or an embedded database. Threads may share one."""

    _pool_type, _handle_type = httpx.Client, Collection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Calls[AsyncCollection], Awaiting):
    """`Client` for asyncio: the same calls, as coroutines."""

    _pool_type, _handle_type = httpx.AsyncClient, AsyncCollection

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
