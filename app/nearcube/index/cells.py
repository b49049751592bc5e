"""Turns a segment's copies into buckets: cells from the cubes, tightened, then packed as sign codes."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearcube.index.cubes import Cubes
from nearcube.index.postings import invert
from nearcube.index.segment import Arrays, Positions, Segment, Space, copy_values
from nearcube.index.threads import in_parallel
from nearcube.kernels.filing import average_cells, encode_cells, group_by_cell, refile
from nearcube.kernels.lanes import LANES
from nearcube.kernels.layout import BLOCK_EXTRA
from nearcube.kernels.memory import aligned
from nearcube.kernels.panels import STRIP
from nearcube.projection.inputs import SparseVectors

# A cell's points, as a share of the square root of the segment's.
_CELL_SIZE = 0.5
# How many neighbouring cells a point may move to, round by round.
_REACHES = (64, 64, 128, 128, 256, 512)
# The share of points that get a second cell, and how much that cell should lie aside from the first.
_SPILLED = 0.7
_ASIDE = 1.5
# No query finds a point through a cell that costs this many times more than its own.
_DEAREST_SPILL = 16
# A wide cell holds fewer near points than its mean suggests, but more large products.
_SPREAD_PENALTY = 0.5
_RADIUS_BONUS = 0.3
_CELLS_AT_ONCE = 32


@dataclass(frozen=True)
class _Filing:
    """Points grouped by cell, with the cells' means."""

    homes: Positions
    members: Positions
    starts: Positions
    means: NDArray[np.int8]
    spreads: NDArray[np.float32]


def group_places(homes: Positions) -> tuple[Positions, Positions]:
    """The places in `homes` cell after cell, without those that hold -1, and where each cell starts."""
    starts = np.bincount(homes + 1).cumsum()
    starts = (starts - starts[0]).astype(np.int32)
    members = np.empty(starts[-1], np.int32)
    group_by_cell(homes, starts, members)
    return members, starts


def _average(copies: NDArray[np.int8], homes: Positions, held_out: NDArray[np.bool_]) -> _Filing:
    homes = (np.cumsum(np.bincount(homes) > 0, dtype=np.int32) - 1)[homes]
    members, starts = group_places(homes)
    means, spreads = np.empty((len(starts) - 1, copies.shape[1]), np.int8), np.empty(len(starts) - 1, np.float32)
    in_parallel(partial(average_cells, copies, members, starts, held_out, means, spreads), len(means), _CELLS_AT_ONCE)
    return _Filing(homes, members, starts, means, spreads)


def _aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


def _panel(copies: NDArray[np.int8]) -> NDArray[np.int8]:
    words = np.pad(copies, ((0, -len(copies) % STRIP), (0, 0))).view(np.int32)
    panel = _aligned_copy(words.reshape(-1, LANES, words.shape[1]).transpose(0, 2, 1))
    return panel.view(np.int8).reshape(len(words), -1)


def _sign_codes(means: NDArray[np.int8], penalties: NDArray[np.float32], space: Space) -> Arrays:
    """The means' codes, interleaved as in a block, with the factors that turn their sums into scores."""
    values = np.pad(copy_values(means, space.width), ((0, -len(means) % LANES), (0, 0)))
    coded, squares = values[:, : space.code_axes], np.square(values).sum(axis=1)
    codes = np.packbits(coded >= 0, axis=1, bitorder="little").reshape(-1, LANES, space.code_axes // 8)
    biases = squares * (space.metric != "dot") + np.pad(penalties, (0, -len(means) % LANES))
    return {
        "mean_codes": _aligned_copy(codes.transpose(0, 2, 1)).view(np.int8),
        "mean_scales": (squares / (np.abs(coded).sum(axis=1) + 1e-35)).astype(np.float32),
        "mean_biases": biases.astype(np.float32),
    }


def _refile(
    copies: NDArray[np.int8], filing: _Filing, reach: int, aside: float
) -> tuple[Positions, NDArray[np.float32]]:
    homes, costs = np.empty(len(copies), np.int32), np.empty(len(copies), np.float32)
    around = filing.members, filing.starts, filing.means, _panel(filing.means)
    in_parallel(partial(refile, copies, *around, reach, aside, homes, costs), len(filing.means), _CELLS_AT_ONCE)
    return homes, costs


def _nested_tables(
    segment: Segment, cubes: Cubes, held_out: NDArray[np.bool_], spill: bool
) -> tuple[list[Positions], Arrays]:
    copies, space = segment.arrays["copies"], segment.space
    filings = []
    for table in range(space.cube.tables):
        size = max(_CELL_SIZE * math.sqrt(len(copies)), 2 * LANES)
        filing = _average(copies, cubes.cut_nested(copies, table, size), held_out)
        # A cube's walls cut through clusters, so points move to the cell with the nearest mean.
        for reach in _REACHES:
            filing = _average(copies, _refile(copies, filing, reach, 0.0)[0], held_out)
        filings.append(filing)
    starts = np.cumsum([0] + [len(filing.means) for filing in filings], dtype=np.int32)
    homes = [filing.homes + start for filing, start in zip(filings, starts, strict=False)]
    if spill and len(filings) == 1:
        seconds, costs = _refile(copies, filing, _REACHES[-1], _ASIDE)
        limit = min(float(np.quantile(costs, _SPILLED, method="lower")), _DEAREST_SPILL)
        homes.append(np.where(costs < limit, seconds, np.int32(-1)))
    means, spreads = np.concatenate([f.means for f in filings]), np.concatenate([f.spreads for f in filings])
    penalties = -_RADIUS_BONUS * np.sqrt(spreads) if space.metric == "dot" else _SPREAD_PENALTY * spreads
    return homes, {
        "table_starts": starts,
        "means": means,
        "mean_panel": _panel(means),
        **_sign_codes(means, penalties, space),
        "penalties": np.pad(penalties, (0, -len(means) % STRIP)),
        "radius": np.sqrt(spreads.mean(keepdims=True)),
    }


def _plain_tables(segment: Segment, cubes: Cubes) -> tuple[list[Positions], Arrays]:
    tables = [cubes.cut_plain(segment.arrays["copies"], table) for table in range(segment.space.cube.tables)]
    starts = np.cumsum([0] + [centres.shape[1] for _, centres in tables], dtype=np.int32)
    homes = [cells + start for (cells, _), start in zip(tables, starts, strict=False)]
    centres = np.ascontiguousarray(np.concatenate([centres for _, centres in tables], axis=1))
    return homes, {"table_starts": starts, "cell_centres": centres}


def file_points(segment: Segment, held_out: Positions, spill: bool = True) -> Segment:
    """A full segment with cells added. Their means ignore `held_out`, which can then pose as unseen queries.

    Without `spill`, no point gets a second cell in a table.
    """
    space, cubes, is_held_out = segment.space, Cubes(segment.space), np.zeros(len(segment.rows), np.bool_)
    is_held_out[held_out] = True
    tables, arrays = (
        _nested_tables(segment, cubes, is_held_out, spill) if space.cube.nested else _plain_tables(segment, cubes)
    )
    homes = np.stack(tables, axis=1)
    places, starts = group_places(homes.ravel())
    sizes = np.diff(starts)
    # Large cells start on a block, which spares a scan; small ones share blocks, which spares memory.
    slots = sizes + -sizes % LANES if sizes.mean() >= 2 * LANES else sizes
    arrays |= {
        "homes": homes,
        "cell_sizes": sizes,
        "cell_starts": slots.cumsum(dtype=np.int32) - slots,
        "cell_scales": np.empty(len(sizes), np.float32),
        "blocks": aligned((slots.sum() // LANES + 1, 2 * space.code_axes + BLOCK_EXTRA), np.int8),
    }
    if isinstance(segment.vectors, SparseVectors):
        arrays |= invert(segment.vectors)
    filed = Segment(space, segment.arrays | cubes.to_arrays() | arrays)
    anchors = arrays.get("means", np.zeros_like(segment.arrays["copies"][:1]))
    encode = partial(encode_cells, filed.packed.address, places // len(tables), starts, anchors)
    in_parallel(encode, len(sizes), _CELLS_AT_ONCE)
    return filed
