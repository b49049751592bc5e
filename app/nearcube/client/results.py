"""What the client returns."""

from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from nearcube.settings import Metric

Metadata = dict[str, Any]


class SparseVector(TypedDict):
    indices: list[int]
    values: list[float]


Vector = NDArray[np.float32] | SparseVector


@dataclass(slots=True)
class Point:
    """`vector` and `metadata` are None where `include` left them out."""

    id: str
    vector: Vector | None = None
    metadata: Metadata | None = None


@dataclass(slots=True)
class Hit:
    id: str
    distance: float
    metadata: Metadata | None = None
    vector: Vector | None = None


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
    dim: int
    metric: Metric
    sparse: bool
    count: int


class Description(Summary):
    cube: dict[str, Any]
    shards: int
    indexing: bool
    index: dict[str, Any]


def _read_vector(sent: Any) -> Any:
    return np.array(sent, np.float32) if isinstance(sent, list) else sent


def read_point(sent: dict[str, Any]) -> Point:
    return Point(sent["id"], _read_vector(sent.get("vector")), sent.get("metadata"))


def read_hits(answer: dict[str, Any]) -> list[Hit]:
    return [Hit(h["id"], h["distance"], h.get("metadata"), _read_vector(h.get("vector"))) for h in answer["hits"]]
