"""The collections of one data folder, or of memory, by name."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from nearcube.database.collection import LocalCollection
from nearcube.database.following import Follower
from nearcube.errors import (
    DiskFullError,
    InvalidInputError,
    NearcubeError,
    NotFoundError,
    StorageError,
    UnavailableError,
)
from nearcube.kernels.compiler import warm_up
from nearcube.model.ids import check_name, no_such_collection
from nearcube.model.limits import MAX_COLLECTIONS
from nearcube.model.queries import Describe
from nearcube.model.results import Summary
from nearcube.model.schema import Schema
from nearcube.shard.counters import CATALOG, ChangeCounters
from nearcube.shard.durable import DurableShard, explaining_errors, open_log
from nearcube.shard.shard import Shard
from nearcube.shard.snapshot import Indexes
from nearcube.storage import disk, migration
from nearcube.storage.connections import Connections
from nearcube.storage.folder import COLLECTIONS, HOME_PATTERN, DataFolder, mark_current
from nearcube.storage.log import LOG_FILE, new_log

# `load` opens this many of the collections that were written last. The others wait for their first use.
OPENED_AT_START = 32

logger = logging.getLogger(__name__)


class LocalDatabase:
    """Implements `interface.Database`, and closes the folder with itself.

    Workers that share a folder each make one, with the same `counters`. Exactly one of them `merges`.
    """

    def __init__(self, folder: DataFolder | None, counters: ChangeCounters | None = None, merges: bool = True) -> None:
        self.ready = False
        self._folder, self._counters, self._merges = folder, counters, merges
        self._connections = Connections()
        self._changing = threading.RLock()
        self._collections: dict[str, LocalCollection] = {}
        self._homes: dict[str, Path] = {}
        # The names in the folder of collections, and the announcement, as of the last look.
        self._listed: set[str] = set()
        self._seen: int | None = None
        self._summaries: dict[Path, tuple[int | None, Summary]] = {}
        self._closed = False
        self._follower = Follower(counters, self._rescan_if_changed, merges) if counters else None
        self._rescan()

    def load(self, on_compile: Callable[[], None] = lambda: None) -> None:
        with ExitStack() as stack:
            # One worker compiles the kernels, and the others then find them cached.
            def before_compiling() -> None:
                if self._merges:
                    on_compile()
                stack.enter_context(self._turn())

            warm_up(before_compiling)
        homes = self._homes.copy()
        latest = sorted(homes, key=lambda name: _last_written(homes[name]), reverse=True)
        for name in latest[:OPENED_AT_START] + [name for name in latest if migration.is_old(homes[name])]:
            try:
                self.get(name)
            except NearcubeError as error:
                if not isinstance(error, NotFoundError):
                    logger.error("Collection %s is out of service: %s", name, error)
        if self._follower:
            self._follower.start()
        self.ready = True

    def names(self) -> list[str]:
        self._rescan_if_changed()
        return sorted(self._collections)

    def summaries(self) -> dict[str, Summary | NearcubeError]:
        return self._survey(lambda collection: Summary(collection.schema, collection.snapshot().count))

    def descriptions(self) -> dict[str, Summary | NearcubeError]:
        return self._survey(lambda collection: collection.read(Describe()))

    def get(self, name: str) -> LocalCollection:
        self._rescan_if_changed()
        if (collection := self._collections.get(name)) is None:
            self._check_open()
            raise no_such_collection(name)
        collection.open()
        return collection

    def get_if_open(self, name: str) -> LocalCollection | None:
        if self._read_mark(CATALOG) != self._seen:
            return None
        collection = self._collections.get(name)
        return collection if collection is not None and collection.is_open else None

    def create(self, name: str, schema: Schema, shards: int | None = None) -> bool:
        check_name(name)
        if shards not in (None, 1):
            raise InvalidInputError("shards should be 1, since only a server that was started with --ray has more")
        with self._changing_catalog():
            if (existing := self._collections.get(name)) is None:
                self._create(name, schema)
                return True
        existing.schema.check_same(name, schema)
        return False

    def drop(self, name: str) -> None:
        with self._changing_catalog():
            if (collection := self._collections.get(name)) is None:
                raise no_such_collection(name)
            home = self._homes.get(name)
            self._close(collection, home)
            if self._folder and home:
                try:
                    with self._turn(home):
                        self._folder.remove(home)
                except StorageError:
                    self._enter(name, home)
                    raise
            self._forget(name)
            self._announce()

    def close(self) -> None:
        if self._follower:
            self._follower.close()
        with self._changing:
            collections, self._collections, self._closed = self._collections, {}, True
        for collection in collections.values():
            collection.close(_closed())
        self._connections.close()
        if self._folder:
            self._folder.close()

    def _create(self, name: str, schema: Schema) -> None:
        check_room(len(self._collections))
        if self._folder is None:
            self._collections[name] = LocalCollection(name, partial(Shard, Indexes(schema)))
            return
        home = self._folder.new_home(name)
        with self._folder.building(home) as draft:
            mark_current(self._folder.root)
            with new_log(draft / LOG_FILE, schema):
                pass
        self._enter(name, home)
        self._announce()

    def _enter(self, name: str, home: Path) -> None:
        self._homes[name] = home
        self._listed.add(home.name)
        self._collections[name] = collection = LocalCollection(name, partial(self._open_shard, home))
        if self._follower:
            self._follower.watch(home, collection)

    def _forget(self, name: str) -> None:
        del self._collections[name]
        if home := self._homes.pop(name, None):
            self._listed.discard(home.name)
            self._summaries.pop(home, None)
            if self._follower:
                self._follower.forget(home)

    def _close(self, collection: LocalCollection, home: Path | None) -> None:
        collection.close(NotFoundError("the collection has been deleted"))
        if home:
            self._connections.discard(home / LOG_FILE)

    def _open_shard(self, home: Path) -> Shard:
        if migration.is_old(home):
            try:
                with explaining_errors(home), self._turn(home):
                    migration.migrate(home)
            except DiskFullError as error:
                raise DiskFullError(f"the disk is full, and {home.name} needs room to be migrated") from error
        return DurableShard(home, self._connections, self._counters, self._merges)

    def _survey(self, describe: Callable[[LocalCollection], Summary]) -> dict[str, Summary | NearcubeError]:
        found: dict[str, Summary | NearcubeError] = {}
        for name in self.names():
            collection, home = self._collections.get(name), self._homes.get(name)
            try:
                if collection is not None:
                    found[name] = (home and self._stored_summary(collection, home)) or describe(collection)
            except NearcubeError as error:
                if not isinstance(error, NotFoundError):
                    found[name] = error
        return found

    def _stored_summary(self, collection: LocalCollection, home: Path) -> Summary | None:
        """From its log alone, unless it is open or has to be."""
        if collection.was_opened or (home not in self._summaries and migration.is_old(home)):
            return None
        mark = self._read_mark(ChangeCounters.slot_of(home))
        with collection.guarded("could not be read"):
            known = self._summaries.get(home)
            if known is None or known[0] != mark:
                with open_log(home, self._connections) as log:
                    known = self._summaries[home] = mark, Summary(log.schema(), log.state.count)
        return known[1]

    def _turn(self, folder: Path | None = None) -> AbstractContextManager[None]:
        """Keeps other workers from changing a collection or, by default, the set of collections."""
        if self._folder is None or self._counters is None:
            return nullcontext()
        return disk.locked(folder or self._folder.root / COLLECTIONS)

    @contextmanager
    def _changing_catalog(self) -> Iterator[None]:
        with self._turn(), self._changing:
            self._check_open()
            if self._counters is not None:
                self._rescan()  # A worker may have died before announcing its change.
            yield

    def _read_mark(self, slot: int) -> int | None:
        return None if self._counters is None else self._counters.read(slot)

    def _announce(self) -> None:
        if self._counters is not None:
            self._seen = self._counters.announce(CATALOG)

    def _check_open(self) -> None:
        if self._closed:
            raise _closed()

    def _rescan_if_changed(self) -> None:
        if self._read_mark(CATALOG) != self._seen:
            with self._changing:
                self._rescan()

    def _rescan(self) -> None:
        if self._folder is None or self._closed:
            return
        mark, parent = self._read_mark(CATALOG), self._folder.root / COLLECTIONS
        listed = set(os.listdir(parent))
        for gone in self._listed - listed:
            name = gone.partition("@")[0]
            # It may have writes to finish.
            closing = partial(self._close, self._collections[name], self._homes[name])
            threading.Thread(target=closing, name="nearcube-close", daemon=True).start()
            self._forget(name)
        for new in sorted(listed - self._listed):
            if (match := HOME_PATTERN.fullmatch(new)) and match[1] not in self._homes:
                self._enter(match[1], parent / new)
        self._seen = mark


def check_room(collections: int) -> None:
    if collections >= MAX_COLLECTIONS:
        raise InvalidInputError(f"the server already holds its limit of {MAX_COLLECTIONS:,} collections")


def _closed() -> UnavailableError:
    return UnavailableError("the database has been closed")


def _last_written(home: Path) -> float:
    with suppress(OSError):
        return (home / LOG_FILE).stat().st_mtime
    return 0.0
