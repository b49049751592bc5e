"""Points by column, as they are written and as they are read."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearcube.errors import InvalidInputError, InvalidPointError, InvalidVectorError
from nearcube.model import metadata as documents
from nearcube.model.schema import Schema
from nearcube.model.vectors import Vectors, stacked

Places = Sequence[int] | NDArray[np.integer[Any]]


class VectorColumn(NamedTuple):
    """One named vector of some points. `values` has a line for each point that has it, in their order."""

    values: Vectors
    # Which of the points have it; None if all do.
    present: NDArray[np.bool_] | None = None

    def holders(self) -> NDArray[np.int64]:
        """For each line, the place of its point."""
        return np.arange(len(self.values)) if self.present is None else np.flatnonzero(self.present)

    def spread(self) -> list[Any]:
        """Each point's vector, or None. A sparse one comes as its pairs, which `split_pairs` reads."""
        lines = iter(self.values)
        return list(lines) if self.present is None else [next(lines) if has else None for has in self.present]

    def take(self, places: Places) -> "VectorColumn":
        picks = np.asarray(places, np.int64)
        if self.present is None:
            return VectorColumn(self.values[picks])
        present = self.present[picks]
        return VectorColumn(self.values[self.present.cumsum()[picks[present]] - 1], None if present.all() else present)

    def part(self, start: int, stop: int) -> "VectorColumn":
        return VectorColumn(self.values[start:stop]) if self.present is None else self.take(range(start, stop))


class Points(NamedTuple):
    """Metadata is JSON, so that a reply can hold it without parsing it. None stands for a part that was not read.

    A vector that none of the points has may be missing from `vectors`.
    """

    ids: list[str]
    metadata: list[bytes] | None
    vectors: dict[str, VectorColumn] | None

    @classmethod
    def of(
        cls,
        ids: Sequence[str],
        vectors: Mapping[str, Any] | None = None,
        metadata: Sequence[Mapping[str, Any] | None] | None = None,
    ) -> "Points":
        """Points to write, from checked ids. Each named vector is a matrix, dense or sparse, or a `VectorColumn`."""
        columns = {
            name: given if isinstance(given, VectorColumn) else VectorColumn(given)
            for name, given in (vectors or {}).items()
        }
        if metadata is None:
            return cls(list(ids), None, columns)
        _check_count("metadata", len(metadata), len(ids))
        encoded: list[bytes] = []
        try:
            encoded.extend(map(documents.encode, metadata))
        except InvalidInputError as error:
            raise InvalidPointError(len(encoded), ids[len(encoded)], str(error)) from None
        return cls(list(ids), encoded, columns)

    @classmethod
    def concatenate(cls, parts: Sequence["Points"]) -> "Points":
        """One or more runs of points, all with the same parts read, end to end."""
        if len(parts) == 1:
            return parts[0]
        ids = list(chain.from_iterable(part.ids for part in parts))
        metadata = list(chain.from_iterable(part.metadata or () for part in parts))
        names = dict.fromkeys(name for part in parts for name in part.vectors or ())
        vectors = {name: _concatenate_column(parts, name) for name in names}
        return cls(ids, None if parts[0].metadata is None else metadata, None if parts[0].vectors is None else vectors)

    def take(self, places: Places) -> "Points":
        ids, metadata, vectors = self
        picks = places.tolist() if isinstance(places, np.ndarray) else places
        return Points(
            [ids[i] for i in picks],
            None if metadata is None else [metadata[i] for i in picks],
            None if vectors is None else {name: column.take(places) for name, column in vectors.items()},
        )

    def part(self, start: int, stop: int) -> "Points":
        ids, metadata, vectors = self
        return Points(
            ids[start:stop],
            None if metadata is None else metadata[start:stop],
            None if vectors is None else {name: column.part(start, stop) for name, column in vectors.items()},
        )

    def last_of_each_id(self) -> "Points":
        if len(set(self.ids)) == len(self.ids):
            return self
        return self.take(sorted({point_id: place for place, point_id in enumerate(self.ids)}.values()))

    def checked(self, schema: Schema) -> "Points":
        """The points with all their parts, as they can be stored. `InvalidPointError` names the first bad one."""
        metadata = [b"{}"] * len(self.ids) if self.metadata is None else self.metadata
        _check_count("metadata", len(metadata), len(self.ids))
        vectors = {name: self._checked_column(schema, name, column) for name, column in (self.vectors or {}).items()}
        return Points(self.ids, metadata, {name: column for name, column in vectors.items() if len(column.values)})

    def _checked_column(self, schema: Schema, name: str, column: VectorColumn) -> VectorColumn:
        present = None if column.present is None else np.asarray(column.present, np.bool_)
        holders = np.arange(len(self.ids)) if present is None else np.flatnonzero(present)
        _check_count(vector_label(name), len(self.ids) if present is None else len(present), len(self.ids))
        try:
            if name not in schema.vectors:
                raise InvalidVectorError(0, unknown_vector(schema, name))
            values = schema.vectors[name].check(column.values)
        except InvalidVectorError as error:
            if error.position >= len(holders):
                raise InvalidInputError(f"{vector_label(name)} {error.problem}") from None
            place = int(holders[error.position])
            raise InvalidPointError(place, self.ids[place], f"{vector_label(name)} {error.problem}") from None
        _check_count(vector_label(name), len(values), len(holders))
        return VectorColumn(values, None if len(holders) == len(self.ids) else present)


def vector_label(name: str) -> str:
    """What a message calls a point's vector."""
    return f"vectors.{name!s:.128}" if name else "vector"


def unknown_vector(schema: Schema, name: str) -> str:
    """What is wrong with a vector whose name is not in the schema."""
    if schema.is_plain:
        return "is not known, since the collection's one vector has no name"
    return f"{'is not' if name else 'should be named as'} one of the collection's vectors ({schema.names})"


def _check_count(what: str, given: int, wanted: int) -> None:
    if given != wanted:
        raise InvalidInputError(f"{what} is given for {given:,} points, and should be for {wanted:,}")


def _concatenate_column(parts: Sequence[Points], name: str) -> VectorColumn:
    columns = [(part.vectors or {}).get(name) for part in parts]
    values = stacked([column.values for column in columns if column is not None])
    if len(values) == sum(len(part.ids) for part in parts):
        return VectorColumn(values)
    present = [
        np.full(len(part.ids), column is not None) if column is None or column.present is None else column.present
        for part, column in zip(parts, columns, strict=True)
    ]
    return VectorColumn(values, np.concatenate(present))
