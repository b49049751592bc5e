"""Parquet. Dense vectors go from Arrow to NumPy without becoming Python objects."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nearcube.client.values import as_printed
from nearcube.errors import InvalidInputError
from nearcube.extras import needs_extra
from nearcube.files.layout import Content, Layout, find_layout
from nearcube.files.records import Record, content_of, gather, read_id, read_metadata, read_settings, read_vectors
from nearcube.files.source import SETTINGS_KEY, Batch, ReadOptions, Source, batch_rows

with needs_extra("files", "pyarrow"):
    import pyarrow as pa
    import pyarrow.parquet as pq

SAMPLE_ROWS = 30


def read_parquet(path: Path, options: ReadOptions) -> Source:
    try:
        # With a buffer, a large row group is read a page at a time.
        file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        sample = next(file.iter_batches(SAMPLE_ROWS, use_threads=False), None)
    except pa.ArrowException as error:
        raise InvalidInputError(f"it cannot be read as Parquet ({error})") from None
    settings = read_settings((file.schema_arrow.metadata or {}).get(SETTINGS_KEY.encode(), {}))
    if sample is None:
        return Source(iter(()), "row", 0, settings)
    layout = find_layout(sample.schema.names, list(map(_content, sample.columns)), options)
    stride = batch_rows(sample.nbytes // len(sample) // 4)

    def batches() -> Iterator[Batch]:
        start = 0
        try:
            for table in file.iter_batches(stride, use_threads=False):
                yield from _points(table, layout, settings, range(start, start := start + len(table)))
        except pa.ArrowException as error:
            raise InvalidInputError(f"it is damaged from row {start:,} on ({error})") from None

    return Source(batches(), "row", file.metadata.num_rows, settings)


def _content(column: Any) -> Content:
    return next((content_of(value) for value in _values(column) if value is not None and value != []), "other")


def _values(column: Any) -> list[Any]:
    if pa.types.is_timestamp(column.type):  # Python's own times stop at microseconds.
        return [text and text.replace(" ", "T") for text in column.cast(pa.string()).to_pylist()]
    values: list[Any] = column.to_pylist(maps_as_pydicts="lossy")
    return values


def _metadata_values(column: Any) -> list[Any]:
    """Arrow widens a float32 or a float16 on the way to Python, and that is undone here."""
    narrow = _narrowing(column.type)
    return list(map(narrow, _values(column))) if narrow else _values(column)


def _narrowing(kind: Any) -> Callable[[Any], Any] | None:
    """What mends a value of this type, if any part of it is a narrow float."""
    if isinstance(kind, pa.BaseExtensionType):
        return _narrowing(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _narrowing(kind.value_type)
    if pa.types.is_float32(kind) or pa.types.is_float16(kind):
        narrow = np.float32 if pa.types.is_float32(kind) else np.float16
        return lambda number: number and as_printed(narrow(number))
    if pa.types.is_struct(kind):
        parts = {field.name: mend for field in kind if (mend := _narrowing(field.type))}
        return (lambda row: row and row | {key: mend(row[key]) for key, mend in parts.items()}) if parts else None
    if pa.types.is_map(kind):
        item = _narrowing(kind.item_type)
        return item and (lambda pairs: pairs and {key: item(value) for key, value in pairs.items()})
    element = _narrowing(kind.value_type) if hasattr(kind, "value_field") else None
    return element and (lambda values: values and list(map(element, values)))


def _numbers(column: Any) -> Any:
    """An Arrow array as a NumPy one, if it is all numbers."""
    if column.null_count or not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        return None
    return np.from_dlpack(column)  # `to_numpy` would first import pandas, if that is installed.


def _matrix(table: Any, vector: int | list[int]) -> Any:
    """The vectors, if they are dense, whole and of one length."""
    if not isinstance(vector, int):
        columns = [_numbers(table.column(column)) for column in vector]
        return None if any(column is None for column in columns) else np.stack(columns, axis=1)
    lists = table.column(vector)
    if lists.null_count or not hasattr(lists.type, "value_field"):
        return None
    even = pa.types.is_fixed_size_list(lists.type) or len(np.unique(np.diff(np.from_dlpack(lists.offsets)))) == 1
    numbers = _numbers(lists.flatten()) if even else None
    return None if numbers is None or not len(numbers) else numbers.reshape(len(lists), -1)


def _points(table: Any, layout: Layout, settings: dict[str, Any], places: range) -> Iterator[Batch]:
    ids = None if layout.id is None else _values(table.column(layout.id))
    columns = [_metadata_values(table.column(column)) for column in layout.metadata.values()]
    metadata = [read_metadata(dict(zip(layout.metadata, row, strict=True))) for row in zip(*columns, strict=True)]
    matrix = _matrix(table, layout.vector)
    if matrix is not None and set(map(type, ids or ())) <= {str, int}:
        yield Batch(places, ids, {"": matrix}, metadata or None)
        return
    if isinstance(layout.vector, int):
        name, vectors = table.schema.names[layout.vector], _values(table.column(layout.vector))
    else:
        name = ""
        vectors = list(map(list, zip(*(_values(table.column(column)) for column in layout.vector), strict=True)))

    def read(row: int) -> Record:
        return Record(
            ids and read_id(ids[row]), read_vectors(vectors[row], name, settings), metadata[row] if metadata else {}
        )

    yield from gather(((place, 0, row) for row, place in enumerate(places)), read)
