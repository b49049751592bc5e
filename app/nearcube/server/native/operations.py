"""The bodies of writes, and the operation that each stands for."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, NotRequired, Self

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, model_validator, with_config
from typing_extensions import TypedDict

from nearcube.errors import InvalidInputError, InvalidPointError, InvalidVectorError
from nearcube.model import metadata as documents
from nearcube.model.filters import parse_filter
from nearcube.model.limits import MAX_NAMED_VECTORS, MAX_OPERATIONS
from nearcube.model.operations import Delete, DeleteMatching, Operation, Patch, PatchMatching, Upsert
from nearcube.model.points import Points, VectorColumn, unknown_vector, vector_label
from nearcube.model.schema import Schema
from nearcube.server.http.bodies import STRICT, Body, LongList
from nearcube.server.native.fields import Batch, FilterDocument, PointId, Vector, as_matrix, list_adapter

MERGE_PATCH = "A JSON merge patch: keys are set, and null removes one."
_SO_WHAT: Any = {"id": "so-what", "vector": [0.9, 0.1, 0, 0.2], "metadata": {"genre": "jazz", "year": 1959}}
_TEARDROP: Any = {"id": "teardrop", "vector": [0.1, 0.8, 0.3, 0], "metadata": {"genre": "pop", "year": 1998}}


@with_config(STRICT)
class GivenPoint(TypedDict):
    """`vector` is the unnamed vector, and `vectors` holds named ones. In a patch, null takes a named one away."""

    id: PointId
    vector: NotRequired[Vector]
    vectors: NotRequired[Annotated[dict[str, Vector | None], Field(max_length=MAX_NAMED_VECTORS)]]
    metadata: NotRequired[dict[str, Any] | None]


_POINTS: TypeAdapter[list[Any]] = list_adapter(GivenPoint)


class OperationBody(Body):
    # What its reply calls the number of points.
    counted: ClassVar[str]

    @property
    def size(self) -> int:
        """How many points it lists."""
        raise NotImplementedError

    def to_operation(self, schema: Schema) -> Operation:
        raise NotImplementedError


class UpsertBody(OperationBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"points": [_SO_WHAT, _TEARDROP]}]})
    counted = "upserted"
    long_key = b"points", 2

    points: Annotated[list[GivenPoint], Batch]

    @property
    def size(self) -> int:
        return len(self.points)

    def long_lists(self) -> Iterator[LongList]:
        yield LongList(("points",), self.points, _POINTS)

    def to_operation(self, schema: Schema) -> Upsert:
        if schema.is_plain:  # Here a point with no vector is far likelier a mistake, unless it says "vectors": {}.
            for place, point in enumerate(self.points):
                if "vector" not in point and "vectors" not in point:
                    raise InvalidInputError(f"points[{place}].vector is required")
        return Upsert(_as_points(self.points, schema))


class PatchBody(OperationBody):
    """Either `points`, or a `filter` and the `metadata` for all that pass it. An empty filter patches nothing."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"points": [{"id": "so-what", "metadata": {"price": 9.5}}]},
                {"filter": {"genre": "pop"}, "metadata": {"on_sale": True}},
            ]
        }
    )
    counted = "patched"
    long_key = b"points", 2

    points: Annotated[list[GivenPoint], Batch] | None = None
    filter: FilterDocument = None
    metadata: dict[str, Any] | None = Field(None, description=MERGE_PATCH)

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if not (self.points is not None) == (self.filter is None) == (self.metadata is None):
            raise ValueError("should have either points, or filter and metadata")
        return self

    @property
    def size(self) -> int:
        return len(self.points or ())

    def long_lists(self) -> Iterator[LongList]:
        if self.points is not None:
            yield LongList(("points",), self.points, _POINTS)

    def to_operation(self, schema: Schema) -> Patch | PatchMatching:
        if (tree := parse_filter(self.filter)) is not None:
            return PatchMatching(tree, documents.encode(self.metadata))
        points = self.points or []
        dropped = [
            tuple(name for name, vector in point.get("vectors", {}).items() if vector is None) for point in points
        ]
        return Patch(_as_points(points, schema), dropped if any(dropped) else None)


class DeleteBody(OperationBody):
    """Either `ids` or `filter`. An empty one deletes nothing."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"ids": ["teardrop"]}, {"filter": {"genre": "pop"}}]})
    counted = "deleted"

    ids: Annotated[list[PointId], Batch] | None = None
    filter: FilterDocument = None

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if (self.ids is None) == (self.filter is None):
            raise ValueError("should have either ids or filter, and not both")
        return self

    @property
    def size(self) -> int:
        return len(self.ids or ())

    def to_operation(self, schema: Schema) -> Delete | DeleteMatching:
        tree = parse_filter(self.filter)
        return Delete(self.ids or []) if tree is None else DeleteMatching(tree)


class Step(Body):
    """One of the three, with the body of its own route."""

    upsert: UpsertBody | None = None
    patch: PatchBody | None = None
    delete: DeleteBody | None = None

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if sum(body is not None for _, body in self) != 1:
            raise ValueError("should have exactly one of upsert, patch and delete")
        return self

    @property
    def chosen(self) -> tuple[str, OperationBody]:
        return next((kind, body) for kind, body in self if body is not None)


class WriteBody(Body):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"operations": [{"delete": {"filter": {"genre": "pop"}}}, {"upsert": {"points": [_TEARDROP]}}]}
            ]
        }
    )
    long_key = b"points", 5

    operations: Annotated[list[Step], Field(max_length=MAX_OPERATIONS, fail_fast=True)]

    def long_lists(self) -> Iterator[LongList]:
        for number, step in enumerate(self.operations):
            kind, body = step.chosen
            for each in body.long_lists():
                yield each._replace(place=("operations", number, kind, *each.place))


def _as_points(points: Sequence[GivenPoint], schema: Schema) -> Points:
    ids = [point["id"] for point in points]
    # For each name, the vectors by the places of their points.
    given: dict[str, dict[int, Vector]] = {}
    for place, point in enumerate(points):
        if "vector" in point:
            given.setdefault("", {})[place] = point["vector"]
        if "vectors" in point:
            if "vector" in point and "" in point["vectors"]:
                raise InvalidPointError(place, ids[place], 'vector is given twice, since its name in vectors is ""')
            for name, vector in point["vectors"].items():
                if vector is not None:
                    given.setdefault(name, {})[place] = vector
    columns = {name: _as_column(name, vectors, ids, schema) for name, vectors in given.items()}
    return Points.of(ids, columns, [point.get("metadata") for point in points])


def _as_column(name: str, vectors: dict[int, Vector], ids: list[str], schema: Schema) -> VectorColumn:
    try:
        if (field := schema.vectors.get(name)) is None:
            raise InvalidVectorError(0, unknown_vector(schema, name))
        values = as_matrix(list(vectors.values()), field.dim, field.sparse)
    except InvalidVectorError as error:
        place = list(vectors)[error.position]
        raise InvalidPointError(place, ids[place], f"{vector_label(name)} {error.problem}") from None
    return VectorColumn(values, None if len(vectors) == len(ids) else np.isin(np.arange(len(ids)), list(vectors)))
