"""A shard's SQLite file, the only thing that commits: its schema, its list of segments, and the log of what followed.

The log has two tables. An *addition* holds new points, and is deleted once they are in a segment. An *edit* removes
rows, or gives rows new metadata. Row numbers are never used again, so applying an edit twice is harmless, and all
additions can be applied before all edits. docs/storage.md describes the format.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import apsw
import numpy as np
import orjson
from numpy.typing import NDArray

from nearcube.errors import DamagedError
from nearcube.model.points import Points, VectorColumn
from nearcube.model.queries import reply_size
from nearcube.model.schema import Schema
from nearcube.model.vectors import SparseVectors, from_bytes
from nearcube.storage import disk
from nearcube.storage.arrays import WORD, Arrays, checksum, pieces, unpack
from nearcube.storage.connections import PAGE_BYTES, connect
from nearcube.storage.segments import SEGMENTS, SegmentFiles

Rows = NDArray[np.int64]

LOG_FILE = "shard.db"
# SQLite's limit on a value is 1 GB.
ENTRY_BYTES, PATCHES_PER_ENTRY = 64 << 20, 4096
# Reading an edit takes as long as reading so many of its rows.
EDIT_WEIGHT = 256
# UTF-8 never holds this byte.
_SEPARATOR = b"\xff"

_TABLES = f"""
PRAGMA user_version = {disk.FORMAT_VERSION};
CREATE TABLE settings (value BLOB NOT NULL);
CREATE TABLE state (value BLOB NOT NULL);
CREATE TABLE additions (last_row INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, entry BLOB NOT NULL);
CREATE TABLE edits (number INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, entry BLOB NOT NULL);
INSERT INTO settings VALUES (?);
INSERT INTO state VALUES (?);
"""


@dataclass
class State:
    """Where a shard stands after a commit."""

    sequence: int = 0
    count: int = 0
    next_row: int = 0
    # Earlier rows are in the segments, or gone.
    first_logged_row: int = 0
    segments: list[SegmentFiles] = field(default_factory=list)
    next_edit: int = 0
    # The rows in all the edits, and `EDIT_WEIGHT` for each edit.
    edit_weight: int = 0
    # The entries' checksums, joined by exclusive or, so that a lost entry shows.
    digest: int = 0
    # Whatever the last writer that gave one wanted to keep with its commit.
    marker: str | None = None

    @property
    def files(self) -> set[str]:
        return {name for files in self.segments for name in files.values()}


class Transaction:
    """The log as of one commit. Changes to it and to `state` count once `commit` has returned."""

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self.state = State(**self._read_json("state"))
        self._digest_read = 0

    def schema(self) -> Schema:
        return Schema.from_dict(self._read_json("settings"))

    def additions(self, schema: Schema, first_row: int) -> Iterator[Points]:
        """The logged points from a row on, in order."""
        for last_row, arrays in self._entries("additions", "last_row", first_row):
            points = _as_points(arrays, schema)
            wanted, count = last_row + 1 - first_row, len(points.ids)
            yield points.part(count - wanted, count) if wanted < count else points

    def edits(self, first: int) -> tuple[Rows, dict[int, bytes]]:
        """The rows that the edits from a number on remove, and the latest metadata of those that they patch."""
        removed, patched = [np.empty(0, np.int64)], dict[int, bytes]()
        for _, arrays in self._entries("edits", "number", first):
            removed.append(arrays["removed"])
            patched.update(zip(arrays["patched"].tolist(), _split(arrays["metadata"]), strict=True))
        return np.concatenate(removed), patched

    def check_whole(self) -> None:
        """After all the additions and all the edits have been read, once."""
        if self._digest_read != self.state.digest:
            raise DamagedError(f"{LOG_FILE} has lost a part of its log")

    def add(self, points: Points) -> None:
        """Log checked points under the next rows."""
        count = len(points.ids)
        if count > 1 and reply_size(points) > 3 * ENTRY_BYTES:
            self.add(points.part(0, count // 2))
            self.add(points.part(count // 2, count))
        elif count:
            self.state.next_row += count
            self._append("additions", self.state.next_row - 1, _as_arrays(points))

    def edit(self, removed: Rows, patched: dict[int, bytes]) -> None:
        rows, metadata = np.fromiter(patched, np.int64, len(patched)), list(patched.values())
        for start in range(0, len(rows) or min(len(removed), 1), PATCHES_PER_ENTRY):
            some = slice(start, start + PATCHES_PER_ENTRY)
            arrays = {"removed": removed[:0] if start else removed, "patched": rows[some]}
            self._append("edits", self.state.next_edit, arrays | {"metadata": _joined(metadata[some])})
            self.state.next_edit += 1
            self.state.edit_weight += EDIT_WEIGHT + sum(map(len, arrays.values()))

    def forget_edits(self) -> None:
        self._delete("edits", "number", self.state.next_edit)
        self.state.edit_weight = 0

    def list_segments(self, segments: list[SegmentFiles], first_logged_row: int) -> None:
        self._delete("additions", "last_row", first_logged_row)
        self.state.segments, self.state.first_logged_row = segments, first_logged_row

    def commit(self) -> None:
        self.state.sequence += 1
        self._connection.execute("UPDATE state SET value = ?; COMMIT", (_checked_json(self.state),))

    def _read_json(self, table: str) -> Any:
        match self._connection.execute(f"SELECT value FROM {table}").fetchall():
            case [(bytes(value),)] if checksum(value[:-WORD]) == value[-WORD:]:
                return orjson.loads(value[:-WORD])
        raise DamagedError(f"{LOG_FILE} fails the checksum of its {table}")

    def _entries(self, table: str, key: str, first: int) -> Iterator[tuple[int, Arrays]]:
        sql, previous = f"SELECT {key}, checksum, entry FROM {table} WHERE {key} >= ? ORDER BY {key}", -1
        with closing(self._connection.execute(sql, (first,))) as cursor:
            for number, digest, entry in cursor:
                what = f"{LOG_FILE} (entry {number} of its {table})"
                arrays = unpack(entry if isinstance(entry, bytes) else b"", what)
                if not previous < number == arrays["key"][0] or digest != _digest(entry):
                    raise DamagedError(f"{what} is out of place")
                self._digest_read ^= digest
                previous = number
                yield number, arrays

    def _append(self, table: str, key: int, arrays: Arrays) -> None:
        entry = b"".join(pieces(arrays | {"key": np.array([key], np.int64)}))
        # OR ROLLBACK spares SQLite a journal for undoing this statement alone.
        self._connection.execute(f"INSERT OR ROLLBACK INTO {table} VALUES (?, ?, ?)", (key, _digest(entry), entry))
        self.state.digest ^= _digest(entry)

    def _delete(self, table: str, key: str, stop: int) -> None:
        for (digest,) in self._connection.execute(f"SELECT checksum FROM {table} WHERE {key} < ?", (stop,)):
            self.state.digest ^= digest
        self._connection.execute(f"DELETE FROM {table} WHERE {key} < ?", (stop,))


@contextmanager
def transaction(connection: apsw.Connection, *, writes: bool) -> Iterator[Transaction]:
    """Whatever is not committed in the block is rolled back."""
    connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
    try:
        if not writes:  # A shard is always read first.
            disk.check_format(connection.pragma("user_version"), Path(connection.filename).parent)
        yield Transaction(connection)
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")


@contextmanager
def new_log(path: Path, schema: Schema) -> Iterator[Transaction]:
    """Create a shard's file, which the block may fill, and its folder of segments. Nobody may use it meanwhile."""
    (path.parent / SEGMENTS).mkdir(exist_ok=True)
    with closing(connect(path, create=True)) as connection:
        connection.pragma("page_size", PAGE_BYTES)
        connection.pragma("journal_mode", "off")
        connection.pragma("synchronous", "off")
        connection.pragma("auto_vacuum", "incremental")
        connection.execute("BEGIN")
        connection.execute(_TABLES, (_checked_json(schema.to_dict()), _checked_json(State())))
        log = Transaction(connection)
        yield log
        log.commit()
        connection.pragma("journal_mode", "wal")
    disk.sync(path)


def _checked_json(value: object) -> bytes:
    text = orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)
    return text + checksum(text)


def _digest(entry: bytes) -> int:
    return int.from_bytes(entry[-WORD:], "little", signed=True)


def _joined(texts: list[bytes]) -> NDArray[np.uint8]:
    return np.frombuffer(_SEPARATOR.join([*texts, b""]), np.uint8)


def _split(joined: NDArray[np.uint8]) -> list[bytes]:
    return joined.tobytes().split(_SEPARATOR)[:-1]


def _as_arrays(points: Points) -> Arrays:
    arrays: Arrays = {"ids": _joined(list(map(str.encode, points.ids))), "metadata": _joined(points.metadata or [])}
    for name, (values, present) in (points.vectors or {}).items():
        arrays[f"vectors:{name}"] = values.pairs if isinstance(values, SparseVectors) else values
        if present is not None:
            arrays[f"present:{name}"] = present
    return arrays


def _as_points(arrays: Arrays, schema: Schema) -> Points:
    vectors = {
        name: VectorColumn(from_bytes(stored.data, vector.dim, vector.sparse), arrays.get(f"present:{name}"))
        for name, vector in schema.vectors.items()
        if (stored := arrays.get(f"vectors:{name}")) is not None
    }
    return Points(list(map(bytes.decode, _split(arrays["ids"]))), _split(arrays["metadata"]), vectors)
