"""The actor that holds shards. To it, each shard is an ordinary collection in an ordinary data folder."""

import logging
from collections import deque
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from nearcube import process
from nearcube.cluster.duplicates import Groups, Pager, join
from nearcube.cluster.layout import Shard
from nearcube.cluster.links import Actor, Link, running_actor
from nearcube.collection.catalog import Catalog
from nearcube.collection.collection import Collection
from nearcube.collection.records import Include, Settings
from nearcube.errors import NotFoundError, StorageError, UnavailableError
from nearcube.model.filters import Filter
from nearcube.storage.folder import DataFolder

JOBS_REMEMBERED = 100


class Host(Actor):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        logging.basicConfig(format="%(levelname)s %(message)s")
        process.tune()
        self._catalog = Catalog(DataFolder(folder))
        self._catalog.load()
        self._abandoned: deque[str] = deque(maxlen=JOBS_REMEMBERED)

    def create(self, key: str, settings: Settings) -> None:
        self._catalog.create(key, settings)

    def drop(self, key: str) -> None:
        with suppress(NotFoundError):
            self._catalog.drop(key)

    def on_shard(self, key: str, method: str, *arguments: Any) -> Any:
        """Call a method of `Collection`."""
        return getattr(self._shard(key), method)(*arguments)

    def stage(self, method: str, lane: str, *arguments: Any) -> str:
        if method == "on_shard":
            self._shard(lane)  # Found out now, before any other shard has made its part of the write.
        return super().stage(method, lane, *arguments)

    def join(
        self, job: str, key: str, other: Shard | None, radius: float, recall: float, tree: Filter | None
    ) -> Groups:
        """The near-duplicates among the points of a shard here and those of another, which are fetched."""

        def checkpoint() -> None:
            if job in self._abandoned:
                raise UnavailableError("the caller has left")

        shard, include = self._shard(key), Include(metadata=False, vector=True)
        if other is None:
            return shard.duplicates(radius, recall, tree, checkpoint)
        link = Link(str(other.place), partial(running_actor, str(other.place)))
        pagers: list[Pager] = [
            lambda after, limit: shard.page(after, limit, tree, include),
            lambda after, limit: link.call("on_shard", other.key, "page", after, limit, tree, include),
        ]
        return join(shard.settings, pagers, radius, recall, checkpoint)

    def abandon(self, job: str) -> None:
        self._abandoned.append(job)

    def _shard(self, key: str) -> Collection:
        try:
            return self._catalog.get(key)
        except NotFoundError:
            raise StorageError(f"the files of shard {key} are not on its volume") from None
