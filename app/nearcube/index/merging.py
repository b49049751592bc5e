"""Decides which segments to merge, and builds the sealed segment that replaces them."""

from nearcube.index.calibration import calibrate, pick_sample
from nearcube.index.cells import file_points
from nearcube.index.segment import Part, Segment, Space
from nearcube.kernels.layout import MAX_SEGMENT
from nearcube.projection.inputs import stacked

_FEWEST_TO_SEAL = 256


def tail_capacity(space: Space) -> int:
    """About as many points as can be scanned in the time of one search."""
    return max(1024, 2**19 // space.width)


def next_merge(parts: tuple[Part, ...], space: Space, quiet: bool) -> slice | None:
    """The run of parts to rebuild next. While writes keep coming it settles for more segments."""
    ratio, most_dead, due = (16, 0.1, _FEWEST_TO_SEAL) if quiet else (2, 0.25, tail_capacity(space))
    filed = sum(part.segment.cells > 0 for part in parts)
    # Unfiled parts come last. The first run takes as many of them as fit a segment.
    stop, size = filed, 0
    if sum(part.count for part in parts[filed:]) >= due:
        while stop < len(parts) and size + parts[stop].live <= MAX_SEGMENT:
            stop, size = stop + 1, size + parts[stop].live
    runs = [(filed, stop, size)] if stop > filed else []
    for first, stop, size in runs + [(last, last + 1, parts[last].live) for last in reversed(range(filed))]:
        start = first
        while start and parts[start - 1].live <= min(ratio * size, MAX_SEGMENT - size):
            start, size = start - 1, size + parts[start - 1].live
        if first == filed or start < first or parts[first].dead > most_dead * parts[first].count:
            return slice(start, stop)
    return None


def gather(parts: tuple[Part, ...], space: Space) -> Segment:
    """The parts' live points as one full segment, centred afresh."""
    if len(parts) == 1 and parts[0].live == len(parts[0].segment.rows) > tail_capacity(space):
        # One large batch, which was centred on its own points.
        return parts[0].segment
    picks, size = [part.live_positions() for part in parts], sum(part.live for part in parts)
    step = 1 if space.sparse else size // 256 + 1
    sample = [part.segment.vectors[live[::step]] for part, live in zip(parts, picks, strict=True)]
    segment, start = Segment.blank(space, size, stacked(sample)), 0
    for part, live in zip(parts, picks, strict=True):
        segment.fill(start, part.rows[live], part.segment.vectors, live)
        start += len(live)
    return segment


def seal(segment: Segment) -> Segment:
    """Give a full segment its cells and its calibration."""
    sample = pick_sample(len(segment.rows), segment.space.cube.seed)
    filed = file_points(segment, sample)
    return Segment(filed.space, filed.arrays | calibrate(filed, sample))
