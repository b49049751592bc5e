"""Finds the links among all of an index's points at once: groups of near-duplicates, or the neighbour graph."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from nearcube.index.column import Column, ColumnReader, Positions, Rows, Space
from nearcube.index.dense.calibration import SURE_MARGIN
from nearcube.index.dense.cells import build_cells, group_places
from nearcube.index.merging import gather
from nearcube.index.plan import Checkpoint, Distances
from nearcube.index.subset import Subset
from nearcube.index.threads import CORES, in_parallel
from nearcube.index.visits import Visits, nearest_by_scan
from nearcube.kernels.joining import PIECE, choose_cells, visit_cells
from nearcube.kernels.layout import SQUARE
from nearcube.kernels.links import JOIN, reach_of
from nearcube.settings import Cube, Metric

# What a thread takes on between checkpoints. The more points it has, the more guests share each cell's panel.
_MOST_POINTS, _MOST_VISITS, _MOST_PRODUCTS = 16_384, 2**21, 2**35


def narrowed(reader: ColumnReader, subset: Subset | None) -> ColumnReader:
    """The reader with every row outside the subset dead."""
    if subset is None:
        return reader
    return reader.without(np.delete(reader.rows, subset.select(reader).positions()))


def _is_off_centre(space: Space) -> bool:
    """Whether centring has changed the products between the points' int8 vectors, and they matter."""
    return space.metric == "dot" and not space.sparse


def _in_one_table(readers: tuple[ColumnReader, ...], checkpoint: Checkpoint) -> ColumnReader:
    """The live points under one table of nested cubes: the index's own if that fits, or else one made for the job."""
    first, space = readers[0], readers[0].column.space
    fits = first.column.cells and space.cube.nested and space.cube.tables == 1 and not _is_off_centre(space)
    if fits and len(readers) == 1 and 2 * first.live > first.count:
        return first
    space = replace(space, cube=Cube(seed=space.cube.seed))
    column = Column(space, gather(readers, space).arrays)
    if _is_off_centre(space):
        centred, column = column, Column.blank(space, len(column.rows), np.zeros((1, space.dim), np.float32))
        column.fill(0, centred.rows, centred.vectors)
    checkpoint()
    return ColumnReader(build_cells(column, np.empty(0, np.int32), spill=False), len(column.rows))


def _by_cell(reader: ColumnReader) -> tuple[Positions, Positions]:
    """The live points cell after cell, and where each cell starts."""
    arrays, live = reader.column.arrays, reader.live_positions()
    places, starts = group_places(arrays["assignments"][live, 0])
    members, starts = live[places], np.pad(starts, (0, reader.column.cells + 1 - len(starts)), "edge")
    lengths = arrays["int8_vectors"].view(np.float32)[:, reader.column.space.width // 4 + SQUARE]
    for cell in np.flatnonzero(np.diff(starts) > PIECE):
        # Such a cell holds many copies of something. Side by side, they fill whole pieces.
        crowd = members[starts[cell] : starts[cell + 1]]
        crowd[:] = crowd[lengths[crowd].argsort(kind="stable")]
    return members, starts


def _join(reader: ColumnReader, visits: float, recall: float, state: dict[str, Any], checkpoint: Checkpoint) -> None:
    column, (members, starts) = reader.column, _by_cell(reader)
    assignments, cells = column.arrays["assignments"][members, 0], column.cells
    margin = math.inf if recall == 1 or column.space.sparse else SURE_MARGIN
    join = JOIN.pack({"column": column.packed, "members": members, "starts": starts, "margin": margin} | state)

    def tour(room: int, choose: Callable[[slice], NDArray[np.int32]]) -> None:
        def take(first: int, last: int) -> None:
            checkpoint()
            places, guest_starts = group_places(choose(slice(first, last)).ravel())
            visit_cells(join.address, members[first + places // room], guest_starts, room == 1)

        products = room * column.space.width * -(-len(members) // cells)
        most = min(_MOST_POINTS, _MOST_VISITS // room, _MOST_PRODUCTS // products, len(members) // (4 * CORES))
        in_parallel(take, len(members), max(most, 64))

    def later_cells(some: slice) -> NDArray[np.int32]:
        every = np.arange(cells, dtype=np.int32)
        return np.where(every > assignments[some, None], every, np.int32(-1))

    def best_cells(some: slice) -> NDArray[np.int32]:
        chosen = np.empty((len(assignments[some]), 2 * math.ceil(visits)), np.int32)
        choose_cells(column.packed.address, members[some], assignments[some], math.ceil(visits), chosen)
        return chosen

    # A point's own cell comes first, since that shortens its reach the most.
    tour(1, lambda some: assignments[some])
    if cells == 1:
        return
    if 2 * visits >= cells:
        tour(cells, later_cells)
    elif visits:
        tour(2 * math.ceil(visits), best_cells)


def find_groups(readers: tuple[ColumnReader, ...], radius: float, recall: float, checkpoint: Checkpoint) -> list[Rows]:
    """The sets of rows that links of at most `radius` connect, in row order."""
    if sum(reader.live for reader in readers) < 2:
        return []
    reader = _in_one_table(readers, checkpoint)
    checkpoint()
    reach = reach_of(get_args(Metric).index(reader.column.space.metric), min(max(radius, -1e37), 1e37))
    parents = np.arange(reader.count, dtype=np.int32)
    state = {"radius": radius, "parents": parents, "reaches": np.full(reader.count, reach, np.float32)}
    _join(reader, Visits(reader, recall).for_radius(reach), recall, state, checkpoint)
    while not np.array_equal(above := parents[parents], parents):
        parents = above
    grouped = np.flatnonzero(np.bincount(parents)[parents] > 1)
    grouped = grouped[parents[grouped].argsort(kind="stable")]
    return np.split(reader.rows[grouped], np.flatnonzero(np.diff(parents[grouped])) + 1) if len(grouped) else []


def find_neighbours(readers: tuple[ColumnReader, ...], k: int, recall: float) -> tuple[Rows, Distances]:
    """The rows and distances of the k nearest others, for each live row. There must be that many."""
    reader = _in_one_table(readers, lambda: None)
    nearest, distances = np.full((reader.count, k), -1), np.full((reader.count, k), np.inf)
    state = {
        "k": k,
        "nearest": nearest,
        "distances": distances,
        "locks": np.zeros(reader.count, np.int32),
        "reaches": np.full(reader.count, np.inf, np.float32),
    }
    if not reader.column.space.sparse:
        _join(reader, Visits(reader, recall).for_neighbours(k), recall, state, lambda: None)
    live = reader.live_positions()
    # The cells that these visited held too few. Sparse points all come here: a projection blurs their neighbours.
    short = live[nearest[live, -1] < 0]
    nearest[short], distances[short] = nearest_by_scan(reader, short, k)
    return (reader.rows[nearest[live]], distances[live]) if reader.dead else (reader.rows[nearest], distances)


def as_graph(rows: Rows, nearest: Rows, distances: Distances, diagonal: bool) -> Any:
    """A square `scipy.sparse.csr_array` with a line for every row number. Zeros are kept as entries."""
    from scipy.sparse import csr_array, get_index_dtype

    if diagonal:
        nearest, distances = np.c_[rows, nearest], np.c_[np.zeros(len(rows)), distances]
    size = int(rows.max(initial=-1)) + 1
    kind = get_index_dtype(maxval=max(size, nearest.size))
    starts = np.searchsorted(rows, np.arange(size + 1)) * nearest.shape[1]
    return csr_array((distances.ravel(), nearest.ravel().astype(kind), starts.astype(kind)), (size, size))
