"""The actor that holds shards. To it, each shard is an ordinary collection in an ordinary data folder."""

import logging
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from nearcube import process
from nearcube.cluster.links import Actor
from nearcube.collection.catalog import Catalog
from nearcube.collection.collection import Collection
from nearcube.collection.records import Settings
from nearcube.errors import NotFoundError, StorageError
from nearcube.storage.folder import DataFolder


class Host(Actor):
    def __init__(self, folder: Path) -> None:
        logging.basicConfig(format="%(levelname)s %(message)s")
        process.tune()
        self._catalog = Catalog(DataFolder(folder))
        self._catalog.load()

    def create(self, key: str, settings: Settings) -> None:
        self._catalog.create(key, settings)

    def drop(self, key: str) -> None:
        with suppress(NotFoundError):
            self._catalog.drop(key)

    def on_shard(self, key: str, method: str, *arguments: Any) -> Any:
        """Call a method of `Collection`, and wait for it if it is a write."""
        result = getattr(self._shard(key), method)(*arguments)
        return result.result() if isinstance(result, Future) else result

    def _shard(self, key: str) -> Collection:
        try:
            return self._catalog.get(key)
        except NotFoundError:
            raise StorageError(f"the files of shard {key} are not on its volume") from None
