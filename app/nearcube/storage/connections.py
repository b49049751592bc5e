"""Connections to SQLite, each of which takes three descriptors. Only those in use lately stay open."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import apsw

PAGE_BYTES = 8192
WAL_BYTES = 32 << 20
BUSY_MS = 30_000
MOST_IDLE = 32
IDLE_SECONDS = 2.0


def connect(path: Path, *, create: bool = False) -> apsw.Connection:
    flags = apsw.SQLITE_OPEN_READWRITE | (apsw.SQLITE_OPEN_CREATE if create else 0)
    connection = apsw.Connection(str(path), flags=flags)
    connection.set_busy_timeout(BUSY_MS)
    connection.pragma("temp_store", "memory")
    return connection


def connect_to_read(path: Path) -> apsw.Connection:
    """A connection for a short read, which also works on a disk that has no room for the WAL's index."""
    connection = connect(path)
    try:
        connection.pragma("user_version")
    except apsw.IOError:
        connection.close()
        connection = connect(path)
        connection.pragma("locking_mode", "exclusive")  # The index is then kept in memory.
    return connection


class Connections:
    """Lends connections. One that has been idle for a while gives its file's free space back, and is closed."""

    def __init__(self) -> None:
        self._idle: dict[Path, tuple[float, apsw.Connection]] = {}
        self._changed = threading.Condition()
        self._closer: threading.Thread | None = None

    @contextmanager
    def lend(self, path: Path, *, writes: bool) -> Iterator[apsw.Connection]:
        """A reader does not leave a new connection open, since most collections are read once, at their first use."""
        with self._changed:
            idle = self._idle.pop(path, None)
        connection = idle[1] if idle else _connect_to_write(path) if writes else connect_to_read(path)
        try:
            yield connection
        finally:
            if (idle or writes) and not connection.in_transaction:  # Even a rollback can fail.
                self._keep(path, connection)
            else:
                connection.close(force=True)

    def retire(self, path: Path) -> None:
        """Treat a file's connection as if it had been idle for a while."""
        with self._changed:
            idle = self._idle.pop(path, None)
        if idle:
            _retire(idle[1])

    def discard(self, path: Path) -> None:
        with self._changed:
            idle = self._idle.pop(path, None)
        if idle:
            idle[1].close(force=True)

    def close(self) -> None:
        with self._changed:
            idle, self._idle, closer = self._idle, {}, self._closer
            self._changed.notify()
        for _, connection in idle.values():
            _retire(connection)
        if closer:
            closer.join()

    def _keep(self, path: Path, connection: apsw.Connection) -> None:
        with self._changed:
            spare = self._idle.pop(path, None)
            self._idle[path] = (time.monotonic(), connection)
            if len(self._idle) > MOST_IDLE:
                spare = self._idle.pop(next(iter(self._idle)))
            if self._closer is None:
                self._closer = threading.Thread(target=self._close_idle, name="nearcube-idle", daemon=True)
                self._closer.start()
        if spare:
            _retire(spare[1])

    def _close_idle(self) -> None:
        while connection := self._next_idle():
            _retire(connection)

    def _next_idle(self) -> apsw.Connection | None:
        with self._changed:
            while self._idle:
                path, (since, _) = next(iter(self._idle.items()))
                if (wait := since + IDLE_SECONDS - time.monotonic()) <= 0:
                    return self._idle.pop(path)[1]
                self._changed.wait(wait)
            self._closer = None
            return None


def _connect_to_write(path: Path) -> apsw.Connection:
    connection = connect(path)
    # Anything less than FULL can lose the last commits in a power cut; macOS needs fullfsync as well.
    connection.pragma("synchronous", "full")
    connection.pragma("fullfsync", True)
    connection.pragma("wal_autocheckpoint", WAL_BYTES // PAGE_BYTES)
    connection.pragma("journal_size_limit", 2 * WAL_BYTES)
    return connection


def _retire(connection: apsw.Connection) -> None:
    with suppress(apsw.Error):  # If the disk refuses, or another process is at work, the space waits for next time.
        connection.set_busy_timeout(20)
        free = connection.pragma("freelist_count")
        used = connection.pragma("page_count") - free
        # The pages in use are copied, and many of them are a sign that a merge is about to free them.
        if used // 4 < free and used <= max(WAL_BYTES // PAGE_BYTES, free // 16):
            connection.execute("VACUUM")  # An incremental one takes seconds for what a bulk load has freed.
        connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
    connection.close(force=True)
