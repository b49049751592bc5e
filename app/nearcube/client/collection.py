"""The calls on one collection."""

import math
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

from nearcube.client import inputs, writes
from nearcube.client.backend import Backend, Write
from nearcube.client.calls import Awaiting, Blocking, Pause, Steps, operation
from nearcube.client.inputs import Documents, Id, Ids, NamedVectors, VectorLike, VectorsLike
from nearcube.client.progress import progress_bar
from nearcube.client.results import Description, Hit, Metadata, Page, Point, schema_of
from nearcube.client.values import plain
from nearcube.errors import InvalidInputError, InvalidPointError, InvalidVectorError, NearcubeError, UnavailableError
from nearcube.model import queries
from nearcube.model.filters import parse_filter
from nearcube.model.ids import as_id, check_name, read_cursor
from nearcube.model.limits import MAX_BATCH, MAX_INSPECTED_POINTS
from nearcube.model.operations import Delete, DeleteMatching, Patch, PatchMatching, Upsert, check_operations
from nearcube.model.points import Points
from nearcube.model.queries import Include, Search
from nearcube.model.vectors import Vectors
from nearcube.settings import check_whole

Filter = Mapping[str, Any]
Parts = Sequence[Literal["metadata", "vector"]]
# Points as the HTTP API takes them.
Rows = Iterable[Mapping[str, Any]]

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
    using: str | None


class _Calls:
    def __init__(self, backend: Backend, name: str) -> None:
        check_name(name)
        self.name, self._backend = name, backend

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} at {self._backend.place}>"

    def _describe(self) -> Steps[Description]:
        return self._backend.read(self.name, queries.Describe(), {})

    def _write_in_pieces(self, write: Write, progress: bool | None = None) -> Steps[int]:
        """One operation, of any size. Each piece is judged alone, which for a later one would be too late."""
        whole = write.operation
        if isinstance(whole, PatchMatching | DeleteMatching):
            return (yield from self._backend.apply(self.name, write))
        spans = (
            inputs.split(inputs.lengths(whole.ids)) if isinstance(whole, Delete) else inputs.split_points(whole.points)
        )
        if len(spans) < 2 and not (spans and progress):
            return (yield from self._backend.apply(self.name, write))
        if len(spans) > 1 and not isinstance(whole, Delete):
            schema = schema_of((yield from self._describe()))
            for span in spans:
                try:
                    check_operations(schema, [writes.piece_of(whole, span).operation])
                except InvalidPointError as error:
                    raise InvalidPointError(span.start + error.position, error.point_id, error.problem) from None
        count = 0
        with progress_bar(len(whole.ids), show=progress) as bar:
            for span in spans:
                try:
                    count += yield from self._backend.apply(self.name, writes.piece_of(whole, span))
                except NearcubeError as error:
                    done = {Upsert: "stored", Patch: "patched", Delete: "deleted"}[type(whole)]
                    error.add_note(f"The first {span.start:,} points were {done}.")
                    raise
                bar.update(span.stop - span.start)
        return count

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
        while (state := (yield from self._describe()))["indexing"]:
            if time.monotonic() > deadline:
                cause = f": {state['indexing_error']}" if state.get("indexing_error") else ""
                raise UnavailableError(f"collection {self.name!r} is still indexing after {timeout:g} seconds{cause}")
            yield Pause(POLL_SECONDS)

    @operation
    def upsert(
        self,
        ids: Ids | None = None,
        vectors: VectorsLike | NamedVectors | None = None,
        metadata: Documents | None = None,
        *,
        points: Rows | None = None,
        progress: bool | None = None,
    ) -> Steps[int]:
        """Add points, or replace those with the same ids, and return how many were sent.

        `vectors` is a matrix, or a dict of them by name. A large upload is checked whole, and then stored in pieces.
        """
        write: Any = writes.upsert(ids, vectors, metadata, points)
        yield from self._write_in_pieces(write, progress)
        return len(write.operation.ids)

    @operation
    def upsert_checked(self, points: Points) -> Steps[None]:
        """Store one piece of an import, which has split and checked its points itself."""
        yield from self._backend.apply(self.name, Write(Upsert(points)))

    @operation
    def patch(self, id: Id, metadata: Mapping[str, Any]) -> Steps[Metadata]:
        """Set some of a point's metadata, where None removes a key, and return all of it."""
        if isinstance(id, Iterable) and not isinstance(id, str | bytes):
            raise InvalidInputError("patch takes one id, and patch_many takes several")
        change = Points([as_id(id)], [inputs.metadata_json(metadata)], {})
        return self._backend.patch_one(self.name, Patch(change, returning=True))

    @operation
    def patch_many(
        self,
        ids: Ids | None = None,
        metadata: Documents | Mapping[str, Any] | None = None,
        vectors: VectorsLike | NamedVectors | None = None,
        *,
        filter: Filter | None = None,
        points: Rows | None = None,
    ) -> Steps[int]:
        """Change points by id or by filter, and count those that existed. None removes a key or a named vector.

        `metadata` is one patch for each id, or one for all the points.
        """
        return self._write_in_pieces(writes.patch(ids, metadata, vectors, filter, points))

    @operation
    def delete(self, ids: Ids | None = None, *, filter: Filter | None = None) -> Steps[int]:
        """Delete points by id or by filter, and count those that existed."""
        return self._write_in_pieces(writes.delete(ids, filter))

    @operation
    def write(self, operations: Iterable[Mapping[str, Mapping[str, Any]]]) -> Steps[list[int]]:
        """Apply operations in order, all or none, and count the points of each. No reader sees them half done.

        Each is like `{"delete": {"filter": ...}}`, with the keywords of `upsert`, `patch_many` or `delete`.
        """
        return self._backend.write(self.name, writes.compound(operations))

    @operation
    def get(self, ids: Ids, *, include: Parts = EVERYTHING) -> Steps[list[Point]]:
        """Those of the points that exist, in the order asked for."""
        names, (parts, options) = inputs.as_ids(ids), _include(include)
        points: list[Point] = []
        for start in range(0, len(names), PAGE):
            points += yield from self._backend.read(self.name, queries.Get(names[start : start + PAGE], parts), options)
        return points

    @operation
    def page(
        self, cursor: str | None = None, *, limit: int = PAGE, filter: Filter | None = None, include: Parts = EVERYTHING
    ) -> Steps[Page]:
        """Some points in order of id, with the cursor for the next page, or None. `points` goes through them all."""
        check_whole("limit", limit, 1, MAX_BATCH)
        parts, options = _include(include)
        options |= _given({"cursor": cursor, "limit": limit, "filter": filter})
        query = queries.Scroll(read_cursor(cursor or ""), int(limit), parse_filter(options.get("filter")), parts)
        return self._backend.read(self.name, query, options)

    @operation
    def search(
        self, vector: VectorLike | None = None, k: int = 10, *, id: Id | None = None, **options: Unpack[SearchOptions]
    ) -> Steps[list[Hit]]:
        """The `k` points nearest to a vector, or to the stored point `id`, nearest first."""
        if (target := _target(vector, id)) is None:
            raise InvalidInputError("a search takes either vector or id")
        given = _given({"k": k, **options})
        return self._backend.read(self.name, queries.Nearest(target, Search.parse(given)), given)

    @operation
    def search_batch(
        self, vectors: VectorsLike, k: int = 10, **options: Unpack[SearchOptions]
    ) -> Steps[list[list[Hit]]]:
        """The hits of each of many queries."""
        matrix, given = _queries(vectors), _given({"k": k, **options})
        search = Search.parse(given)
        hits = PAGE if search.include.vector else HITS_PER_REQUEST
        spans = inputs.split(inputs.json_sizes(matrix), min(max(hits // search.k, 1), MAX_BATCH))
        if len(spans) > 1:  # So that a bad one is named by its place among them all.
            schema = schema_of((yield from self._describe()))
            matrix = queries.check_query_vectors(matrix, schema.vectors[schema.resolve(search.using)], k=0)
        results: list[list[Hit]] = []
        for span in spans:
            results += yield from self._backend.read(self.name, queries.NearestBatch(matrix[span], search), given)
        return results

    @operation
    def duplicates(
        self, radius: float, *, recall: float | None = None, filter: Filter | None = None, using: str | None = None
    ) -> Steps[list[list[str]]]:
        """Groups of ids, in each of which the points are linked by distances of `radius` or less."""
        given = _given({"radius": radius, "recall": recall, "filter": filter, "using": using})
        queries.check_radius(radius := plain(radius, "radius"))
        search = Search.parse(given)
        return self._backend.read(self.name, queries.Duplicates(radius, search.recall, search.filter, using), given)

    @operation
    def hash(self, vector: VectorLike, *, using: str | None = None) -> Steps[dict[str, Any]]:
        """A vector's place in each cube, and its bucket."""
        return self._backend.read(self.name, queries.Hash(inputs.as_vector(vector), using), _given({"using": using}))

    @operation
    def inspect(
        self,
        vector: VectorLike | None = None,
        k: int = 10,
        *,
        id: Id | None = None,
        points: int = 4000,
        **options: Unpack[SearchOptions],
    ) -> Steps[dict[str, Any]]:
        """What the console draws: bucket sizes, sampled points in the cube and, for a query, the buckets it probes."""
        check_whole("points", points, 1, MAX_INSPECTED_POINTS)
        given = _given({"k": k, **options})
        query = queries.Inspect(_target(vector, id), Search.parse(given), int(points))
        return self._backend.read(self.name, query, given | {"points": query.points})


def _given(options: Mapping[str, object]) -> dict[str, Any]:
    """The options as JSON's values. None stands for the default."""
    given = {name: plain(value, name) for name, value in options.items() if value is not None}
    if given.get("radius") in (math.inf, -math.inf):
        raise InvalidInputError("radius should be a finite number")
    if not isinstance(given.get("using", ""), str):
        raise InvalidInputError(f"using should be a vector's name, not {given['using']!r:.50}")
    return given


def _include(include: Parts | None) -> tuple[Include, dict[str, Any]]:
    parts = Include.parse(EVERYTHING if include is None else plain(include, "include"))
    return parts, {"include": [name for name in parts._fields if getattr(parts, name)]}


def _target(vector: VectorLike | None, point_id: Id | None) -> Vectors | str | None:
    if vector is None:
        return None if point_id is None else as_id(point_id)
    if point_id is not None:
        raise InvalidInputError("a search takes either vector or id, and not both")
    return inputs.as_vector(vector)


def _queries(vectors: VectorsLike) -> Vectors:
    try:
        return inputs.as_matrix(vectors)
    except InvalidVectorError as error:
        raise InvalidInputError(f"vectors[{error.position}] {error.problem}") from None


class Collection(_Calls, Blocking):
    """A collection, from `Client.collection` or `Client.create_collection`."""

    def points(self, *, filter: Filter | None = None, include: Parts = EVERYTHING) -> Iterator[Point]:
        """Every point in order of id, fetched a page at a time."""
        page, filter = Page([], ""), plain(filter, "filter")
        while page.cursor is not None:
            page = self.page(page.cursor, filter=filter, include=include)
            yield from page.points


class AsyncCollection(_Calls, Awaiting):
    """`Collection`, with every call a coroutine."""

    async def points(self, *, filter: Filter | None = None, include: Parts = EVERYTHING) -> AsyncIterator[Point]:
        """Every point in order of id, fetched a page at a time."""
        page, filter = Page([], ""), plain(filter, "filter")
        while page.cursor is not None:
            page = await self.page(page.cursor, filter=filter, include=include)
            for point in page.points:
                yield point
