"""What a front end asks of a database and of its collections, whether they are in this process or on a cluster."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Protocol

from nearcube.errors import NearcubeError
from nearcube.model.operations import Operation, Outcome
from nearcube.model.queries import Checkpoint, Query, R
from nearcube.model.results import Summary
from nearcube.model.schema import Schema


class Collection(Protocol):
    """Safe to use from any thread, and to keep. Once the collection is deleted, calls raise `NotFoundError`."""

    @property
    def schema(self) -> Schema: ...

    def write(self, operations: Sequence[Operation]) -> Future[list[Outcome]]:
        """Check the operations, which takes time in proportion to their size, and queue them without waiting.

        They apply in order, and all or none. They are durable, and seen by every reader, when the future is done.
        """

    def read(self, query: Query[R], checkpoint: Checkpoint = ...) -> R:
        """Answer from one snapshot, which holds every acknowledged write. May block."""

    def read_quickly(self, query: Query[R]) -> R | None:
        """The same, if that is short enough for an event loop and needs no waiting; otherwise None."""


class Database(Protocol):
    """Any method may block, except `get_if_open`."""

    # Whether `load` has finished.
    @property
    def ready(self) -> bool: ...

    def load(self, on_compile: Callable[[], None] = ...) -> None:
        """Do what would make the first requests slow. `on_compile` is called first if kernels have to be compiled."""

    def names(self) -> list[str]:
        """In order, with those that are out of service."""

    def summaries(self) -> dict[str, Summary | NearcubeError]:
        """Each collection in order of name, or why it is out of service. Opens none of them."""

    def descriptions(self) -> dict[str, Summary | NearcubeError]:
        """The same, with a whole `Description` of each collection that is open."""

    def get(self, name: str) -> Collection:
        """Open the collection if need be. Raises `NotFoundError`, or a `StorageError` if it is out of service."""

    def get_if_open(self, name: str) -> Collection | None:
        """The collection, or None if it takes `get` to find out."""

    def create(self, name: str, schema: Schema, shards: int | None = None) -> bool:
        """Make sure that the collection exists with this schema, and say whether it is new."""

    def drop(self, name: str) -> None: ...

    def close(self) -> None: ...
