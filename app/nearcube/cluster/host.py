"""The actor that holds shards. To it, each shard is an ordinary collection in an ordinary data folder."""

import logging
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from nearcube import process
from nearcube.cluster.duplicates import Groups, join
from nearcube.cluster.gate import Gate, Part
from nearcube.cluster.jobs import Jobs
from nearcube.cluster.layout import Shard
from nearcube.cluster.links import REGISTRY, Actor, Link, host_links, running_actor
from nearcube.database.local import LocalDatabase
from nearcube.errors import NotFoundError, StorageError
from nearcube.model.operations import Operation, Outcome
from nearcube.model.queries import Duplicates, Query, R
from nearcube.model.schema import Schema
from nearcube.storage.folder import DataFolder
from nearcube.storage.volume import PREPARED


class Host(Actor):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        logging.basicConfig(format="%(levelname)s %(message)s")
        process.tune()
        self._prepared = folder / PREPARED
        self._database = LocalDatabase(DataFolder(folder))
        self._database.load()
        self._jobs = Jobs()
        self._gates: dict[str, Gate] = {}
        self._link = host_links(
            partial(Link(REGISTRY, partial(running_actor, REGISTRY)).call, "start_host", patience=1)
        )

    def create(self, key: str, schema: Schema) -> None:
        self._database.create(key, schema)

    def drop(self, key: str) -> None:
        (self._prepared / key).unlink(missing_ok=True)
        with suppress(NotFoundError):
            self._database.drop(key)
        self._gates.pop(key, None)

    def summaries(self) -> Any:
        return self._database.summaries()

    def descriptions(self) -> Any:
        return self._database.descriptions()

    def read(self, key: str, query: Query[R], job: str | None) -> tuple[str | None, R]:
        """The shard's marker, and the answer. With a job, the snapshot is kept for `read_again`."""
        marker, read = self._gate(key).snapshot()
        if job is not None:
            self._jobs.begin(job).readers[key] = read
        return marker, read(query)

    def read_again(self, key: str, query: Query[R], job: str) -> R:
        answer: R = self._jobs[job].readers[key](query, partial(self._jobs.check, job))
        return answer

    def join(self, key: str, query: Duplicates, job: str, other: Shard, schema: Schema) -> Groups:
        """The near-duplicates among the points of a shard here and those of another, which are fetched."""
        readers = [
            lambda scroll: self.read_again(key, scroll, job),
            lambda scroll: self._link(other.place).call("read_again", other.key, scroll, job),
        ]
        return join(schema, readers, query, partial(self._jobs.check, job))

    def keep_job(self, job: str) -> None:
        self._jobs.keep(job)

    def end_job(self, job: str) -> None:
        self._jobs.end(job)

    def stage(self, method: str, lane: str, *arguments: Any) -> str:
        if method == "write":
            self._gate(lane).snapshot()  # Trouble shows now, before any other shard has made its part of the write.
        return super().stage(method, lane, *arguments)

    def write(self, key: str, operations: Sequence[Operation]) -> Future[list[Outcome]]:
        return self._gate(key).write(operations)

    def prepare(self, key: str, part: Part) -> list[Outcome]:
        self._jobs.begin(part.write)
        return self._gate(key).prepare(part)

    def finish(self, key: str, write: str, commit: bool) -> bool:
        return self._gate(key).finish(write, commit)

    def _gate(self, key: str) -> Gate:
        if (gate := self._gates.get(key)) is not None:
            return gate
        try:
            collection = self._database.get(key)
        except NotFoundError:
            raise missing_shard(key) from None
        return self._gates.setdefault(key, Gate(collection, self._prepared / key, self._jobs.__contains__, self._ask))

    def _ask(self, decider: Shard, write: str) -> bool:
        return bool(self._link(decider.place).call("finish", decider.key, write, False))


def missing_shard(key: str) -> StorageError:
    return StorageError(f"the files of shard {key} are not on its volume")
