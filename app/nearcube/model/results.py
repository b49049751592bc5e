"""What queries return."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearcube.model.points import Points
from nearcube.model.schema import Schema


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
            stop = start + int(np.count_nonzero(np.isfinite(distances)))
            yield HitTable(self.points.part(start, stop), distances)
            start = stop

    def split(self) -> list[Hits]:
        return [Hits(points, distances[0, : len(points.ids)]) for points, distances in self.pieces(1)]


class Page(NamedTuple):
    points: Points
    # The last of their ids, if more points follow.
    last: str | None


@dataclass(frozen=True)
class Stats:
    """The state of one vector's index."""

    segments: int
    # Points that are scanned because they are not in cells yet.
    unfiled: int
    buckets: int
    mean_bucket: float
    largest_bucket: int
    # The mean over recently audited queries, and how many were ever audited.
    measured_recall: float | None
    audited_queries: int

    @classmethod
    def total(cls, parts: list["Stats"]) -> "Stats":
        buckets = sum(part.buckets for part in parts)
        recalls = [part.measured_recall for part in parts if part.measured_recall is not None]
        return cls(
            segments=sum(part.segments for part in parts),
            unfiled=sum(part.unfiled for part in parts),
            buckets=buckets,
            mean_bucket=sum(part.mean_bucket * part.buckets for part in parts) / max(buckets, 1),
            largest_bucket=max(part.largest_bucket for part in parts),
            measured_recall=sum(recalls) / len(recalls) if recalls else None,
            audited_queries=sum(part.audited_queries for part in parts),
        )


@dataclass(frozen=True)
class Summary:
    """What can be said of a collection without opening it."""

    schema: Schema
    count: int

    def to_dict(self) -> dict[str, Any]:
        """As front ends show it. The unnamed vector's settings also stand at the top."""
        settings = self.schema.to_dict()
        return {**settings["vectors"].get("", {}), **settings, "count": self.count}


@dataclass(frozen=True)
class Description(Summary):
    # For each named vector.
    indexes: dict[str, Stats]
    # Whether background work is pending, and why it failed if it is waiting to be tried again.
    indexing: bool
    indexing_error: str | None = None
    shards: int = 1

    @property
    def index(self) -> Stats:
        return Stats.total(list(self.indexes.values()))

    def to_dict(self) -> dict[str, Any]:
        shown = super().to_dict()
        for name, stats in self.indexes.items():
            shown["vectors"][name]["index"] = asdict(stats)
        state = {"shards": self.shards, "indexing": self.indexing, "indexing_error": self.indexing_error}
        return {**shown, **state, "index": asdict(self.index)}
