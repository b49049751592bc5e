"""Turns a column's int8 vectors into buckets: cells from the cubes, tightened, then packed as sign codes."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearcube.index.column import Arrays, Column, Positions, Space, dequantize
from nearcube.index.dense.cubes import Cubes
from nearcube.index.sparse.postings import invert
from nearcube.index.threads import in_parallel
from nearcube.kernels.clustering import average_cells, encode_cells, group_by_cell, reassign
from nearcube.kernels.lanes import LANES
from nearcube.kernels.layout import BLOCK_EXTRA, SQUARE
from nearcube.kernels.memory import aligned
from nearcube.kernels.panels import STRIP
from nearcube.model.vectors import SparseVectors

# A cell's points, as a share of the square root of the column's.
_CELL_SIZE = 0.5
# How many neighbouring cells a point may move to, round by round.
_REACHES = (64, 64, 128, 128, 256, 512)
# The share of points that get a second cell, and how much that cell should lie aside from the first.
_SPILLED = 0.7
_ASIDE = 1.5
# No query finds a point through a cell that costs this many times more than its own.
_DEAREST_SPILL = 16
# A wide cell holds fewer near points than its centroid suggests, but more large products.
_SPREAD_PENALTY = 0.5
_RADIUS_BONUS = 0.3
_CELLS_AT_ONCE = 32


@dataclass(frozen=True)
class _Clustering:
    """Points grouped by cell, with the cells' centroids."""

    assignments: Positions
    members: Positions
    starts: Positions
    centroids: NDArray[np.int8]
    spreads: NDArray[np.float32]


def group_places(assignments: Positions) -> tuple[Positions, Positions]:
    """The places in `assignments` cell after cell, without those that hold -1, and where each cell starts."""
    starts = np.bincount(assignments + 1).cumsum()
    starts = (starts - starts[0]).astype(np.int32)
    members = np.empty(starts[-1], np.int32)
    group_by_cell(assignments, starts, members)
    return members, starts


def _average(int8_vectors: NDArray[np.int8], assignments: Positions, held_out: NDArray[np.bool_]) -> _Clustering:
    assignments = (np.cumsum(np.bincount(assignments) > 0, dtype=np.int32) - 1)[assignments]
    members, starts = group_places(assignments)
    centroids, spreads = (
        np.empty((len(starts) - 1, int8_vectors.shape[1]), np.int8),
        np.empty(len(starts) - 1, np.float32),
    )
    in_parallel(
        partial(average_cells, int8_vectors, members, starts, held_out, centroids, spreads),
        len(centroids),
        _CELLS_AT_ONCE,
    )
    return _Clustering(assignments, members, starts, centroids, spreads)


def _aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    int8_vector = aligned(array.shape, array.dtype)
    int8_vector[...] = array
    return int8_vector


def _panel(int8_vectors: NDArray[np.int8]) -> NDArray[np.int8]:
    words = np.pad(int8_vectors, ((0, -len(int8_vectors) % STRIP), (0, 0))).view(np.int32)
    panel = _aligned_copy(words.reshape(-1, LANES, words.shape[1]).transpose(0, 2, 1))
    return panel.view(np.int8).reshape(len(words), -1)


def _sign_codes(centroids: NDArray[np.int8], penalties: NDArray[np.float32], space: Space) -> Arrays:
    """The centroids' codes, interleaved as in a block, with the factors that turn their sums into scores."""
    values = np.pad(dequantize(centroids, space.width), ((0, -len(centroids) % LANES), (0, 0)))
    coded, squares = values[:, : space.code_axes], np.square(values).sum(axis=1)
    codes = np.packbits(coded >= 0, axis=1, bitorder="little").reshape(-1, LANES, space.code_axes // 8)
    biases = squares * (space.metric != "dot") + np.pad(penalties, (0, -len(centroids) % LANES))
    return {
        "centroid_codes": _aligned_copy(codes.transpose(0, 2, 1)).view(np.int8),
        "centroid_scales": (squares / (np.abs(coded).sum(axis=1) + 1e-35)).astype(np.float32),
        "centroid_biases": biases.astype(np.float32),
    }


def _reassign(
    int8_vectors: NDArray[np.int8], clustering: _Clustering, reach: int, aside: float
) -> tuple[Positions, NDArray[np.float32]]:
    assignments, costs = np.empty(len(int8_vectors), np.int32), np.empty(len(int8_vectors), np.float32)
    around = clustering.members, clustering.starts, clustering.centroids, _panel(clustering.centroids)
    in_parallel(
        partial(reassign, int8_vectors, *around, reach, aside, assignments, costs),
        len(clustering.centroids),
        _CELLS_AT_ONCE,
    )
    return assignments, costs


def _nested_tables(
    column: Column, cubes: Cubes, held_out: NDArray[np.bool_], spill: bool
) -> tuple[list[Positions], Arrays]:
    int8_vectors, space = column.arrays["int8_vectors"], column.space
    clusterings = []
    for table in range(space.cube.tables):
        size = max(_CELL_SIZE * math.sqrt(len(int8_vectors)), 2 * LANES)
        clustering = _average(int8_vectors, cubes.cut_nested(int8_vectors, table, size), held_out)
        # A cube's walls cut through clusters, so points move to the cell with the nearest centroid.
        for reach in _REACHES:
            clustering = _average(int8_vectors, _reassign(int8_vectors, clustering, reach, 0.0)[0], held_out)
        clusterings.append(clustering)
    starts = np.cumsum([0] + [len(clustering.centroids) for clustering in clusterings], dtype=np.int32)
    assignments = [clustering.assignments + start for clustering, start in zip(clusterings, starts, strict=False)]
    if spill and len(clusterings) == 1:
        seconds, costs = _reassign(int8_vectors, clustering, _REACHES[-1], _ASIDE)
        limit = min(float(np.quantile(costs, _SPILLED, method="lower")), _DEAREST_SPILL)
        assignments.append(np.where(costs < limit, seconds, np.int32(-1)))
    centroids, spreads = (
        np.concatenate([f.centroids for f in clusterings]),
        np.concatenate([f.spreads for f in clusterings]),
    )
    squares = int8_vectors.view(np.float32)[:, space.width // 4 + SQUARE]
    penalties = -_RADIUS_BONUS * np.sqrt(spreads) if space.metric == "dot" else _SPREAD_PENALTY * spreads
    return assignments, {
        "table_starts": starts,
        "centroids": centroids,
        "centroid_panel": _panel(centroids),
        **_sign_codes(centroids, penalties, space),
        "penalties": np.pad(penalties, (0, -len(centroids) % STRIP)),
        "radii": np.sqrt(spreads),
        "mean_square": np.array([squares.mean(dtype=np.float64)], np.float32),
    }


def _plain_tables(column: Column, cubes: Cubes) -> tuple[list[Positions], Arrays]:
    tables = [cubes.cut_plain(column.arrays["int8_vectors"], table) for table in range(column.space.cube.tables)]
    starts = np.cumsum([0] + [centres.shape[1] for _, centres in tables], dtype=np.int32)
    assignments = [cells + start for (cells, _), start in zip(tables, starts, strict=False)]
    centres = np.ascontiguousarray(np.concatenate([centres for _, centres in tables], axis=1))
    return assignments, {"table_starts": starts, "cell_centres": centres}


def build_cells(column: Column, held_out: Positions, spill: bool = True) -> Column:
    """A full column with cells added. Their centroids ignore `held_out`, which can then pose as unseen queries.

    Without `spill`, no point gets a second cell in a table.
    """
    space, cubes, is_held_out = column.space, Cubes(column.space), np.zeros(len(column.rows), np.bool_)
    is_held_out[held_out] = True
    tables, arrays = (
        _nested_tables(column, cubes, is_held_out, spill) if space.cube.nested else _plain_tables(column, cubes)
    )
    assignments = np.stack(tables, axis=1)
    places, starts = group_places(assignments.ravel())
    sizes = np.diff(starts)
    # Large cells start on a block, which spares a scan; small ones share blocks, which spares memory.
    slots = sizes + -sizes % LANES if sizes.mean() >= 2 * LANES else sizes
    arrays |= {
        "assignments": assignments,
        "cell_sizes": sizes,
        "cell_starts": slots.cumsum(dtype=np.int32) - slots,
        "cell_scales": np.empty(len(sizes), np.float32),
        "blocks": aligned((slots.sum() // LANES + 1, 2 * space.code_axes + BLOCK_EXTRA), np.int8),
    }
    if isinstance(column.vectors, SparseVectors):
        arrays |= invert(column.vectors)
    filed = Column(space, column.arrays | cubes.to_arrays() | arrays)
    anchors = arrays.get("centroids", np.zeros_like(column.arrays["int8_vectors"][:1]))
    encode = partial(encode_cells, filed.packed.address, places // len(tables), starts, anchors)
    in_parallel(encode, len(sizes), _CELLS_AT_ONCE)
    return filed
