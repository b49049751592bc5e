"""What every reader gives."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nearcube.errors import InvalidInputError

BATCH_ROWS = 5000
BATCH_BYTES = 8 << 20
# Where an exported file keeps its collection's settings.
SETTINGS_KEY = "_nearcube"
# The column that holds an object of named vectors, as in the API.
NAMED_COLUMN = "vectors"


@dataclass(frozen=True)
class ReadOptions:
    id_column: str | None = None
    vector_column: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"


class Batch(NamedTuple):
    """Consecutive points, and each one's line or row in the file."""

    places: Sequence[int]
    ids: list[Any] | None
    # By name, a matrix or a list with a vector or None for each point.
    vectors: Mapping[str, Any]
    metadata: list[dict[str, Any]] | None

    def head(self, count: int) -> "Batch":
        places, ids, vectors, metadata = self
        firsts = {name: rows[:count] for name, rows in vectors.items()}
        return Batch(places[:count], ids and ids[:count], firsts, metadata and metadata[:count])


@dataclass
class Source:
    """An open file. `batches` gives every good point before a bad one, and then raises `RowError`."""

    batches: Iterator[Batch]
    # "line", counted from 1, or "row", counted from 0.
    unit: str
    total: int | None
    # Those of the collection's settings that the file states. An exported file states them all.
    settings: dict[str, Any] = field(default_factory=dict)


class RowError(InvalidInputError):
    def __init__(self, place: int, problem: str) -> None:
        super().__init__(problem)
        self.place = place


def batch_rows(dim: int) -> int:
    return min(BATCH_ROWS, BATCH_BYTES // (4 * max(dim, 1)) + 1)
