"""A picture of an index: its buckets' sizes, points in its top cube, and the buckets that one search opens."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearcube.index.column import ColumnReader, Positions, Space, vectors_of
from nearcube.index.dense.cubes import cube_at, spaced
from nearcube.index.inspection import bucket_sizes, main_column, quantized_in
from nearcube.index.plan import Plan
from nearcube.model.vectors import Vectors, stacked

_BARS = 30


@dataclass(frozen=True)
class Probe:
    """One search. Counts are over all columns."""

    position: list[float]
    # The hits' positions, nearest first.
    neighbors: list[list[float]]
    # For each sampled point, whether it lies in a bucket that the search opened.
    lit: list[bool]
    probed_buckets: int
    probed_points: int
    # Points that were scanned instead: they are not in cells yet, or a scan was cheaper.
    scanned_points: int


@dataclass(frozen=True)
class Picture:
    """Positions are in the largest column's top cube: `dims` coordinates from 0 to 1, in cells of side `epsilon`."""

    # Bar i counts the buckets of i × bar_width + 1 to (i + 1) × bar_width points.
    bar_width: int
    bars: list[int]
    dims: int
    epsilon: float
    positions: list[list[float]]
    # Each sampled point's bucket, or -1 until there are cells.
    buckets: list[int]
    probe: Probe | None


@dataclass(frozen=True)
class Trace:
    """A search's query and hits, and for each reader that it probed, which cells it opened."""

    vectors: Vectors
    opened: list[NDArray[np.bool_] | None]
    scanned: int


def trace(
    plan: Plan, readers: tuple[ColumnReader, ...], query: Vectors, k: int, radius: float | None, without: int | None
) -> Trace:
    """Run a search by its usual plan, with the kernel marking the cells that it opens."""
    if not readers:
        return Trace(query, [], 0)
    opened = [np.zeros(view.reader.column.cells, np.bool_) if view.effort.stopping else None for view in plan.views]
    scanned = sum(
        min(reader.live, selection.size if selection else reader.live)
        for reader, effort, selection, _ in plan.views
        if not effort.stopping
    )
    watched = Plan(view._replace(opened=marks) for view, marks in zip(plan.views, opened, strict=True))
    rows = watched.run(query, k, 1, math.inf if radius is None else radius)[0][0]
    rows = rows[(rows >= 0) & (rows != without)][: k - (without is not None)]
    return Trace(stacked([query, vectors_of(readers, readers[0].column.space, rows)]), opened, scanned)


def draw(readers: tuple[ColumnReader, ...], space: Space, points: int, trace: Trace | None) -> Picture:
    sizes = bucket_sizes(readers)
    width = -(-int(sizes.max(initial=1)) // _BARS)
    column = main_column(readers, space)
    cube = cube_at(column.arrays, 0)

    def locate(vectors: Vectors) -> list[list[float]]:
        places = cube.place(quantized_in(column, vectors), np.arange(len(vectors), dtype=np.int32))
        rounded: list[list[float]] = places.astype(np.float64).round(4).tolist()
        return rounded

    # Every reader is sampled in proportion, and its buckets are numbered after those of the readers before it.
    live, first_bucket = max(sum(reader.live for reader in readers), 1), 0
    positions: list[list[float]] = []
    buckets: list[int] = []
    lit: list[bool] = []
    probed_buckets = probed_points = 0
    for number, reader in enumerate(readers):
        sample = spaced(reader.live_positions(), points * reader.live // live)
        positions += locate(reader.column.vectors[sample])
        assignments = reader.column.arrays.get("assignments")
        buckets += [-1] * len(sample) if assignments is None else (assignments[sample, 0] + first_bucket).tolist()
        first_bucket += reader.column.cells
        if trace is None or (opened := trace.opened[number]) is None:
            lit += [False] * len(sample)
            continue
        lit += _in_opened(reader, opened, sample).tolist()
        probed_buckets += int(opened.sum())
        probed_points += int(_in_opened(reader, opened, reader.live_positions()).sum())
    probe = None
    if trace is not None:
        position, *neighbors = locate(trace.vectors)
        probe = Probe(position, neighbors, lit, probed_buckets, probed_points, trace.scanned)
    bars = np.bincount((sizes - 1) // width).tolist()
    return Picture(width, bars, len(cube.axes), cube.epsilon, positions, buckets, probe)


def _in_opened(reader: ColumnReader, opened: NDArray[np.bool_], positions: Positions) -> NDArray[np.bool_]:
    assignments = reader.column.arrays["assignments"][positions]
    return np.asarray((opened[assignments] & (assignments >= 0)).any(axis=1))
