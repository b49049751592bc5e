"""The calls on one collection."""

import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack
from urllib.parse import quote, urlencode

from pydantic_core import to_json

from nearcube.client import encoding
from nearcube.client.calls import Awaiting, Blocking, Pause, Steps, operation
from nearcube.client.encoding import Id, Ids, Matrix, VectorLike, VectorsLike
from nearcube.client.progress import progress_bar
from nearcube.client.results import Description, Hit, Metadata, Page, Point, read_hits, read_point
from nearcube.client.values import plain
from nearcube.client.wire import Wire
from nearcube.errors import InvalidInputError, NearcubeError, UnavailableError
from nearcube.model.limits import MAX_BATCH

Filter = Mapping[str, Any]
Parts = Sequence[Literal["metadata", "vector"]]

EVERYTHING: Parts = ("metadata", "vector")
# So many of the largest dense points still fit in one reply.
PAGE = 400
HITS_PER_REQUEST = 50_000
POLL_SECONDS = 0.05


class SearchOptions(TypedDict, total=False):
    recall: float
    radius: float | None
    filter: Filter | None
    include: Parts


def _segment(text: str) -> str:
    """Text as one step of a path. Dots are escaped too, or "." and ".." would move along it."""
    return quote(text, safe="").replace(".", "%2E")


def path_of(name: str) -> str:
    if not isinstance(name, str) or not name or "/" in name:
        raise InvalidInputError(f"a collection's name should be ASCII letters, digits, '_', '-' and '.', not {name!r}")
    return f"/v1/collections/{_segment(name)}"


class _Calls:
    def __init__(self, wire: Wire, name: str) -> None:
        self.name = name
        self._wire, self._path = wire, path_of(name)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} at {self._wire.url}>"

    def _post(self, action: str, body: object, *, writes: bool = False) -> Steps[Any]:
        return self._wire.call("POST", f"{self._path}/{action}", body, writes=writes)

    def _describe(self) -> Steps[Description]:
        return self._wire.call("GET", self._path)

    def _check_if_split(self, matrix: Matrix, spans: list[slice]) -> Steps[None]:
        """The server judges one request at a time, which for several would be too late."""
        if len(spans) > 1:
            encoding.check_vectors(matrix, (yield from self._describe()))

    @operation
    def describe(self) -> Steps[Description]:
        """The settings, the number of points, and the state of the index."""
        return self._describe()

    @operation
    def count(self) -> Steps[int]:
        return (yield from self._describe())["count"]

    @operation
    def wait_until_indexed(self, timeout: float = 3600) -> Steps[None]:
        """Return once no background work is pending. Searches are right before that too, but slower."""
        deadline = time.monotonic() + timeout
        while (yield from self._describe())["indexing"]:
            if time.monotonic() > deadline:
                raise UnavailableError(f"collection {self.name!r} is still indexing after {timeout:g} seconds")
            yield Pause(POLL_SECONDS)

    @operation
    def upsert(
        self,
        ids: Ids,
        vectors: VectorsLike,
        metadata: Iterable[Mapping[str, Any] | None] | None = None,
        *,
        progress: bool | None = None,
    ) -> Steps[int]:
        """Add points, or replace those with the same ids, and return how many were sent.

        A large upload is checked whole, and then goes in several requests.
        """
        names, matrix = encoding.as_ids(ids), encoding.as_matrix(vectors)
        documents = None if metadata is None else encoding.encode_metadata(metadata)
        for column, what in ((matrix, "vectors"), (documents, "metadata")):
            if column is not None and len(column) != len(names):
                raise InvalidInputError(f"ids has {len(names):,} entries, and {what} has {len(column):,}")
        spans = list(encoding.split(matrix, names, documents))
        if len(spans) == 1 and not progress:
            yield from self._post("points", encoding.encode_points(names, matrix, documents), writes=True)
            return len(names)
        yield from self._check_if_split(matrix, spans)
        with progress_bar(len(names), show=progress) as bar:
            for span in spans:
                body = encoding.encode_points(names[span], matrix[span], documents and documents[span])
                try:
                    yield from self._post("points", body, writes=True)
                except NearcubeError as error:
                    error.add_note(f"The first {span.start:,} points were stored.")
                    raise
                bar.update(span.stop - span.start)
        return len(names)

    @operation
    def upsert_encoded(self, body: bytes) -> Steps[None]:
        """Send one upsert whose JSON body is made already."""
        yield from self._post("points", body, writes=True)

    @operation
    def get(self, ids: Ids, *, include: Parts = EVERYTHING) -> Steps[list[Point]]:
        """Those of the points that exist, in the order asked for."""
        names = encoding.as_ids(ids)
        points: list[Point] = []
        for start in range(0, len(names), PAGE):
            found = yield from self._post(
                "points/get", {"ids": names[start : start + PAGE], **_options(include=include)}
            )
            points += map(read_point, found["points"])
        return points

    @operation
    def page(
        self, cursor: str | None = None, *, limit: int = PAGE, filter: Filter | None = None, include: Parts = EVERYTHING
    ) -> Steps[Page]:
        """Some points in order of id, with the cursor for the next page, or None. `points` goes through them all."""
        # A query string cannot hold an empty list.
        query = {"limit": limit, "cursor": cursor or "", "include": include or ["metadata"]}
        if filter is not None:
            query["filter"] = to_json(plain(filter, "filter"))
        found = yield from self._wire.call("GET", f"{self._path}/points?{urlencode(query, doseq=True)}")
        return Page(
            [read_point(point) if include else Point(point["id"]) for point in found["points"]], found["cursor"]
        )

    @operation
    def patch(self, id: Id, metadata: Mapping[str, Any]) -> Steps[Metadata]:
        """Set some of a point's metadata, where None removes a key, and return all of it."""
        path = f"{self._path}/points/{_segment(encoding.as_id(id))}"
        body = {"metadata": plain(metadata, "metadata")}
        merged: Metadata = (yield from self._wire.call("PATCH", path, body, writes=True))["metadata"]
        return merged

    @operation
    def delete(self, ids: Ids | None = None, *, filter: Filter | None = None) -> Steps[int]:
        """Delete points by id or by filter, and count those that existed."""
        if (ids is None) == (filter is None):
            raise InvalidInputError("delete takes either ids or filter, and not both")
        bodies: list[object] = [{"filter": plain(filter, "filter")}]
        if ids is not None:
            names = encoding.as_ids(ids)
            bodies = [{"ids": names[start : start + MAX_BATCH]} for start in range(0, len(names), MAX_BATCH)]
        deleted = 0
        for body in bodies:
            deleted += (yield from self._post("points/delete", body, writes=True))["deleted"]
        return deleted

    @operation
    def search(
        self, vector: VectorLike | None = None, k: int = 10, *, id: Id | None = None, **options: Unpack[SearchOptions]
    ) -> Steps[list[Hit]]:
        """The `k` points nearest to a vector, or to the stored point `id`, nearest first."""
        return read_hits((yield from self._post("search", _query(vector, id) | _options(k=k, **options))))

    @operation
    def search_batch(
        self, vectors: VectorsLike, k: int = 10, **options: Unpack[SearchOptions]
    ) -> Steps[list[list[Hit]]]:
        """The hits of each of many queries."""
        matrix = encoding.as_matrix(vectors)
        hits = PAGE if "vector" in options.get("include", ()) else HITS_PER_REQUEST
        spans = list(encoding.split(matrix, most=min(max(hits // max(k, 1), 1), MAX_BATCH)))
        yield from self._check_if_split(matrix, spans)
        results: list[list[Hit]] = []
        shared = _options(k=k, **options)
        for span in spans:
            body = {"vectors": encoding.encode_vectors(matrix[span]), **shared}
            results += map(read_hits, (yield from self._post("search/batch", body))["results"])
        return results

    @operation
    def duplicates(
        self, radius: float, *, recall: float | None = None, filter: Filter | None = None
    ) -> Steps[list[list[str]]]:
        """Groups of ids, in each of which the points are linked by distances of `radius` or less."""
        body = _options(radius=radius, filter=filter, **({} if recall is None else {"recall": recall}))
        groups: list[list[str]] = (yield from self._post("duplicates", body))["groups"]
        return groups

    @operation
    def hash(self, vector: VectorLike) -> Steps[dict[str, Any]]:
        """A vector's place in each cube, and its bucket."""
        return self._post("hash", _query(vector, None))

    @operation
    def inspect(
        self, vector: VectorLike | None = None, k: int = 10, *, id: Id | None = None, **options: Unpack[SearchOptions]
    ) -> Steps[dict[str, Any]]:
        """What the console draws: bucket sizes, sampled points in the cube and, for a query, the buckets it probes."""
        return self._post("inspect", _query(vector, id) | _options(k=k, **options))


def _options(**options: object) -> dict[str, Any]:
    return {name: plain(value, name) for name, value in options.items()}


def _query(vector: VectorLike | None, point_id: Id | None) -> dict[str, Any]:
    query: dict[str, Any] = {} if vector is None else {"vector": encoding.encode_vector(vector)}
    return query if point_id is None else query | {"id": encoding.as_id(point_id)}


class Collection(_Calls, Blocking):
    """A collection on a server, from `Client.collection` or `Client.create_collection`."""

    def points(self, *, filter: Filter | None = None, include: Parts = EVERYTHING) -> Iterator[Point]:
        """Every point in order of id, fetched a page at a time."""
        page = Page([], "")
        while page.cursor is not None:
            page = self.page(page.cursor, filter=filter, include=include)
            yield from page.points


class AsyncCollection(_Calls, Awaiting):
    """`Collection`, with every call a coroutine."""

    async def points(self, *, filter: Filter | None = None, include: Parts = EVERYTHING) -> AsyncIterator[Point]:
        """Every point in order of id, fetched a page at a time."""
        page = Page([], "")
        while page.cursor is not None:
            page = await self.page(page.cursor, filter=filter, include=include)
            for point in page.points:
                yield point
