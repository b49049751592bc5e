"""Decides which segments to merge, and builds the sealed segment that replaces them."""

from nearcube.index.column import Column, ColumnReader, Space
from nearcube.index.dense.calibration import calibrate, pick_sample
from nearcube.index.dense.cells import build_cells
from nearcube.kernels.layout import MAX_SEGMENT
from nearcube.model.vectors import stacked

_FEWEST_TO_SEAL = 256


def tail_capacity(space: Space) -> int:
    """About as many points as can be scanned in the time of one search."""
    return max(1024, 2**19 // space.width)


def next_merge(readers: tuple[ColumnReader, ...], space: Space, quiet: bool) -> slice | None:
    """The run of parts to rebuild next. While writes keep coming it settles for more segments."""
    ratio, most_dead, due = (16, 0.1, _FEWEST_TO_SEAL) if quiet else (2, 0.25, tail_capacity(space))
    filed = sum(reader.column.cells > 0 for reader in readers)
    # Unfiled parts come last. The first run takes as many of them as fit a segment.
    stop, size = filed, 0
    if sum(reader.count for reader in readers[filed:]) >= due:
        while stop < len(readers) and size + readers[stop].live <= MAX_SEGMENT:
            stop, size = stop + 1, size + readers[stop].live
    runs = [(filed, stop, size)] if stop > filed else []
    for first, stop, size in runs + [(last, last + 1, readers[last].live) for last in reversed(range(filed))]:
        start = first
        while start and readers[start - 1].live <= min(ratio * size, MAX_SEGMENT - size):
            start, size = start - 1, size + readers[start - 1].live
        if first == filed or start < first or readers[first].dead > most_dead * readers[first].count:
            return slice(start, stop)
    return None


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
    sample = pick_sample(len(column.rows), column.space.cube.seed)
    filed = build_cells(column, sample)
    return Column(filed.space, filed.arrays | calibrate(filed, sample))
