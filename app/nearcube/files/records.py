"""Turns a table's values, row by row, into points."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic_core import from_json

from nearcube.client.values import plain
from nearcube.errors import InvalidInputError
from nearcube.files.layout import Content
from nearcube.files.source import BATCH_BYTES, BATCH_ROWS, NAMED_COLUMN, Batch, RowError

Raw = TypeVar("Raw")
Vector = NDArray[Any] | dict[str, Any]

_SPARSE_PARTS = ("indices", "values")

_LIST = re.compile(r'\s*(?:[\[({]\s*(?:[-+.\d]|nan|np\.)|\{\s*"(?:indices|values)")', re.IGNORECASE)
_SCALAR_REPR = re.compile(r"np\.\w+\(([^()]*)\)")
_TIGHT_COMMA = re.compile(r"\d,\d")
_LOOSE_GAP = re.compile(r"\d,?\s+[-+\d]")


class Record(NamedTuple):
    id: Any
    vectors: dict[str, Vector]
    metadata: dict[str, Any]


def content_of(value: Any) -> Content:
    if isinstance(value, str):
        with suppress(InvalidInputError):
            return "list" if _LIST.match(value) and len(read_vector(value)) > 1 else "other"
        # A broken list is then reported by its line.
        return "list" if re.match(r"\s*\[[-+.\d\s,;]{7}", value) else "other"
    if isinstance(value, list):
        return "list" if value and content_of(value[0]) == "number" else "other"
    if isinstance(value, dict):
        return "list" if value.keys() == set(_SPARSE_PARTS) else "other"
    return "number" if isinstance(value, int | float | Decimal) and not isinstance(value, bool) else "other"


def read_id(value: Any) -> Any:
    if value is None or value == "":
        raise InvalidInputError("the id is missing")
    # pandas turns a column of integers into floats at the least excuse.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return str(value) if isinstance(value, UUID | Decimal) else value


def read_vectors(value: Any, column: str, settings: Mapping[str, Any]) -> dict[str, Vector]:
    """A point's vectors by name, from their column. `settings` are those that the file states."""
    if isinstance(value, str) and value.strip():
        value = _parse_list(value.strip())
    if value is None and settings:  # Only in an exported file is a gap meant as one.
        return {}
    is_object = isinstance(value, dict) and column.strip().casefold() == NAMED_COLUMN
    if not is_object or (content_of(value) == "list" and "vectors" not in settings):
        return {"": read_vector(value)}
    return {name: read_vector(vector) for name, vector in value.items() if vector is not None}


def read_vector(value: Any) -> Vector:
    if isinstance(value, str) and value.strip():
        value = _parse_list(value.strip())
    if isinstance(value, dict):
        if content_of(value) != "list":
            raise InvalidInputError('a sparse vector should be {"indices": [...], "values": [...]}')
        return {part: value[part] for part in _SPARSE_PARTS}
    if not isinstance(value, list) or not value:
        raise InvalidInputError("the vector is missing" if not value else f"the vector is not a list: {value!r:.40}")
    if not set(map(type, value)) <= {int, float, Decimal}:
        odd = next(number for number in value if type(number) not in (int, float, Decimal))
        raise InvalidInputError(f"the vector should hold numbers, and holds {odd!r:.40}")
    try:
        return np.array(value, np.float64)
    except OverflowError:
        raise InvalidInputError("the vector holds a number too large for float32") from None


def _parse_list(text: str) -> Any:
    """A list as JSON, Python, NumPy or PostgreSQL writes it, or with semicolons and decimal commas."""
    if ";" not in text and text[0] != "{" and _TIGHT_COMMA.search(text) and _LOOSE_GAP.search(text):
        raise InvalidInputError(f"the commas in {text!r:.40} may be decimal ones; separate its numbers with semicolons")
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text)
    if "..." in text:
        raise InvalidInputError("the vector was shortened with '...' when it was printed; save it with .tolist()")
    if text[0] + text[-1] not in ("[]", "()", "{}"):
        raise InvalidInputError(f"the vector should be a list in brackets, not {text!r:.40}")
    inner = _SCALAR_REPR.sub(r"\1", text[1:-1])
    words = inner.replace(",", ".").split(";") if ";" in inner else inner.split("," if "," in inner else None)
    return read_numbers(words)


def read_numbers(words: list[str]) -> list[float]:
    numbers: list[float] = []
    try:
        numbers.extend(map(float, words))
    except ValueError:
        word = words[len(numbers)].strip()
        raise InvalidInputError(
            f"the vector's number {len(numbers) + 1} is {f'{word!r:.40}' if word else 'missing'}"
        ) from None
    return numbers


def read_metadata(columns: dict[str, Any]) -> dict[str, Any]:
    """A row's other columns. An object in the one named `metadata`, as in the API, is taken key by key."""
    metadata = {key: _tidy(value) for key, value in columns.items() if value is not None and value == value}
    inner = metadata.get("metadata")
    if isinstance(inner, str) and inner.startswith("{"):
        with suppress(ValueError):
            inner = from_json(inner)
    if not isinstance(inner, dict):
        return metadata
    del metadata["metadata"]
    if not metadata:
        return inner
    clashes = {key: value for key, value in inner.items() if key == "metadata" or metadata.get(key, value) != value}
    return inner | metadata | ({"metadata": clashes} if clashes else {})


def _tidy(value: Any) -> Any:
    """NaN is how tables say that a value is missing."""
    if isinstance(value, list):
        return list(map(_tidy, value))
    if isinstance(value, dict):
        return {key: _tidy(inner) for key, inner in value.items()}
    if isinstance(value, Decimal):
        return plain(value, "metadata")
    return None if isinstance(value, float) and math.isnan(value) else value


def gather(rows: Iterable[tuple[int, int, Raw]], read: Callable[[Raw], Record]) -> Iterator[Batch]:
    """Batches from rows, each given with its place and its size in bytes. A change of shape starts a new batch."""
    places: list[int] = []
    records: list[Record] = []
    held = 0
    shapes: dict[str, Any] = {}

    def flush() -> Iterator[Batch]:
        if records:
            ids, vectors, metadata = map(list, zip(*records, strict=True))
            columns = {name: [each.get(name) for each in vectors] for name in shapes}
            yield Batch(places.copy(), None if ids[0] is None else ids, columns, metadata)
            shapes.clear()
            places.clear()
            records.clear()

    try:
        for place, size, row in rows:
            try:
                record = read(row)
            except InvalidInputError as error:
                raise RowError(place, str(error)) from None
            own = {name: getattr(vector, "shape", None) for name, vector in record.vectors.items()}
            reshaped = any(shapes.get(name, shape) != shape for name, shape in own.items())
            if reshaped or len(records) >= BATCH_ROWS or held > BATCH_BYTES:
                yield from flush()
                held = 0
            shapes |= own
            places.append(place)
            records.append(record)
            held += size
    except RowError:
        yield from flush()
        raise
    yield from flush()


def read_settings(stated: Any) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(settings := from_json(stated) if isinstance(stated, str | bytes) else stated, dict):
            return settings
    raise InvalidInputError("its collection's settings are not as `nearcube export` wrote them")
