"""Filters, as the engine sees them: sets of rows that become masks over columns."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from nearcube.index.column import Column, ColumnReader, Positions, Rows, set_positions
from nearcube.kernels.masks import count_by_cell, flip_bits


class Selection:
    """The points of a column's first `count` that a subset holds."""

    def __init__(self, reader: ColumnReader, positions: Positions) -> None:
        self.count, self.size = reader.count, len(positions)
        self.mask = np.zeros(len(reader.column.rows) // 8 + 1, np.uint8)
        flip_bits(self.mask, positions)
        # A list lets a scan skip straight to rare matches; common ones are found sooner in the mask.
        self.matches = positions if 8 * self.size < self.count else None
        self._weights: NDArray[np.int32] | None = None

    def positions(self) -> Positions:
        return set_positions(self.mask, self.count) if self.matches is None else self.matches

    def weights(self, reader: ColumnReader) -> NDArray[np.int32]:
        """How many lie in each cell."""
        if self._weights is None:
            weights = np.zeros(reader.column.cells, np.int32)
            count_by_cell(reader.column.arrays["assignments"], self.positions(), 1, weights)
            self._weights = weights
        return self._weights


class Subset:
    """The rows that a search may return.

    `matching(low, high)` gives those from `low` up to but excluding `high`, in increasing order. A
    row's answer must never change, since it is asked once. Reuse a subset: it keeps its masks.
    """

    def __init__(self, matching: Callable[[int, int], Rows]) -> None:
        self._matching = matching
        self._selections: WeakKeyDictionary[Column, Selection] = WeakKeyDictionary()

    def unasked(self, reader: ColumnReader) -> int:
        """How many of the reader's rows have yet to be asked about."""
        known = self._selections.get(reader.column)
        return reader.count - (known.count if known else 0)

    def select(self, reader: ColumnReader) -> Selection:
        known = self._selections.get(reader.column)
        if known and known.count == reader.count:
            return known
        if known and known.count > reader.count:
            # An older snapshot of a growing column must not see later points.
            positions = known.positions()
            return Selection(reader, positions[positions < reader.count])
        rows = self._matching(int(reader.rows[known.count if known else 0]), int(reader.rows[-1]) + 1)
        positions = reader.locate(np.ascontiguousarray(rows, np.int64))
        positions = positions[positions >= 0]
        selection = Selection(reader, np.r_[known.positions(), positions] if known else positions)
        self._selections[reader.column] = selection
        return selection
