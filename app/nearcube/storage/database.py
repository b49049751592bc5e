"""Connections to one SQLite database: one writer, and as many readers as are needed."""

import copy
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import apsw

from nearcube.errors import NotFoundError
from nearcube.storage.disk import storage_error

PAGE_BYTES = 8192
WAL_BYTES = 32 << 20
WRITER_CACHE_KIB = 32 << 10
# Enough for the ids of a million points, ten of which each search reads at random.
READER_CACHE_KIB = 32 << 10
SPARE_READERS = 4
BUSY_MS = 30_000


def connect(path: Path | None, *, create: bool = False) -> apsw.Connection:
    flags = apsw.SQLITE_OPEN_READWRITE | (apsw.SQLITE_OPEN_CREATE if create else 0)
    connection = apsw.Connection(str(path or ":memory:"), flags=flags)
    connection.set_busy_timeout(BUSY_MS)
    connection.pragma("temp_store", "memory")
    return connection


class Database:
    """A file in WAL mode, where readers never wait; or, with no path, memory, where they share the writer.

    Processes that share the file each bring a reentrant `lock` that keeps the others' writers out.
    """

    def __init__(
        self, path: Path | None, *, create: bool = False, lock: AbstractContextManager[Any] | None = None
    ) -> None:
        self._path = path
        self._writer = connect(path, create=create)
        self._writer_lock = lock or threading.RLock()
        self._readers: list[apsw.Connection] = []
        self._closed = False
        self.readers_wait = False
        if create:
            self._writer.pragma("page_size", PAGE_BYTES)
            self._writer.pragma("auto_vacuum", "full")
        # Anything less than FULL can lose the last commits in a power cut; macOS needs fullfsync as well.
        self._writer.pragma("synchronous", "full")
        self._writer.pragma("fullfsync", True)
        self._writer.pragma("cache_size", -WRITER_CACHE_KIB)
        self._log_pages = 0
        self._writer.set_wal_hook(self._note_log_size)  # In place of SQLite's checkpoints, which delay the commit.
        self._writer.pragma("journal_size_limit", 2 * WAL_BYTES)

    def use_wal(self) -> None:
        with self._writer_lock:
            self._writer.pragma("journal_mode", "wal")

    def read(self, sql: str, arguments: Sequence[Any] = ()) -> list[Any]:
        """The rows of one statement, as of the last commit."""
        try:
            if self._path is None:
                with self._writer_lock:
                    return self._writer.execute(sql, arguments).fetchall()
            try:
                reader = self._readers.pop()
            except IndexError:
                reader = connect(self._path)
                reader.pragma("cache_size", -READER_CACHE_KIB)
            rows = reader.execute(sql, arguments).fetchall()
        except apsw.Error as error:
            raise self._explain(error) from error
        if len(self._readers) < SPARE_READERS and not self._closed:
            self._readers.append(reader)
        return rows

    @contextmanager
    def frozen(self) -> Iterator["Database"]:
        """A view for one thread, whose reads all see the same commit. In memory, the caller keeps commits out."""
        if self._path is None:
            yield self
            return
        view = copy.copy(self)
        view._readers = []  # It will have one reader, and so always uses that.
        with suppress(IndexError):
            view._readers.append(self._readers.pop())
        view.read("BEGIN")
        yield view
        view.read("COMMIT")
        if not self._closed:
            self._readers += view._readers

    @contextmanager
    def transaction(self) -> Iterator[apsw.Connection]:
        """Commit the block's statements durably, or none of them."""
        with self._writer_lock:
            self.readers_wait = self._path is None
            try:
                self._writer.execute("BEGIN IMMEDIATE")
                try:
                    yield self._writer
                    self._writer.execute("COMMIT")
                finally:
                    if self._writer.in_transaction:
                        self._writer.execute("ROLLBACK")
            except apsw.Error as error:
                raise self._explain(error) from error
            finally:
                self.readers_wait = False

    def checkpoint(self) -> None:
        """Move a long log into the database. If the disk refuses, the log stays the truth."""
        with self._writer_lock, suppress(apsw.Error):
            if self._log_pages * PAGE_BYTES >= WAL_BYTES:
                self._writer.wal_checkpoint()

    def tidy(self) -> None:
        """Give back the log's disk space, unless that means waiting for a reader, and the caches."""
        self._readers.clear()
        with self._writer_lock, suppress(apsw.Error):
            self._writer.set_busy_timeout(20)
            try:
                self._writer.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
            finally:
                self._writer.set_busy_timeout(BUSY_MS)
                self._writer.release_memory()

    def close(self) -> None:
        with self._writer_lock:
            self._closed = True
            self._readers.clear()  # A connection closes with its last reference, so one in use finishes first.
            self._writer.close(force=True)

    def _note_log_size(self, connection: apsw.Connection, name: str, pages: int) -> int:
        self._log_pages = pages
        return apsw.SQLITE_OK

    def _explain(self, error: apsw.Error) -> Exception:
        if self._closed or (self._path and not self._path.parent.exists()):
            return NotFoundError("the collection has been deleted")
        return storage_error(error)
