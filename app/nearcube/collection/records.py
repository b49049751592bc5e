"""What goes into and comes out of a collection."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearcube.model.filters import Filter
from nearcube.model.vectors import Vectors as Vectors
from nearcube.settings import DEFAULT_RECALL, Cube, Metric


@dataclass(frozen=True)
class Settings:
    dim: int
    metric: Metric = "cosine"
    cube: Cube = field(default_factory=Cube)
    sparse: bool = False

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Settings":
        return cls(**{**stored, "cube": Cube(**stored["cube"])})


class Batch(NamedTuple):
    """Checked points with distinct ids, ready to store. The metadata is JSON."""

    ids: Sequence[str]
    vectors: Vectors
    metadata: list[bytes]

    def take(self, positions: list[int]) -> "Batch":
        ids, vectors, metadata = self
        return Batch([ids[i] for i in positions], vectors[positions], [metadata[i] for i in positions])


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


class HitTable(NamedTuple):
    """The answers to many queries: their points end to end, and a line of distances for each, padded with inf."""

    points: Points
    distances: NDArray[np.float64]

    def pieces(self, queries: int) -> Iterator["HitTable"]:
        start = 0
        for first in range(0, len(self.distances), queries):
            distances = self.distances[first : first + queries]
            span = slice(start, start := start + int(np.count_nonzero(np.isfinite(distances))))
            yield HitTable(self.points.part(span), distances)

    def split(self) -> list[Hits]:
        return [Hits(points, distances[0, : len(points.ids)]) for points, distances in self.pieces(1)]
