"""A front end's view of a cluster's collections."""

import secrets
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from nearcube.cluster.collection import ShardedCollection
from nearcube.cluster.layout import Layout
from nearcube.cluster.links import Link
from nearcube.cluster.registry import find_registry, host_links
from nearcube.collection.catalog import no_such_collection
from nearcube.collection.records import Settings
from nearcube.errors import UnavailableError
from nearcube.index import warm_up

BACKGROUND_THREADS = 128


class ClusterCatalog:
    """Keeps a copy of the registry's list. `node.on_ray` makes it."""

    # They only wait for shards, and the more searches wait together, the more travel together.
    request_threads: int | None = 256

    def __init__(self, default_data: Path, default_shards: int | None) -> None:
        self.ready = False
        self._default_shards = default_shards
        self._registry = Link("the list of collections", partial(find_registry, default_data.absolute()))
        self._link = host_links(partial(self._registry.call, "start_host", patience=1))
        self._background = ThreadPoolExecutor(BACKGROUND_THREADS, "nearcube-background")
        self._collections: dict[str, ShardedCollection] = {}
        self._name, self._version = secrets.token_hex(8), ""
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._keep_watching, name="nearcube-watch", daemon=True)

    def load(self, on_compile: Callable[[], None] = lambda: None) -> None:
        """Fetch the list, and wait for the shards whose nodes are there."""
        warm_up(on_compile)
        Link.wake_all([self._registry])
        self._watch()
        self._watcher.start()
        self._registry.call("survey")
        Link.wake_all({self._link(shard.place) for each in self._collections.values() for shard in each.layout.shards})
        self.ready = True

    def names(self) -> list[str]:
        return sorted(self._collections)

    def get(self, name: str) -> ShardedCollection:
        if (collection := self._collections.get(name)) is None:
            raise no_such_collection(name)
        return collection

    def create(self, name: str, settings: Settings, shards: int | None = None) -> bool:
        return bool(self._registry.change("create", name, settings, shards, self._default_shards))

    def drop(self, name: str) -> None:
        self._registry.change("drop", name)

    def close(self) -> None:
        self._closed.set()
        self._background.shutdown()
        if self._watcher.is_alive():
            self._watcher.join()

    def _keep_watching(self) -> None:
        while not self._closed.is_set():
            with suppress(UnavailableError):  # Without the registry the list cannot change.
                self._watch()

    def _watch(self) -> None:
        if news := self._registry.call("watch", self._name, self._version):
            self._version, layouts = news
            for name, known in self._collections.items():
                known.deleted = known.layout != layouts.get(name)
            self._collections = {name: self._adopt(name, layout) for name, layout in layouts.items()}

    def _adopt(self, name: str, layout: Layout) -> ShardedCollection:
        known = self._collections.get(name)
        if known is not None and not known.deleted:
            return known
        return ShardedCollection(layout, [self._link(shard.place) for shard in layout.shards], self._background)
