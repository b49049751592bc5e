"""What goes into and comes out of a collection."""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearcube.collection.filters import Filter
from nearcube.settings import DEFAULT_RECALL, Cube, Metric

Vectors = NDArray[np.float32]


@dataclass(frozen=True)
class Settings:
    dim: int
    metric: Metric = "cosine"
    cube: Cube = field(default_factory=Cube)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Settings":
        return cls(**{**stored, "cube": Cube(**stored["cube"])})


class Include(NamedTuple):
    """Which parts of a point to read, besides its id."""

    metadata: bool = True
    vector: bool = False


class Search(NamedTuple):
    k: int = 10
    recall: float = DEFAULT_RECALL
    radius: float | None = None
    filter: Filter | None = None
    include: Include = Include()


class Points(NamedTuple):
    """Points by column. Ids and metadata are JSON, so that a reply can hold them without parsing them."""

    ids: list[bytes]
    metadata: list[bytes] | None
    vectors: Vectors | None

    def part(self, span: slice) -> "Points":
        ids, metadata, vectors = self
        return Points(
            ids[span], None if metadata is None else metadata[span], None if vectors is None else vectors[span]
        )


class Hits(NamedTuple):
    """The answer to one query, nearest first."""

    points: Points
    distances: NDArray[np.float64]
