"""The collections of one server, by name."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nearcube.collection.collection import Collection
from nearcube.collection.records import Settings
from nearcube.errors import ConflictError, InvalidInputError, NotFoundError, StorageError
from nearcube.index import warm_up
from nearcube.model.limits import MAX_COLLECTIONS
from nearcube.storage.folder import DataFolder, find_homes
from nearcube.storage.points import PointStore
from nearcube.storage.shelf import FileShelf

log = logging.getLogger(__name__)


class Catalog:
    """Kept in a data folder or, without one, in memory. `get` and `names` never wait."""

    request_threads: int | None = None

    def __init__(self, folder: DataFolder | None) -> None:
        self.ready = False
        self._folder = folder
        self._homes: dict[str, Path] = find_homes(folder.root) if folder else {}
        self._open: dict[str, Collection] = {}
        self._changing = threading.RLock()

    def load(self, on_compile: Callable[[], None] = lambda: None) -> None:
        """Load the kernels and open every collection. One that cannot be opened does not stop the others."""
        warm_up(on_compile)
        with self._changing:
            for name in self._homes:
                self._try_to_open(name)
        self.ready = True

    def names(self) -> list[str]:
        return sorted({*self._homes, *self._open})

    def get(self, name: str) -> Collection:
        collection = self._open.get(name)
        if collection is not None:
            return collection
        if name in self._homes:
            raise StorageError(f"collection {name!r} could not be opened; the server's log says why")
        raise no_such_collection(name)

    def create(self, name: str, settings: Settings, shards: int | None = None) -> bool:
        """Make sure that the collection exists with these settings, and say whether it is new."""
        if shards not in (None, 1):
            raise InvalidInputError("shards should be 1, since this server was started without --ray")
        with self._changing:
            if name in self._homes and name not in self._open:
                self._reopen(name)
            if name in self._open:
                check_same(name, self._open[name].settings.to_dict(), settings.to_dict())
                return False
            check_room(len(self.names()))
            if self._folder is None:
                self._open[name] = Collection(PointStore.in_memory(settings.to_dict()), None)
                return True
            home = self._folder.new_home(name)
            with self._folder.building(home) as draft:
                PointStore.create(draft, settings.to_dict())
            try:
                self._open[name] = self._collection_in(home)
            finally:
                self._homes[name] = home
            return True

    def drop(self, name: str) -> None:
        with self._changing:
            home, collection = self._homes.pop(name, None), self._open.pop(name, None)
            if home is None and collection is None:
                raise no_such_collection(name)
            if collection is not None:
                collection.close()
            if self._folder and home:
                try:
                    self._folder.remove(home)
                except StorageError:
                    self._homes[name] = home
                    self._reopen(name)
                    raise

    def close(self) -> None:
        with self._changing:
            for collection in self._open.values():
                collection.close()
            if self._folder:
                self._folder.close()

    def _try_to_open(self, name: str) -> None:
        try:
            self._reopen(name)
        except (StorageError, NotFoundError) as error:
            if self._homes[name].exists():  # Otherwise another worker has just deleted it.
                log.error("Collection %s is out of service: %s", name, error)

    def _reopen(self, name: str) -> None:
        self._open[name] = self._collection_in(self._homes[name])

    def _collection_in(self, home: Path) -> Collection:
        store = PointStore.open(home)
        return Collection(store, FileShelf(home, store))


def no_such_collection(name: str) -> NotFoundError:
    return NotFoundError(f"there is no collection named {name!r}")


def check_room(collections: int) -> None:
    if collections >= MAX_COLLECTIONS:
        raise InvalidInputError(f"the server already holds its limit of {MAX_COLLECTIONS:,} collections")


def check_same(name: str, has: dict[str, Any], wants: dict[str, Any]) -> None:
    if differences := [f"{key} {has[key]}, not {wants[key]}" for key in has if has[key] != wants[key]]:
        raise ConflictError(f"collection {name!r} already exists with {' and '.join(differences)}")
