"""The back end that is a database in this process. Importing this loads the engine."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import asdict
from itertools import islice, repeat
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pydantic_core import to_jsonable_python

from nearcube.client.backend import Write, closed
from nearcube.client.calls import Steps
from nearcube.client.results import Hit, Metadata, Page, Point, Projection, Summary, sparse_vector
from nearcube.database.interface import Database
from nearcube.database.listing import listing
from nearcube.database.local import LocalDatabase
from nearcube.errors import InvalidInputError, NearcubeError
from nearcube.model import metadata as documents
from nearcube.model import queries, results
from nearcube.model.ids import no_such_point, write_cursor
from nearcube.model.operations import Operation, Patch, Upsert
from nearcube.model.points import Points
from nearcube.model.queries import Checkpoint, carry_on
from nearcube.model.schema import Schema
from nearcube.model.vectors import SparseVectors, Vectors
from nearcube.projection import embed, lemma_dimension
from nearcube.storage.folder import DataFolder

T = TypeVar("T")

IN_MEMORY = ":memory:"

# The databases of clients that were dropped unclosed, each with its process. The collector may run in a thread that
# closing would wait for, so they are closed when the next client opens.
_abandoned: list[tuple[int, Database]] = []


class _Work(NamedTuple):
    """On an event loop it runs in a thread, and stops at its next checkpoint if its task is cancelled."""

    work: Callable[[Checkpoint], Any]
    # Gives the same result if that takes no time, and otherwise None.
    quickly: Callable[[], Any] | None = None

    def run(self) -> Any:
        return self.work(carry_on)

    async def run_async(self) -> Any:
        if self.quickly:
            await asyncio.sleep(0)  # Or a loop of quick searches would starve every other task.
            if (result := self.quickly()) is not None:
                return result
        left = threading.Event()

        def checkpoint() -> None:
            if left.is_set():
                raise CancelledError

        try:
            return await asyncio.to_thread(self.work, checkpoint)
        finally:
            left.set()


class Embedded:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise InvalidInputError(f"path should be a folder or {IN_MEMORY!r}, not {path!r:.50}")
        self._process = os.getpid()
        _close_abandoned()
        folder = None if os.fspath(path) == IN_MEMORY else DataFolder(Path(path).expanduser())
        self.place = str(folder.root) if folder else IN_MEMORY
        self._database: Database = LocalDatabase(folder)
        self._unclosed = weakref.finalize(self, _abandoned.append, (self._process, self._database))
        self._unclosed.atexit = False  # Every write is on disk already, and other exit handlers may use the client.

    def _open(self) -> Database:
        if os.getpid() != self._process:
            raise NearcubeError(
                f"the embedded database at {self.place} belongs to the process that opened it, and this one is a fork "
                "of that. Use threads, or serve the folder with `nearcube serve` and give each process its URL"
            )
        if not self._unclosed.alive:
            raise closed()
        return self._database

    def _call(self, call: Callable[[Database], T]) -> Steps[T]:
        database = self._open()
        result: T = yield _Work(lambda _: call(database))
        return result

    def create(self, name: str, schema: Schema, shards: int | None) -> Steps[None]:
        yield from self._call(lambda database: database.create(name, schema, shards))

    def drop(self, name: str) -> Steps[None]:
        return self._call(lambda database: database.drop(name))

    def summaries(self) -> Steps[list[Summary]]:
        listed: list[Any] = yield from self._call(listing)
        return listed

    def apply(self, name: str, write: Write) -> Steps[int]:
        return (yield from self.write(name, [write]))[0]

    def write(self, name: str, writes: Sequence[Write]) -> Steps[list[int]]:
        operations = (_with_own_vectors(write.operation) for write in writes)
        outcomes = yield from self._call(lambda database: database.get(name).write(list(operations)).result())
        return [outcome.points for outcome in outcomes]

    def patch_one(self, name: str, patch: Patch) -> Steps[Metadata]:
        [outcome] = yield from self._call(lambda database: database.get(name).write([patch]).result())
        if not outcome.metadata:
            raise no_such_point(patch.ids[0])
        merged: Metadata = documents.decode(outcome.metadata[patch.ids[0]])
        return merged

    def read(self, name: str, query: queries.Query[Any], options: Mapping[str, Any]) -> Steps[Any]:
        database = self._open()

        def answer(checkpoint: Checkpoint) -> Any:
            collection = database.get(name)
            return _shown(collection.read(query, checkpoint), name, collection.schema)

        def answer_quickly() -> Any:
            if (collection := database.get_if_open(name)) is None or (found := collection.read_quickly(query)) is None:
                return None
            return _shown(found, name, collection.schema)

        return (yield _Work(answer, answer_quickly))

    def project(self, vectors: Vectors, options: Mapping[str, Any]) -> Steps[Projection]:
        self._open()
        made = yield _Work(lambda checkpoint: embed(vectors, **options, checkpoint=checkpoint))
        return Projection(
            made.vectors, made.dim, made.kind, made.seed, float(made.scale), asdict(made.distortion), made.note
        )

    def projection_dimension(self, points: int, epsilon: float, never_shrink: bool) -> Steps[int]:
        return self._call(lambda _: lemma_dimension(points, epsilon, never_shrink=never_shrink))

    def check_ready(self) -> Steps[None]:
        return self._call(lambda _: None)

    def close(self) -> Steps[None]:
        # A forked child leaves the files and the lock as they are, since its parent is using them.
        if os.getpid() == self._process and self._unclosed.detach():
            yield _Work(lambda _: self._database.close())


def _with_own_vectors(operation: Operation) -> Operation:
    """The database may keep what it is given, and the caller may go on to change its arrays."""
    return operation.take(range(len(operation.ids))) if isinstance(operation, Upsert | Patch) else operation


def _close_abandoned() -> None:
    for entry in _abandoned.copy():
        if entry[0] == os.getpid():
            with suppress(ValueError):  # Another thread took it.
                _abandoned.remove(entry)
                entry[1].close()


def _shown(found: Any, name: str, schema: Schema) -> Any:
    """A query's result as the client returns it."""
    match found:
        case results.Hits(points, distances):
            return _hits(points, distances, schema)
        case results.HitTable(points, distances):
            filled = np.isfinite(distances)
            hits = iter(_hits(points, distances[filled], schema))
            return [list(islice(hits, count)) for count in filled.sum(axis=1).tolist()]
        case results.Page(points, last):
            return Page(_points(points, schema), write_cursor(last))
        case Points():
            return _points(found, schema)
        case results.Description():
            return {"name": name, **found.to_dict()}
    return to_jsonable_python(found)


def _hits(points: Points, distances: Any, schema: Schema) -> list[Hit]:
    return list(map(Hit, points.ids, distances.tolist(), _metadata(points), *_vectors(points, schema)))


def _points(points: Points, schema: Schema) -> list[Point]:
    vector, vectors = _vectors(points, schema)
    return list(map(Point, points.ids, vector, _metadata(points), vectors))


def _metadata(points: Points) -> Iterable[Any]:
    return repeat(None) if points.metadata is None else documents.decode(b"[%b]" % b",".join(points.metadata))


def _vectors(points: Points, schema: Schema) -> tuple[Iterable[Any], Iterable[Any]]:
    """Each point's `vector`, and each one's `vectors`."""
    if points.vectors is None:
        return repeat(None), repeat(None)
    named: list[dict[str, Any]] = [{} for _ in points.ids]
    for name, column in points.vectors.items():
        # Copies, which the caller may change, and which keep no other point's vector in memory.
        vectors = map(sparse_vector if isinstance(column.values, SparseVectors) else np.array, column.values)
        for place, vector in zip(column.holders().tolist(), vectors, strict=True):
            named[place][name] = vector
    return ([each.get("") for each in named], repeat(None)) if schema.is_plain else (repeat(None), named)
