"""The queries that a column is calibrated on: some of its own points, and harder kinds made from them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearcube.index.column import Column, Positions
from nearcube.index.recall import pick_sample
from nearcube.model.vectors import Vectors

_HELD_OUT = 512
# Each made-up kind has this share of that many queries.
_MADE_UP = 0.25


class Sample(NamedTuple):
    """Queries of several kinds, each spread evenly. Kind 0 is stored points, which ignore their own positions."""

    queries: Vectors
    kinds: NDArray[np.intp]
    positions: Positions

    def first(self, count: int) -> "Sample":
        return Sample(self.queries[:count], self.kinds[:count], self.positions[:count])


def hold_out(column: Column) -> Positions:
    """The points that the centroids should ignore, so that they can pose as unseen queries."""
    return pick_sample(len(column.rows), column.space.cube.seed, _HELD_OUT)


def make_sample(column: Column, held_out: Positions) -> Sample:
    """Sparse queries get no made-up kinds: those unlike the stored points are answered by the lists."""
    stored = column.vectors[held_out]
    if not isinstance(stored, np.ndarray):
        return Sample(stored, np.zeros(len(stored), np.intp), held_out)
    groups = [stored, *_made_up(column, int(len(stored) * _MADE_UP))]
    queries = np.concatenate(groups, dtype=np.float32)
    kinds = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    positions = np.pad(held_out, (0, len(queries) - len(held_out)), constant_values=-1)
    order = np.concatenate([np.linspace(0, 1, len(group), endpoint=False) for group in groups]).argsort(kind="stable")
    order = order[queries[order].any(axis=1) | (kinds[order] == 0)]
    return Sample(queries[order], kinds[order], positions[order])


def _made_up(column: Column, count: int) -> list[NDArray[np.float32]]:
    """Queries that lie between the clusters, amid them all, and outside them."""
    random = np.random.default_rng([column.space.cube.seed, 1])

    def points(each: int = 1) -> NDArray[np.float32]:
        chosen = np.asarray(column.vectors[random.integers(len(column.rows), size=count * each)], np.float64)
        if column.space.metric == "cosine":
            chosen /= np.linalg.norm(chosen, axis=1, keepdims=True)
        return np.asarray(chosen.reshape(count, each, -1).mean(axis=1), np.float32)

    kinds = [points(2), points(8), points(3)]
    if column.space.metric == "l2":
        # Under the other metrics a query's length does not matter.
        return [*kinds, points() * np.resize(np.array([0.5, 0.5, 2], np.float32), count)[:, None]]
    return [*kinds, points() - points()]
