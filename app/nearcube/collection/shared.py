"""A collection and a catalog whose files other workers use too.

Any worker commits, in its turn, and announces that on the board before it replies. The others see the new mark and
read the changes from the store, when a request needs them or else within moments. One worker merges and writes the
index files, and the rest map those in place of the points that they had been scanning.
"""

import functools
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nearcube.collection.board import Board, FolderLock, new_mark
from nearcube.collection.catalog import Catalog
from nearcube.collection.collection import Collection
from nearcube.collection.interface import AnyCollection
from nearcube.collection.records import Hits, Search, Settings, Vectors
from nearcube.errors import NotFoundError, StorageError
from nearcube.index import Arrays, warm_up
from nearcube.storage import disk
from nearcube.storage.folder import COLLECTIONS, DataFolder, find_homes
from nearcube.storage.points import PointStore, Transaction
from nearcube.storage.shelf import FileShelf

T = TypeVar("T")

POLL_SECONDS = 0.02
# Every worker holds its own copy of the points that are not in cells yet. Past this much, commits wait for the merge.
UNFILED_BYTES = 256 << 20
LONGEST_WAIT_SECONDS = 2.0

log = logging.getLogger(__name__)


class SharedShelf(FileShelf):
    def __init__(self, home: Path, store: PointStore, board: Board, merges: bool) -> None:
        super().__init__(home, store, owner=merges)
        self.headlines, self.notices = board.headlines, board.notices_of(home)

    def put(self, name: str, arrays: Arrays) -> Arrays:
        kept = super().put(name, arrays)
        self.notices.shelf = self.headlines.anything = new_mark()
        return kept

    def drop(self, name: str) -> None:
        super().drop(name)
        self.notices.shelf = self.headlines.anything = new_mark()

    def last_row(self) -> int:
        return max((int(name.split("-")[1]) for name in self.names()), default=-1)


class SharedCollection(Collection):
    def __init__(self, store: PointStore, shelf: SharedShelf, turn: FolderLock) -> None:
        self._files, self._turn = shelf, turn
        self._headlines, self._notices = shelf.headlines, shelf.notices
        # A mark is always noted before what it announces is read, so that no later change is missed.
        self._commit_seen, self._shelf_seen = self._notices.commit, self._notices.shelf
        self._tending = threading.Lock()
        self._thread_in_step: int | None = None
        super().__init__(store, shelf)

    def describe(self) -> dict[str, Any]:
        unsettled = self._notices.unsettled
        self.tend()
        return super().describe() | {"indexing": self._index.indexing or (unsettled and self._index.merge_is_due)}

    def search_quickly(self, vector: Vectors, search: Search) -> Hits | None:
        return super().search_quickly(vector, search) if self._notices.commit == self._commit_seen else None

    def close(self) -> None:
        self._writer.close()
        with self._turn:
            super().close()

    def refresh(self) -> None:
        """Show every acknowledged write and, if a client may have heard that indexing is done, its result."""
        if self._thread_in_step == threading.get_ident():
            return
        self._catch_up()
        if not self._notices.unsettled:
            self._adopt()

    def tend(self) -> bool:
        """Take in what has been announced. Returns whether to be called again, even if nothing more is."""
        self._catch_up()
        if not self._files.owner:
            self._adopt()
            return False
        with self._tending:
            seen = self._commit_seen
            if not self._index.indexing:
                self._notices.settled = seen
        return self._notices.unsettled

    @property
    def _in_step(self) -> AbstractContextManager[object]:
        return self._taking_turn()

    @contextmanager
    def _taking_turn(self) -> Iterator[None]:
        self._catch_up()  # Most of the way, while the others can still write.
        with self._turn, self._changing:
            self._follow()
            before, self._thread_in_step = self._store.position, threading.get_ident()
            try:
                yield
            finally:
                self._thread_in_step = None
                if self._store.position != before:
                    self._commit_seen = self._notices.commit = self._headlines.anything = new_mark()

    def _commit(self, step: Callable[[Transaction], T]) -> T:
        deadline = time.monotonic() + LONGEST_WAIT_SECONDS
        while self._index.unfiled_bytes > UNFILED_BYTES and self._notices.unsettled and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        return super()._commit(step)

    def _catch_up(self) -> None:
        while self._notices.commit != self._commit_seen:
            # Whoever holds the lock catches up first, and may then keep it for the length of a commit.
            if self._changing.acquire(timeout=0.001):
                try:
                    return self._follow()
                finally:
                    self._changing.release()

    def _follow(self) -> None:
        """Give the index, in one step, all that other workers have committed. The caller holds `_changing`."""
        mark, store = self._notices.commit, self._store
        if store.progress() != store.position:
            with store.latest() as stored:
                removed = stored.removed_since(store.removals)
                if removed is None:
                    removed = np.setdiff1d(self._index.rows(), stored.live_rows(), assume_unique=True)
                rows = stored.live_rows(store.next_row)
                pieces = [vectors for _, vectors in self._in_pieces(stored, rows)]
            if len(removed):
                self._matcher.will_remove(removed)
            store.move_to(stored)
            self._publish(rows, pieces, removed)
        self._commit_seen = mark

    def _adopt(self) -> None:
        if self._files.owner or self._notices.shelf == self._shelf_seen:
            return
        with self._tending:
            mark = self._notices.shelf
            segments = self._files.load(but=self._index.shelved)
            with self._changing:
                self._follow()  # The files may hold commits that have yet to be announced.
                self._index.adopt(segments)
            self._shelf_seen = mark


def _after_catching_up(method: Callable[..., T]) -> Callable[..., T]:
    @functools.wraps(method)
    def caught_up(collection: SharedCollection, *arguments: Any, **options: Any) -> T:
        collection.refresh()
        return method(collection, *arguments, **options)

    return caught_up


# Every method that a request can wait for. The others never wait, or read the store alone.
for _name in {"__len__", *(name for name in vars(AnyCollection) if not name.startswith("_"))}:
    if _name not in ("search_quickly", "upsert", "patch", "delete", "get"):
        setattr(SharedCollection, _name, _after_catching_up(getattr(SharedCollection, _name)))


class SharedCatalog(Catalog):
    """`get` and `names` take the time to open a collection that another worker has just created."""

    def __init__(self, folder: DataFolder, board: Board, merges: bool) -> None:
        self._root, self._board, self._merges = folder.root, board, merges
        self._headlines, self._catalog_seen = board.headlines, board.headlines.catalog
        self._turn = FolderLock(folder.root / COLLECTIONS)
        self._closed = threading.Event()
        super().__init__(folder)

    @property
    def ready(self) -> bool:
        """All workers become ready together, so that one probe speaks for the server."""
        return self._loaded and self._headlines.ready

    @ready.setter
    def ready(self, loaded: bool) -> None:
        self._loaded = loaded

    def load(self, on_compile: Callable[[], None] = lambda: None) -> None:
        with ExitStack() as stack:
            # One worker compiles the kernels, and the others then find them cached.
            def before_compiling() -> None:
                if self._merges:
                    on_compile()
                stack.enter_context(self._turn)

            warm_up(before_compiling)
        super().load()
        threading.Thread(target=self._tend_until_closed, name="nearcube-follow", daemon=True).start()

    def names(self) -> list[str]:
        self._catch_up()
        return super().names()

    def get(self, name: str) -> Collection:
        self._catch_up()
        try:
            return super().get(name)
        except StorageError:
            with self._changing:  # It may only have been on its way in or out.
                self._rescan()
                return super().get(name)

    def create(self, name: str, settings: Settings, shards: int | None = None) -> bool:
        with self._taking_turn():
            return super().create(name, settings, shards)

    def drop(self, name: str) -> None:
        with self._taking_turn():
            super().drop(name)

    def close(self) -> None:
        self._closed.set()
        super().close()

    @contextmanager
    def _taking_turn(self) -> Iterator[None]:
        with self._turn, self._changing:
            self._rescan()
            try:
                yield
            finally:
                self._catalog_seen = self._headlines.catalog = self._headlines.anything = new_mark()

    def _catch_up(self) -> None:
        if self._headlines.catalog != self._catalog_seen:
            with self._changing:
                self._rescan()

    def _rescan(self) -> None:
        mark, homes = self._headlines.catalog, find_homes(self._root)
        for name, _ in self._homes.items() - homes.items():
            del self._homes[name]
            if gone := self._open.pop(name, None):
                # It may have writes to finish, and the caller may be the event loop.
                threading.Thread(target=gone.close, name="nearcube-close", daemon=True).start()
        for name in homes.keys() - self._homes.keys():
            self._homes[name] = homes[name]
            self._try_to_open(name)
            if name not in self._open and not homes[name].exists():
                del self._homes[name]
        self._catalog_seen = mark

    def _collection_in(self, home: Path) -> Collection:
        try:
            turn = FolderLock(home)
        except OSError as error:
            raise disk.storage_error(error) from error
        store = PointStore.open(home, turn)
        shelf = SharedShelf(home, store, self._board, self._merges)
        # While a large index is being rebuilt, each worker would otherwise load all its vectors to scan them.
        while not self._merges and shelf.notices.unsettled and store.bytes_after(shelf.last_row()) > UNFILED_BYTES:
            if self._closed.wait(10 * POLL_SECONDS) or not home.exists():
                raise NotFoundError("the collection is no longer wanted")
        return SharedCollection(store, shelf, turn)

    def _tend_until_closed(self) -> None:
        seen, again = 0, True
        while not self._closed.wait(POLL_SECONDS):
            if again or self._headlines.anything != seen:
                seen, again = self._headlines.anything, False
                try:
                    self._catch_up()
                    for name, home in self._homes.copy().items():
                        again |= self._tend(name, home)
                except Exception:
                    log.exception("Another worker's changes could not be read; the next request tries again")

    def _tend(self, name: str, home: Path) -> bool:
        if isinstance(collection := self._open.get(name), SharedCollection):
            with suppress(NotFoundError):
                return collection.tend()
        elif self._merges:  # It is out of service here, so nobody should wait for its merges.
            notices = self._board.notices_of(home)
            notices.settled = notices.commit
        return False
