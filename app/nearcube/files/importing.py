"""Streams a file into a collection."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
from xxhash import xxh3_64_hexdigest

from nearcube.client import Client, Collection, encoding
from nearcube.client.encoding import PointError
from nearcube.client.progress import progress_bar
from nearcube.errors import ConflictError, InvalidInputError, NearcubeError, NotFoundError
from nearcube.files.source import STATED_SETTINGS, Batch, ReadOptions, RowError, Source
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
# The server parses one request while it commits another.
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


class _Request(NamedTuple):
    ids: list[str]
    body: bytes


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
        existing: Any = collection.describe()
    except NotFoundError:
        existing = None
    try:
        source = open_source(path, options)
        unit = source.unit
        target = _Target(client, name, existing, source.settings | ({"metric": metric} if metric else {}))
        with progress_bar(source.total) as bar:
            _send(collection, _requests(source, target, id_prefix, report), report, bar.update)
        if not report.stored and "dim" not in source.settings:
            raise InvalidInputError("it holds no points")
        target.create()
    except RowError as error:
        report.bad_place = error.place
        raise InvalidInputError(f"{path}, {unit} {error.place}: {error}") from None
    except (InvalidInputError, OSError) as error:
        raise InvalidInputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


class _Target:
    """The collection's settings. A new one is created only once there is something to put in it."""

    def __init__(self, client: Client, name: str, existing: dict[str, Any] | None, wanted: dict[str, Any]) -> None:
        self._client, self._name, self._exists = client, name, existing is not None
        self.settings = existing or {"metric": "cosine", **wanted}
        metric = wanted.get("metric", self.settings["metric"])
        if not wanted.keys() <= set(STATED_SETTINGS):
            raise InvalidInputError(f"the settings that it states should be among {', '.join(STATED_SETTINGS)}")
        if metric not in get_args(Metric):
            raise InvalidInputError(f"it is meant for the distance {metric!r}; choose l2, cosine or dot with --metric")
        if metric != self.settings["metric"]:
            has = self.settings["metric"]
            raise ConflictError(f"collection {name!r} uses {has}, not {metric}; give another name, or --metric {has}")

    def check(self, vectors: encoding.Matrix) -> None:
        shape = {"dim": MAX_SPARSE_DIM, "sparse": True} if isinstance(vectors, list) else {"dim": vectors.shape[1]}
        if "dim" not in self.settings:
            self.settings |= shape
        encoding.check_vectors(vectors, self.settings)

    def create(self) -> None:
        if not self._exists:
            self._client.create_collection(self._name, **self.settings)
            self._exists = True


def _requests(source: Source, target: _Target, id_prefix: str | None, report: Report) -> Iterator[_Request]:
    first_row = 0
    for batch in source.batches:
        fault = None
        while batch.places:
            try:
                target.check(batch.vectors)
                metadata = encoding.encode_metadata(batch.metadata) if batch.metadata and any(batch.metadata) else None
                ids = _ids(batch, metadata, first_row, id_prefix)
            except PointError as error:
                # The points before it are checked again, as one of them may fail a later check.
                fault, batch = RowError(batch.places[error.position], error.problem), batch.head(error.position)
                continue
            target.create()
            report.made_ids, first_row = batch.ids is None, first_row + len(ids)
            for span in encoding.split(batch.vectors, ids, metadata):
                yield _Request(
                    ids[span], encoding.encode_points(ids[span], batch.vectors[span], metadata and metadata[span])
                )
            break
        if fault is not None:
            raise fault


def _ids(batch: Batch, metadata: list[bytes] | None, first_row: int, prefix: str | None) -> list[str]:
    rows = range(first_row, first_row + len(batch.places))
    if batch.ids is not None or prefix is not None:
        ids = encoding.as_ids(rows if batch.ids is None else batch.ids)
        return encoding.as_ids([prefix + point_id for point_id in ids]) if prefix else ids
    # The row and a digest of the point: the same at every run, and unlike those of another file's points.
    contents: Any
    if isinstance(batch.vectors, list):
        contents = map(encoding.vector_json, batch.vectors)
    else:
        contents = np.ascontiguousarray(batch.vectors, "<f4")
    if metadata is not None:
        contents = (
            bytes(vector) + document.removeprefix(b"{}") for vector, document in zip(contents, metadata, strict=True)
        )
    return [f"{row}-{digest[:12]}" for row, digest in zip(rows, map(xxh3_64_hexdigest, contents), strict=True)]


def _send(
    collection: Collection, requests: Iterator[_Request], report: Report, advance: Callable[[int], object]
) -> None:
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
            for ids, body in requests:
                # Requests in flight may overtake each other, and of two points with one id the later has to win.
                while len(flying) >= IN_FLIGHT or (
                    not report.made_ids and any(not set(ids).isdisjoint(earlier) for earlier, _ in flying)
                ):
                    land()
                flying.append((ids, pool.submit(collection.upsert_encoded, body)))
        finally:
            while flying:
                land()
