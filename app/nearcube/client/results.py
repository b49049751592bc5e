"""What the client returns."""

from dataclasses import dataclass, fields
from typing import Any, NotRequired, TypedDict

import numpy as np
import orjson
from numpy.typing import NDArray

from nearcube.model.schema import Schema, VectorField
from nearcube.model.vectors import split_pairs
from nearcube.settings import Metric

Metadata = dict[str, Any]


class SparseVector(TypedDict):
    indices: list[int]
    values: list[float]


Vector = NDArray[np.float32] | SparseVector


@dataclass(slots=True)
class Point:
    """A part is None where `include` left it out. A collection with named vectors fills `vectors`, not `vector`."""

    id: str
    vector: Vector | None = None
    metadata: Metadata | None = None
    vectors: dict[str, Vector] | None = None


@dataclass(slots=True)
class Hit:
    id: str
    distance: float
    metadata: Metadata | None = None
    vector: Vector | None = None
    vectors: dict[str, Vector] | None = None


@dataclass(slots=True)
class Page:
    points: list[Point]
    cursor: str | None


@dataclass(slots=True)
class Projection:
    vectors: NDArray[np.float32]
    dim: int
    kind: str
    seed: int
    scale: float
    distortion: dict[str, Any]
    note: str | None


class Summary(TypedDict):
    name: str
    count: int
    # Each vector's settings, by name. Those of the unnamed one stand below too; in a list, perhaps only there.
    vectors: NotRequired[dict[str, dict[str, Any]]]
    dim: NotRequired[int]
    metric: NotRequired[Metric]
    cube: NotRequired[dict[str, Any]]
    sparse: NotRequired[bool]


class Description(Summary):
    shards: int
    indexing: bool
    indexing_error: str | None
    index: dict[str, Any]


def schema_of(description: Description) -> Schema:
    keys = [field.name for field in fields(VectorField)]
    return Schema(
        {
            name: VectorField.from_dict({key: shown[key] for key in keys})
            for name, shown in description["vectors"].items()
        }
    )


def settings_of(schema: Schema) -> dict[str, Any]:
    """What creates a collection with this schema, in the shorter form where there is one."""
    settings = schema.to_dict()
    return dict(settings["vectors"][""]) if schema.is_plain else settings


def sparse_vector(pairs: NDArray[np.int64]) -> SparseVector:
    """With each value as the shortest decimal of its float32, as JSON has it."""
    indices, values = split_pairs(pairs)
    return {
        "indices": indices.tolist(),
        "values": orjson.loads(orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)),
    }
