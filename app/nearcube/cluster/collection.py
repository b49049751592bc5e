"""A collection whose points are spread over shards."""

from collections.abc import Sequence
from concurrent.futures import Executor, Future

from nearcube.cluster.reading import Reader
from nearcube.cluster.shards import Shards
from nearcube.cluster.writing import write_to
from nearcube.model.operations import Compound, Operation, Outcome, check_operations
from nearcube.model.queries import Checkpoint, Query, R, carry_on


class ShardedCollection:
    def __init__(self, shards: Shards, writers: Executor) -> None:
        self.shards = shards
        self.schema = shards.layout.schema
        self._writers = writers
        self._reader = Reader(shards)

    def write(self, operations: Sequence[Operation]) -> Future[list[Outcome]]:
        checked = check_operations(self.schema, operations)
        return self._writers.submit(write_to, self.shards, checked, atomic=isinstance(operations, Compound))

    def read(self, query: Query[R], checkpoint: Checkpoint = carry_on) -> R:
        answer: R = self._reader.read(query, checkpoint)
        return answer

    def read_quickly(self, query: Query[R]) -> None:
        return None
