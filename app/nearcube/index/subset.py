"""Filters, as the engine sees them: sets of rows that become masks over segments."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from nearcube.index.segment import Part, Positions, Rows, Segment, set_positions
from nearcube.kernels.masks import count_by_cell, flip_bits


class Selection:
    """The points of a segment's first `count` that a subset holds."""

    def __init__(self, part: Part, positions: Positions) -> None:
        self.count, self.size = part.count, len(positions)
        self.mask = np.zeros(len(part.segment.rows) // 8 + 1, np.uint8)
        flip_bits(self.mask, positions)
        # A list lets a scan skip straight to rare matches; common ones are found sooner in the mask.
        self.matches = positions if 8 * self.size < self.count else None
        self._weights: NDArray[np.int32] | None = None

    def positions(self) -> Positions:
        return set_positions(self.mask, self.count) if self.matches is None else self.matches

    def weights(self, part: Part) -> NDArray[np.int32]:
        """How many lie in each cell."""
        if self._weights is None:
            weights = np.zeros(part.segment.cells, np.int32)
            count_by_cell(part.segment.arrays["homes"], self.positions(), 1, weights)
            self._weights = weights
        return self._weights

    def density(self, part: Part) -> float:
        """The share of a match's cell that matches, on average: small only if matches are scattered among others."""
        weights = self.weights(part)
        return float(np.average(weights / part.segment.arrays["cell_sizes"], weights=weights))


class Subset:
    """The rows that a search may return.

    `matching(low, high)` gives those from `low` up to but excluding `high`, in increasing order. A
    row's answer must never change, since it is asked once. Reuse a subset: it keeps its masks.
    """

    def __init__(self, matching: Callable[[int, int], Rows]) -> None:
        self._matching = matching
        self._selections: WeakKeyDictionary[Segment, Selection] = WeakKeyDictionary()

    def unasked(self, part: Part) -> int:
        """How many of the part's rows have yet to be asked about."""
        known = self._selections.get(part.segment)
        return part.count - (known.count if known else 0)

    def select(self, part: Part) -> Selection:
        known = self._selections.get(part.segment)
        if known and known.count == part.count:
            return known
        if known and known.count > part.count:
            # An older snapshot of a growing segment must not see later points.
            positions = known.positions()
            return Selection(part, positions[positions < part.count])
        rows = self._matching(int(part.rows[known.count if known else 0]), int(part.rows[-1]) + 1)
        positions = part.locate(np.ascontiguousarray(rows, np.int64))
        positions = positions[positions >= 0]
        selection = Selection(part, np.r_[known.positions(), positions] if known else positions)
        self._selections[part.segment] = selection
        return selection
