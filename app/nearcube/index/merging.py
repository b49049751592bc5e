"""Builds the sealed column that replaces some others."""

from nearcube.index.column import Column, ColumnReader, Space
from nearcube.index.dense.calibration import calibrate
from nearcube.index.dense.cells import build_cells
from nearcube.index.dense.samples import hold_out
from nearcube.model.vectors import stacked


def tail_capacity(space: Space) -> int:
    """About as many points as can be scanned in the time of one search."""
    return max(1024, 2**19 // space.width)


def gather(readers: tuple[ColumnReader, ...], space: Space) -> Column:
    """The parts' live points as one full segment, centred afresh."""
    if len(readers) == 1 and readers[0].live == len(readers[0].column.rows) > tail_capacity(space):
        # One large batch, which was centred on its own points.
        return readers[0].column
    picks, size = [reader.live_positions() for reader in readers], sum(reader.live for reader in readers)
    step = 1 if space.sparse else size // 256 + 1
    sample = [reader.column.vectors[live[::step]] for reader, live in zip(readers, picks, strict=True)]
    column, start = Column.blank(space, size, stacked(sample)), 0
    for reader, live in zip(readers, picks, strict=True):
        column.fill(start, reader.rows[live], reader.column.vectors, live)
        start += len(live)
    return column


def seal(column: Column) -> Column:
    """Give a full segment its cells and its calibration."""
    sample = hold_out(column)
    filed = build_cells(column, sample)
    return Column(filed.space, filed.arrays | calibrate(filed, sample))
