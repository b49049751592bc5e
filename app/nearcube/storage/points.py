"""One collection's points in SQLite.

A point lives in a numbered row. Rows never change and their numbers are never used again, so to change a
point is to remove its row and add another. Every statement works on a whole set of rows and returns them
joined into one value: apsw gives up the GIL at each step, and winning it back is what costs time.
"""

import copy
import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import apsw
import numpy as np
from numpy.typing import NDArray

from nearcube.errors import StorageError
from nearcube.storage import disk
from nearcube.storage.database import Database

Rows = NDArray[np.int64]
POINTS_FILE = "points.db"
ROWS_PER_STATEMENT = 1000
REMOVALS_LOGGED = 1 << 16

# Vectors have a table of their own, so that the ids and metadata of many points share a page.
# `removals` tells processes that share the file which rows the latest commits removed, as little-endian int64, with
# the total ever logged. It holds nothing that the other tables do not imply, and may be emptied while nobody serves.
_SCHEMA = """
PRAGMA user_version = 1;
CREATE TABLE collection (settings TEXT NOT NULL, next_row INTEGER NOT NULL);
CREATE TABLE points (row INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, metadata TEXT NOT NULL);
CREATE TABLE vectors (row INTEGER PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE removals (total INTEGER PRIMARY KEY, rows BLOB NOT NULL);
INSERT INTO collection VALUES (?, 0);
"""
# Compact JSON never holds a raw line feed. CROSS JOIN keeps the rows in the order asked for.
_LABELS = """SELECT CAST(group_concat(json_quote(id) || char(10) || {metadata}, char(10)) AS BLOB)
FROM carray(?) CROSS JOIN points ON row = value"""
_IDS_AND_METADATA = _LABELS.format(metadata="metadata")
_IDS_ONLY = _LABELS.format(metadata="'{}'")
_PROGRESS = "SELECT next_row, (SELECT coalesce(max(total), 0) FROM removals) FROM collection"
_ROWS_OF_IDS = "SELECT group_concat(row) FROM carray(?) CROSS JOIN points ON id = CAST(value AS TEXT)"


class RowGoneError(Exception):
    """A row was removed between being found and being read."""


def _parse_rows(joined: str | None) -> Rows:
    return np.fromstring(joined, dtype=np.int64, sep=",") if joined else np.empty(0, np.int64)


def _bind_ids(ids: Sequence[str]) -> Any:
    # As bytes, because carray ends a string at its first NUL.
    return apsw.carray(tuple(map(str.encode, ids)))


class Transaction:
    """The changes of one commit. `first_row` to `next_row` are the rows that it added."""

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self.first_row: int = connection.execute("SELECT next_row FROM collection").get
        self.next_row = self.first_row
        self.vectors: list[Any] = []
        self.removed: Rows = np.empty(0, np.int64)

    def rows_of(self, ids: Sequence[str]) -> Rows:
        return _parse_rows(self._connection.execute(_ROWS_OF_IDS, (_bind_ids(ids),)).get if ids else None)

    def read(self, row: int) -> tuple[bytes, bytes]:
        """A row's vector and metadata."""
        sql = "SELECT vector, CAST(metadata AS BLOB) FROM points JOIN vectors USING (row) WHERE row = ?"
        vector, metadata = self._connection.execute(sql, (row,)).get
        return vector, metadata

    def remove(self, rows: Rows) -> int:
        """Remove those of `rows` that exist, and count them."""
        if not len(rows):
            return 0
        for table in ("vectors", "points"):
            self._connection.execute(f"DELETE FROM {table} WHERE row IN carray(?)", (apsw.carray(rows),))
        self.removed = np.concatenate([self.removed, rows])
        return self._connection.changes()

    def add(self, ids: Sequence[str], vectors: Any, metadata: Sequence[bytes]) -> None:
        """Add points under ids that are not in use. `vectors` yields one contiguous buffer for each."""
        rows = range(self.next_row, self.next_row + len(ids))
        self._insert("points", "(?,?,?)", rows, ids, list(map(bytes.decode, metadata)))
        self._insert("vectors", "(?,?)", rows, vectors)
        self.vectors.append(vectors)
        self.next_row = rows.stop

    def _insert(self, table: str, marks: str, rows: range, *columns: Any) -> None:
        for start in range(0, len(rows), ROWS_PER_STATEMENT):
            parts = [column[start : start + ROWS_PER_STATEMENT] for column in (rows, *columns)]
            # OR ROLLBACK spares SQLite a journal for undoing this statement alone.
            sql = f"INSERT OR ROLLBACK INTO {table} VALUES {','.join([marks] * len(parts[0]))}"
            self._connection.execute(sql, list(chain.from_iterable(zip(*parts, strict=True))))


class PointStore:
    """Reads are safe from any thread, and see whole commits only.

    `next_row` and `removals` say how far this process has come. Where the file is `shared`, others may be further.
    """

    def __init__(self, database: Database, *, shared: bool = False) -> None:
        self.database = database
        self._shared = shared
        self.settings: dict[str, Any] = json.loads(database.read("SELECT settings FROM collection")[0][0])
        self.next_row, self.removals = self.progress()

    @staticmethod
    def create(home: Path, settings: dict[str, Any]) -> None:
        _new_database(home / POINTS_FILE, settings).close()

    @classmethod
    def in_memory(cls, settings: dict[str, Any]) -> "PointStore":
        return cls(_new_database(None, settings))

    @classmethod
    def open(cls, home: Path, shared_lock: AbstractContextManager[Any] | None = None) -> "PointStore":
        try:
            database = Database(home / POINTS_FILE, lock=shared_lock)
            [(version,)] = database.read("PRAGMA user_version")
            disk.check_format(version, home)
            database.use_wal()
        except disk.DISK_ERRORS as error:
            raise StorageError(f"{home / POINTS_FILE} cannot be opened: {error}") from error
        return cls(database, shared=shared_lock is not None)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with self.database.transaction() as connection:
            changes = Transaction(connection)
            yield changes
            if changes.next_row > changes.first_row:
                connection.execute("UPDATE collection SET next_row = ?", (changes.next_row,))
            removals = _log_removals(connection, self.removals, changes.removed) if self._shared else self.removals
        self.next_row, self.removals = changes.next_row, removals

    @property
    def position(self) -> tuple[int, int]:
        return self.next_row, self.removals

    def progress(self) -> tuple[int, int]:
        """The position as of the last commit by any process."""
        [(next_row, removals)] = self.database.read(_PROGRESS)
        return next_row, removals

    @contextmanager
    def latest(self) -> Iterator["PointStore"]:
        """A view of the last commit, which later ones do not change."""
        view = copy.copy(self)
        with self.database.frozen() as view.database:
            view.next_row, view.removals = view.progress()
            yield view

    def move_to(self, view: "PointStore") -> None:
        self.next_row, self.removals = view.next_row, view.removals

    def removed_since(self, removals: int) -> Rows | None:
        """The rows removed since `removals` had this value, or None if the log no longer tells."""
        entries = self.database.read("SELECT total, rows FROM removals WHERE total > ?", (removals,))
        rows = np.frombuffer(b"".join(rows for _, rows in entries), "<i8")
        return rows if not entries or entries[-1][0] - removals == len(rows) else None

    def live_rows(self, first: int = 0) -> Rows:
        """Every row from `first` on, in order."""
        starts = range(first, self.next_row, 1 << 22)
        sql = "SELECT group_concat(row) FROM points WHERE row >= ? AND row < ?"
        parts = [_parse_rows(self.database.read(sql, (low, low + starts.step))[0][0]) for low in starts]
        return np.concatenate([np.empty(0, np.int64), *parts])

    def bytes_after(self, row: int) -> int:
        """About how large the vectors of the later rows are."""
        sql = "SELECT (row - ?) * length(vector) FROM vectors ORDER BY row DESC LIMIT 1"
        return sum(size for (size,) in self.database.read(sql, (row,)))

    def rows_of(self, ids: Sequence[str]) -> Rows:
        """The rows of those ids that exist, in the order of the ids."""
        return _parse_rows(self.database.read(_ROWS_OF_IDS, (_bind_ids(ids),))[0][0] if ids else None)

    def existing(self, rows: Rows) -> Rows:
        sql = "SELECT group_concat(row) FROM carray(?) CROSS JOIN points ON row = value"
        return _parse_rows(self.database.read(sql, (apsw.carray(rows),))[0][0])

    def rows_by_id(self, after: str, limit: int, among: Rows | None = None) -> tuple[Rows, str]:
        """The rows of the first ids that sort after `after`, and the last of those ids."""
        if among is not None and not len(among):
            return among, after
        source = "points" if among is None else "carray(?) CROSS JOIN points ON row = value"
        page = f"SELECT row, id FROM {source} WHERE id > ? ORDER BY id LIMIT ?"
        arguments = (after, limit) if among is None else (apsw.carray(among), after, limit)
        [(rows, last)] = self.database.read(f"SELECT group_concat(row ORDER BY id), max(id) FROM ({page})", arguments)
        return _parse_rows(rows), last or after

    def labels(self, rows: Rows, *, metadata: bool) -> tuple[list[bytes], list[bytes]]:
        """The id and the metadata of each of some rows, both as JSON; empty objects if `metadata` is false."""
        [(joined,)] = self.database.read(_IDS_AND_METADATA if metadata else _IDS_ONLY, (apsw.carray(rows),))
        parts = joined.split(b"\n") if joined else []
        if len(parts) != 2 * len(rows):
            raise RowGoneError
        return parts[::2], parts[1::2]

    def vectors(self, rows: Rows) -> bytes:
        """The vectors of some rows, end to end."""
        sql = "SELECT count(*), CAST(group_concat(vector, '') AS BLOB) FROM carray(?) CROSS JOIN vectors ON row = value"
        [(count, joined)] = self.database.read(sql, (apsw.carray(rows),))
        if count != len(rows):
            raise RowGoneError
        return bytes(joined)

    def vector_bytes(self, rows: Rows) -> int:
        sql = "SELECT total(length(vector)) FROM carray(?) CROSS JOIN vectors ON row = value"
        return int(self.database.read(sql, (apsw.carray(rows),))[0][0])

    def scan_metadata(self, low: int, high: int, *, ids: bool) -> Iterator[tuple[Rows, bytes, bytes]]:
        """The rows in [low, high) a few at a time, with their ids, if wanted, and their metadata as JSON arrays."""
        names = "json_group_array(id)" if ids else "'[]'"
        sql = f"""SELECT group_concat(row), CAST({names} AS BLOB), CAST('[' || group_concat(metadata) || ']' AS BLOB)
        FROM points WHERE row >= ? AND row < ?"""
        for start in range(low, high, ROWS_PER_STATEMENT):
            [(rows, named, metadata)] = self.database.read(sql, (start, min(high, start + ROWS_PER_STATEMENT)))
            if rows:
                yield _parse_rows(rows), named, metadata


def _log_removals(connection: apsw.Connection, total: int, rows: Rows) -> int:
    if len(rows):
        total += len(rows)
        logged = rows.astype("<i8").tobytes() if len(rows) <= REMOVALS_LOGGED else b""
        connection.execute("INSERT INTO removals VALUES (?, ?)", (total, logged))
        connection.execute("DELETE FROM removals WHERE total <= ?", (total - REMOVALS_LOGGED,))
    return total


def _new_database(path: Path | None, settings: dict[str, Any]) -> Database:
    database = Database(path, create=True)
    with database.transaction() as connection:
        connection.execute(_SCHEMA, (json.dumps(settings),))
    return database
