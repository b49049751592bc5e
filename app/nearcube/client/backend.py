"""What the client asks of a server or of an embedded database, once it has checked the caller's arguments."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from nearcube.client.calls import Steps
from nearcube.client.results import Metadata, Projection, Summary
from nearcube.errors import UnavailableError
from nearcube.model.operations import Operation, Patch
from nearcube.model.queries import Query
from nearcube.model.schema import Schema
from nearcube.model.vectors import Vectors


class Write(NamedTuple):
    operation: Operation
    # What the operation's filter was parsed from, which is what a server takes.
    filter: Any = None


class Backend(Protocol):
    # The URL or the folder, for messages.
    place: str

    def create(self, name: str, schema: Schema, shards: int | None) -> Steps[None]: ...

    def drop(self, name: str) -> Steps[None]: ...

    def summaries(self) -> Steps[list[Summary]]: ...

    def apply(self, name: str, write: Write) -> Steps[int]:
        """Apply one operation, and count its points. On a cluster, each shard applies its own share."""

    def write(self, name: str, writes: Sequence[Write]) -> Steps[list[int]]:
        """Apply all or none, on a cluster too, and count the points of each."""

    def patch_one(self, name: str, patch: Patch) -> Steps[Metadata]:
        """Apply a patch of one point's metadata, and return all of that."""

    def read(self, name: str, query: Query[Any], options: Mapping[str, Any]) -> Steps[Any]:
        """Answer in the types of `results`. `options` are the JSON from which the query's own were parsed."""

    def project(self, vectors: Vectors, options: Mapping[str, Any]) -> Steps[Projection]: ...

    def projection_dimension(self, points: int, epsilon: float, never_shrink: bool) -> Steps[int]: ...

    def check_ready(self) -> Steps[None]:
        """Raise `UnavailableError`, without waiting, unless calls would be answered."""

    def close(self) -> Steps[None]: ...


def closed() -> UnavailableError:
    return UnavailableError("the client is closed")
