"""Writes a collection to a file from which import makes the same collection."""

import csv
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from pydantic_core import to_json

from nearcube.client import Collection, Point
from nearcube.client.collection import Filter
from nearcube.client.progress import progress_bar
from nearcube.client.results import schema_of, settings_of
from nearcube.errors import InvalidInputError, StorageError
from nearcube.extras import needs_extra
from nearcube.files.source import BATCH_BYTES, NAMED_COLUMN, SETTINGS_KEY

Settings = dict[str, Any]
# A spreadsheet would run these as formulas; an apostrophe in front keeps them text.
_NEEDS_APOSTROPHE = ("=", "+", "-", "@", "\t", "\r", "\n", " ", "'")


def _vector_column(settings: Settings) -> str:
    return NAMED_COLUMN if "vectors" in settings else "vector"


def _vector_cell(point: Point) -> Any:
    return point.vector if point.vectors is None else point.vectors


def _vector_json(point: Point) -> bytes:
    return orjson.dumps(_vector_cell(point), option=orjson.OPT_SERIALIZE_NUMPY)


def _write_jsonl(path: Path, settings: Settings, points: Iterable[Point]) -> None:
    extra = b',"%b":%b' % (SETTINGS_KEY.encode(), to_json(settings))
    column = _vector_column(settings).encode()
    with path.open("wb") as file:
        for point in points:
            fields = to_json(point.id), column, _vector_json(point), to_json(point.metadata), extra
            file.write(b'{"id":%b,"%b":%b,"metadata":%b%b}\n' % fields)
            extra = b""
        if extra:
            file.write(b"{%b}\n" % extra[1:])


def _write_delimited(path: Path, settings: Settings, points: Iterable[Point]) -> None:
    extra = to_json(settings).decode()
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, "excel-tab" if path.suffix.lower() == ".tsv" else "excel")
        writer.writerow(["id", _vector_column(settings), "metadata", SETTINGS_KEY])
        for point in points:
            point_id = "'" * point.id.startswith(_NEEDS_APOSTROPHE) + point.id
            writer.writerow([point_id, _vector_json(point).decode(), to_json(point.metadata).decode(), extra])
            extra = ""
        if extra:
            writer.writerow(["", "", "", extra])


def _write_parquet(path: Path, settings: Settings, points: Iterable[Point]) -> None:
    with needs_extra("files", "pyarrow"):
        import pyarrow as pa
        import pyarrow.parquet as pq

    # Not lists of a fixed size, which Parquet cannot read back where a point lacks the vector.
    dense = pa.list_(pa.float32())
    sparse = pa.struct({"indices": pa.list_(pa.uint32()), "values": dense})
    kinds = {
        name: sparse if each["sparse"] else dense for name, each in settings.get("vectors", {"": settings}).items()
    }
    vectors = pa.struct(kinds) if "vectors" in settings else kinds[""]
    columns = {"id": pa.string(), _vector_column(settings): vectors, "metadata": pa.string()}
    schema = pa.schema(columns, {SETTINGS_KEY: to_json(settings)})
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for group in _row_groups(points):
            writer.write_batch(pa.record_batch(list(map(list, zip(*group, strict=True))), schema=schema))


def _row_groups(points: Iterable[Point]) -> Iterator[list[tuple[str, Any, bytes]]]:
    group, size = [], 0
    for point in points:
        group.append((point.id, _vector_cell(point), metadata := to_json(point.metadata)))
        # What a row takes in memory, roughly.
        size += 400 + len(metadata)
        for vector in (point.vector, *(point.vectors or {}).values()):
            if vector is not None:
                size += vector.nbytes if isinstance(vector, np.ndarray) else 70 * len(vector["values"])
        if size > 4 * BATCH_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


WRITERS: dict[str, Callable[[Path, Settings, Iterable[Point]], None]] = {
    ".parquet": _write_parquet,
    ".jsonl": _write_jsonl,
    ".csv": _write_delimited,
    ".tsv": _write_delimited,
}


def export_file(collection: Collection, path: Path, filter: Filter | None = None) -> int:
    """Write the points that pass the filter, and count them. The file appears whole or not at all."""
    if (write := WRITERS.get(path.suffix.lower())) is None:
        raise InvalidInputError(f"{path}: its name should end in one of {' '.join(WRITERS)}")
    state = collection.describe()
    settings = settings_of(schema_of(state))
    written = 0

    def points() -> Iterator[Point]:
        nonlocal written
        with progress_bar(None if filter else state["count"]) as bar:
            for point in collection.points(filter=filter):
                yield point
                written += 1
                bar.update()

    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        write(draft, settings, points())
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        draft.unlink(missing_ok=True)
    return written
