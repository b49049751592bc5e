"""Writes, as data. A write is a list of operations, applied in order, and all or none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nearcube.errors import InvalidInputError, InvalidPointError
from nearcube.model.filters import Filter
from nearcube.model.limits import MAX_OPERATIONS
from nearcube.model.points import Points, unknown_vector, vector_label
from nearcube.model.schema import Schema


@dataclass(frozen=True, slots=True)
class Upsert:
    """Add points, or replace whole points. Of those with one id the last wins, and is counted once."""

    points: Points

    @property
    def ids(self) -> list[str]:
        return self.points.ids

    def take(self, places: Sequence[int]) -> "Upsert":
        return Upsert(self.points.take(places))


@dataclass(frozen=True, slots=True)
class Patch:
    """Change those of the points that exist. Their metadata is a JSON merge patch, and their vectors replace."""

    points: Points
    # For each point, the names of the vectors that it loses.
    dropped: list[tuple[str, ...]] | None = None
    # Whether the outcome holds the points' metadata as it then is.
    returning: bool = False

    @property
    def ids(self) -> list[str]:
        return self.points.ids

    def take(self, places: Sequence[int]) -> "Patch":
        return Patch(self.points.take(places), self.dropped and [self.dropped[i] for i in places], self.returning)


@dataclass(frozen=True, slots=True)
class Delete:
    ids: list[str]

    def take(self, places: Sequence[int]) -> "Delete":
        return Delete([self.ids[i] for i in places])


@dataclass(frozen=True, slots=True)
class PatchMatching:
    """Apply one JSON merge patch to the metadata of every point that passes a filter."""

    filter: Filter
    metadata: bytes


@dataclass(frozen=True, slots=True)
class DeleteMatching:
    filter: Filter


Operation = Upsert | Patch | Delete | PatchMatching | DeleteMatching


class Compound(list[Operation]):
    """Operations that are all or none even across shards, where a lone upsert or delete otherwise is not."""


class Outcome(NamedTuple):
    """What one operation did."""

    # How many distinct points it wrote, patched or deleted.
    points: int
    # By id, for a patch with `returning`.
    metadata: dict[str, bytes] | None = None


def check_operations(schema: Schema, operations: Sequence[Operation]) -> list[Operation]:
    """The operations as they can be applied. Makes every refusal that needs no stored point."""
    if len(operations) > MAX_OPERATIONS:
        raise InvalidInputError(f"operations has {len(operations):,} items, and the limit is {MAX_OPERATIONS:,}")
    checked: list[Operation] = []
    try:
        checked.extend(_checked(schema, operation) for operation in operations)
    except InvalidInputError as error:
        raise in_operation(error, len(checked), len(operations)) from None
    return checked


def in_operation(error: InvalidInputError, place: int, operations: int) -> InvalidInputError:
    """A refusal that says which operation it is about, if there are several."""
    return error if operations == 1 else InvalidInputError(f"operations[{place}]: {error}")


def _checked(schema: Schema, operation: Operation) -> Operation:
    if isinstance(operation, Upsert):
        return Upsert(operation.points.checked(schema).last_of_each_id())
    if isinstance(operation, Patch):
        for place, names in enumerate(operation.dropped or ()):
            for name in names:
                if name not in schema.vectors:
                    problem = f"{vector_label(name)} {unknown_vector(schema, name)}"
                    raise InvalidPointError(place, operation.ids[place], problem)
        return replace(operation, points=operation.points.checked(schema))
    return operation
