"""Streams a file into a collection."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, get_args

import numpy as np
from pydantic_core import to_json
from xxhash import xxh3_64_hexdigest

from nearcube.client import Client, Collection, inputs
from nearcube.client.progress import progress_bar
from nearcube.client.results import schema_of, settings_of
from nearcube.errors import ConflictError, InvalidInputError, InvalidPointError, NearcubeError, NotFoundError
from nearcube.files.source import Batch, ReadOptions, RowError, Source
from nearcube.model.points import Points
from nearcube.model.schema import Schema, VectorField
from nearcube.model.vectors import SparseVectors
from nearcube.settings import MAX_SPARSE_DIM, Metric

# By suffix: the module and its function. A module is loaded only when it is needed.
READERS = {
    ".npy": "arrays.read_npy",
    ".fvecs": "arrays.read_fvecs",
    **dict.fromkeys((".hdf5", ".h5"), "arrays.read_hdf5"),
    **dict.fromkeys((".parquet", ".pq"), "parquet.read_parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl.read_jsonl"),
    **dict.fromkeys((".csv", ".tsv", ".txt"), "delimited.read_delimited"),
}
# One piece is parsed or checked while another is committed.
IN_FLIGHT = 2


@dataclass
class Report:
    """How far an import got. The first `stored` points of the file are stored."""

    stored: int = 0
    made_ids: bool = False
    # The line or row that stopped it.
    bad_place: int | None = None
    # Whether a request failed, so that points after the first `stored` may be stored too.
    unsure: bool = False


def open_source(path: Path, options: ReadOptions) -> Source:
    if (reader := READERS.get(path.suffix.lower())) is None:
        raise InvalidInputError(f"its name should end in one of {' '.join(READERS)}")
    module, function = reader.split(".")
    source: Source = getattr(import_module(f"nearcube.files.{module}"), function)(path, options)
    return source


def import_file(
    client: Client,
    name: str,
    path: Path,
    options: ReadOptions,
    report: Report,
    *,
    metric: Metric | None = None,
    id_prefix: str | None = None,
) -> None:
    """Store the file's points in order, up to its first bad one. `report` is right even if this raises."""
    collection, unit = client.collection(name), "line"
    try:
        existing: Schema | None = schema_of(collection.describe())
    except NotFoundError:
        existing = None
    try:
        source = open_source(path, options)
        unit = source.unit
        target = _Target(client, name, existing, source.settings, metric)
        with progress_bar(source.total) as bar:
            _send(collection, _pieces(source, target, id_prefix, report), report, bar.update)
        if not report.stored and not target.is_stated:
            raise InvalidInputError("it holds no points")
        target.create()
    except RowError as error:
        report.bad_place = error.place
        raise InvalidInputError(f"{path}, {unit} {error.place}: {error}") from None
    except (InvalidInputError, OSError) as error:
        raise InvalidInputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


class _Target:
    """The collection's schema. A new collection is created only once there is something to put in it."""

    def __init__(
        self, client: Client, name: str, existing: Schema | None, settings: dict[str, Any], metric: Metric | None
    ) -> None:
        self._client, self._name, self._exists = client, name, existing is not None
        self.is_stated = bool(settings.keys() - {"metric"})
        stated = Schema.from_dict(settings).vectors if self.is_stated else {}
        if metric:
            stated = {vector: replace(field, metric=metric) for vector, field in stated.items()}
        self._metric: Any = metric or settings.get("metric")
        if self._metric not in (None, *get_args(Metric)):
            raise InvalidInputError(
                f"it is meant for the distance {self._metric!r}; choose l2, cosine or dot with --metric"
            )
        self._schema = existing or (Schema(stated) if stated else None)
        for vector, field in (existing.vectors if existing else {}).items():
            wanted = stated[vector].metric if vector in stated else self._metric
            if wanted not in (None, field.metric):
                has = f"{field.metric} for {vector!r}" if vector else field.metric
                hint = "" if vector else f", or --metric {field.metric}"
                raise ConflictError(f"collection {name!r} uses {has}, not {wanted}; give another name{hint}")

    def checked(self, points: Points) -> Points:
        """The first points settle a schema that nothing else states."""
        if self._schema is None:
            columns = (points.vectors or {}).items()
            self._schema = Schema({name: self._field_for(column.values) for name, column in columns})
        return points.checked(self._schema)

    def _field_for(self, vectors: Any) -> VectorField:
        sparse = isinstance(vectors, SparseVectors)
        return VectorField(MAX_SPARSE_DIM if sparse else vectors.shape[1], self._metric or "cosine", sparse=sparse)

    def create(self) -> None:
        if self._schema and not self._exists:
            self._client.create_collection(self._name, **settings_of(self._schema))
            self._exists = True


def _pieces(source: Source, target: _Target, id_prefix: str | None, report: Report) -> Iterator[Points]:
    first_row = 0
    for batch in source.batches:
        fault = None
        while batch.places:
            rows = range(first_row, first_row + len(batch.places))
            metadata = batch.metadata if batch.metadata and any(batch.metadata) else None
            try:
                points = target.checked(inputs.as_points(batch.ids or rows, batch.vectors, metadata))
                if id_prefix:
                    points = points._replace(ids=inputs.as_ids(id_prefix + point_id for point_id in points.ids))
            except InvalidPointError as error:
                # The points before it are checked again, as one of them may fail a later check.
                fault, batch = RowError(batch.places[error.position], error.problem), batch.head(error.position)
                continue
            if batch.ids is None and id_prefix is None:
                points = points._replace(ids=_made_ids(batch, points))
            target.create()
            report.made_ids, first_row = batch.ids is None, rows.stop
            yield from (inputs.part_of(points, span) for span in inputs.split_points(points))
            break
        if fault is not None:
            raise fault


def _made_ids(batch: Batch, points: Points) -> list[str]:
    """The row and a digest of the point: the same at every run, and unlike those of another file's points."""
    parts: list[Any] = []
    for name, column in sorted((points.vectors or {}).items()):
        sparse, label = isinstance(column.values, SparseVectors), name.encode()
        spell = _sparse_bytes if sparse else _dense_bytes
        vectors = batch.vectors[name] if sparse else column.spread()
        parts.append([b"" if vector is None else label + spell(vector) for vector in vectors])
    parts.append([document.removeprefix(b"{}") for document in points.metadata or ()])
    digests = map(xxh3_64_hexdigest, map(b"".join, zip(*parts, strict=True)))
    return [f"{row}-{digest[:12]}" for row, digest in zip(points.ids, digests, strict=True)]


def _dense_bytes(vector: Any) -> bytes:
    return np.asarray(vector, "<f4").tobytes()


def _sparse_bytes(vector: Any) -> bytes:
    return to_json({part: np.asarray(numbers).tolist() for part, numbers in vector.items()})


def _send(collection: Collection, pieces: Iterator[Points], report: Report, advance: Callable[[int], object]) -> None:
    flying: deque[tuple[list[str], Future[None]]] = deque()

    def land() -> None:
        ids, sent = flying.popleft()
        try:
            sent.result()
        except (NearcubeError, KeyboardInterrupt):
            report.unsure = True
            flying.clear()
            raise
        report.stored += len(ids)
        advance(len(ids))

    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        try:
            for points in pieces:
                ids = points.ids
                # Requests in flight may overtake each other, and of two points with one id the later has to win.
                while len(flying) >= IN_FLIGHT or (
                    not report.made_ids and any(not set(ids).isdisjoint(earlier) for earlier, _ in flying)
                ):
                    land()
                flying.append((ids, pool.submit(collection.upsert_checked, points)))
        finally:
            while flying:
                land()
