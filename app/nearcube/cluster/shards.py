"""A front end's way to the shards of one collection."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from nearcube.cluster.jobs import attended_job
from nearcube.cluster.layout import Layout
from nearcube.cluster.links import Calls, Link, call_each
from nearcube.cluster.sharing import ReadWriteLock
from nearcube.errors import NotFoundError
from nearcube.model.queries import Checkpoint, carry_on


class Shards:
    def __init__(self, layout: Layout, links: Sequence[Link]) -> None:
        self.layout, self.links = layout, links
        self.numbers = range(len(links))
        self.deleted = False
        # Keeps this front end's reads from seeing one of its writes on only some shards.
        self.lock = ReadWriteLock()

    def __len__(self) -> int:
        return len(self.links)

    def call(
        self, method: str, arguments: Mapping[int, Sequence[Any]], send: Callable[[Calls], list[Any]] = call_each
    ) -> list[Any]:
        """Call a method of `Host` for each of some shards. Each outcome is a result or an exception."""
        keys = self.layout.shards
        outcomes = send([(self.links[n], (method, keys[n].key, *given)) for n, given in arguments.items()])
        if self.deleted:  # Every front end is told before the shards go.
            raise NotFoundError("the collection has been deleted")
        return outcomes

    def job(self, checkpoint: Checkpoint = carry_on) -> AbstractContextManager[str]:
        return attended_job(self._tell_hosts, checkpoint)

    def _tell_hosts(self, *request: str) -> None:
        for link in set(self.links):
            link.tell(*request)
