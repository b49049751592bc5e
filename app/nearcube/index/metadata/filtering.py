"""Evaluates filters over a list that may grow, from columns that are built on first use and kept by block."""

import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearcube.index.metadata.columns import ColumnBuilder, Condition, Field, KeyColumn, select
from nearcube.model.filters import Filter, Join, Not
from nearcube.model.queries import Checkpoint

Mask = NDArray[np.bool_]
Block = tuple[int, int]
# Says which points meet a condition, in a mask of its own.
Test = Callable[[Condition], Mask]

BLOCK_POINTS = 1 << 14
FIELDS_KEPT = 32
_SMALLEST_BLOCK = 64
# Parsing holds the GIL, and many parsed documents at once would keep the garbage collector busy.
_READ_AT_ONCE = 512
# A smaller block may be built on an event loop, which must not wait for a lock.
_LOCKED_BLOCK = 2048


def evaluate(tree: Filter, test: Test) -> Mask:
    if isinstance(tree, Not):
        return ~evaluate(tree.part, test)
    if not isinstance(tree, Join):
        return test(tree)
    masks = (evaluate(part, test) for part in tree.parts)
    mask = next(masks)
    for other in masks:
        (np.logical_and if tree.every else np.logical_or)(mask, other, out=mask)
    return mask


def conditions_of(tree: Filter) -> Iterator[Condition]:
    match tree:
        case Join(_, parts):
            for part in parts:
                yield from conditions_of(part)
        case Not(part):
            yield from conditions_of(part)
        case _:
            yield tree


class FilterIndex:
    """Over the documents, or the ids, that `read(low, high)` gives. Safe to use from any thread."""

    def __init__(self, read: Callable[[int, int], list[Any]], grows: bool) -> None:
        self._read, self._grows = read, grows
        self._blocks: dict[Block, dict[Field, KeyColumn]] = {}
        self._building = threading.Lock()

    def test(self, fields: set[Field], count: int, checkpoint: Checkpoint) -> Test:
        """The test of the first `count` points, for conditions on these fields."""
        blocks = [(block, self._columns(block, fields, checkpoint)) for block in self._cover(count) if fields]

        def test(condition: Condition) -> Mask:
            mask, field = np.zeros(count, np.bool_), Field.of(condition)
            for (low, high), columns in blocks:
                if runs := select(condition, columns[field]):
                    mask[low:high][(runs[0] if len(runs) == 1 else np.concatenate(runs)).astype(np.intp)] = True
            return mask

        return test

    def unread(self, fields: set[Field], count: int) -> int:
        """How many points `test` would have to read."""
        missing = (block for block in self._cover(count) if not fields <= self._blocks.get(block, {}).keys())
        return sum(high - low for low, high in missing)

    def truncate(self, count: int) -> None:
        """Forget the points from `count` on, which were added by a write that was not committed."""
        for block in list(self._blocks):
            if block[1] > count:
                self._blocks.pop(block, None)

    def _cover(self, count: int) -> Iterator[Block]:
        """A growing list ends in ever smaller blocks, so that a few more points leave most of them as they are."""
        low, size = 0, BLOCK_POINTS
        while low < count:
            while self._grows and low + size > count and size > _SMALLEST_BLOCK:
                size //= 4
            yield low, min(low + size, count)
            low += size

    def _columns(self, block: Block, fields: set[Field], checkpoint: Checkpoint) -> dict[Field, KeyColumn]:
        columns = self._blocks.get(block, {})
        if fields <= columns.keys():
            return columns
        checkpoint()
        low, high = block
        with self._building if high - low >= _LOCKED_BLOCK else nullcontext():
            columns = self._blocks.get(block, {})
            if missing := fields - columns.keys():
                kept = [*list(columns)[-FIELDS_KEPT:], *(fields - missing)]
                columns = {field: columns[field] for field in kept} | self._build(low, high, missing)
                for inner in [other for other in list(self._blocks) if low <= other[0] and other[1] <= high]:
                    self._blocks.pop(inner, None)
                self._blocks[block] = columns
            return columns

    def _build(self, low: int, high: int, fields: set[Field]) -> dict[Field, KeyColumn]:
        builders = {field: ColumnBuilder(field) for field in fields}
        for start in range(low, high, _READ_AT_ONCE):
            sources = self._read(start, min(start + _READ_AT_ONCE, high))
            for builder in builders.values():
                builder.add(start - low, sources)
        return {field: builder.finish() for field, builder in builders.items()}
