"""A front end's view of a cluster's collections."""

import secrets
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from nearcube.cluster.collection import ShardedCollection
from nearcube.cluster.host import missing_shard
from nearcube.cluster.layout import Layout
from nearcube.cluster.links import Link, call_each, first_failure, host_links
from nearcube.cluster.registry import find_registry
from nearcube.cluster.shards import Shards
from nearcube.errors import NearcubeError, UnavailableError
from nearcube.kernels.compiler import warm_up
from nearcube.model.ids import no_such_collection
from nearcube.model.results import Description, Summary
from nearcube.model.schema import Schema
from nearcube.query.merging import merge_descriptions

WRITER_THREADS = 128


class ClusterDatabase:
    """Keeps a copy of the registry's list. `joining.on_ray` makes it."""

    def __init__(self, default_data: Path, default_shards: int | None) -> None:
        self.ready = False
        self._default_shards = default_shards
        self._registry = Link("the list of collections", partial(find_registry, default_data.absolute()))
        self._link = host_links(partial(self._registry.call, "start_host", patience=1))
        self._writers = ThreadPoolExecutor(WRITER_THREADS, "nearcube-writer")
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
        Link.wake_all({link for each in self._collections.values() for link in each.shards.links})
        self.ready = True

    def names(self) -> list[str]:
        return sorted(self._collections)

    def summaries(self) -> dict[str, Summary | NearcubeError]:
        return self._survey("summaries")

    def descriptions(self) -> dict[str, Summary | NearcubeError]:
        return self._survey("descriptions")

    def get(self, name: str) -> ShardedCollection:
        if (collection := self._collections.get(name)) is None:
            raise no_such_collection(name)
        return collection

    def get_if_open(self, name: str) -> ShardedCollection | None:
        return self._collections.get(name)

    def create(self, name: str, schema: Schema, shards: int | None = None) -> bool:
        return bool(self._registry.change("create", name, schema, shards, self._default_shards))

    def drop(self, name: str) -> None:
        self._registry.change("drop", name)

    def close(self) -> None:
        self._closed.set()
        self._writers.shutdown()
        if self._watcher.is_alive():
            self._watcher.join()

    def _survey(self, method: str) -> dict[str, Any]:
        """Ask each host about all its shards at once, and put each collection's together."""
        layouts = {name: each.shards.layout for name, each in sorted(self._collections.items())}
        places = list({shard.place for layout in layouts.values() for shard in layout.shards})
        answers = dict(zip(places, call_each([(self._link(place), [method]) for place in places]), strict=True))

        def part(answer: Any, key: str) -> Any:
            return answer if isinstance(answer, Exception) else answer.get(key) or missing_shard(key)

        return {
            name: _whole([part(answers[place], key) for place, key in each.shards]) for name, each in layouts.items()
        }

    def _keep_watching(self) -> None:
        while not self._closed.is_set():
            with suppress(UnavailableError):  # Without the registry the list cannot change.
                self._watch()

    def _watch(self) -> None:
        if news := self._registry.call("watch", self._name, self._version):
            self._version, layouts = news
            for name, known in self._collections.items():
                known.shards.deleted = known.shards.layout != layouts.get(name)
            self._collections = {name: self._adopt(name, layout) for name, layout in layouts.items()}

    def _adopt(self, name: str, layout: Layout) -> ShardedCollection:
        known = self._collections.get(name)
        if known is not None and not known.shards.deleted:
            return known
        return ShardedCollection(Shards(layout, [self._link(shard.place) for shard in layout.shards]), self._writers)


def _whole(parts: list[Any]) -> Summary | Exception:
    if failure := first_failure(parts):
        return failure
    if all(isinstance(part, Description) for part in parts):
        return merge_descriptions(parts)
    return Summary(parts[0].schema, sum(part.count for part in parts))
