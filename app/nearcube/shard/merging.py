"""Decides which segments to rebuild, and builds the sealed segment that replaces them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearcube.index.column import Column
from nearcube.index.merging import gather, seal
from nearcube.kernels.layout import MAX_SEGMENT
from nearcube.shard.fields import IdColumn, MetadataColumn
from nearcube.shard.segment import Segment, SegmentReader
from nearcube.shard.snapshot import Snapshot
from nearcube.shard.texts import PackedTexts

FEWEST_TO_SEAL = 256
# Once writes stop, a merge takes in an earlier segment of up to this many times its size.
_QUIET_RATIO = 16


class Merge(NamedTuple):
    sources: tuple[SegmentReader, ...]
    # Whether only the overlay of its one source is folded in, which leaves the vectors and their index as they are.
    folds: bool = False

    @property
    def is_mostly_dead(self) -> bool:
        """Whether it frees much for little work."""
        return sum(source.dead - 4 * source.live for source in self.sources) > 0


def next_merge(snapshot: Snapshot, quiet: bool) -> Merge | None:
    """What to rebuild next. While writes keep coming it settles for more segments."""
    readers = snapshot.readers
    if run := _next_run(readers, snapshot.indexes.tail_capacity, quiet):
        return Merge(readers[run])
    for reader in readers:
        if reader.segment.sealed and reader.patched >= max(FEWEST_TO_SEAL, reader.count // (8 if quiet else 2)):
            return Merge((reader,), folds=True)
    return None


def is_overtaken(merge: Merge, snapshot: Snapshot) -> bool:
    """Whether, now that writes have stopped, its result would at once be merged again."""
    following = next_merge(snapshot, quiet=True)
    if following is None or not {each.segment for each in merge.sources} < {each.segment for each in following.sources}:
        return False
    size, whole = (sum(source.live for source in each.sources) for each in (merge, following))
    return whole - size >= max(size / _QUIET_RATIO, FEWEST_TO_SEAL)


def is_indexing(snapshot: Snapshot) -> bool:
    """Whether a merge is pending, here or in the process that merges. A fold changes no search, and does not count."""
    return _next_run(snapshot.readers, snapshot.indexes.tail_capacity, quiet=True) is not None


def _next_run(readers: Sequence[SegmentReader], tail_capacity: int, quiet: bool) -> slice | None:
    ratio, most_dead, due = (_QUIET_RATIO, 0.1, FEWEST_TO_SEAL) if quiet else (2, 0.25, tail_capacity)
    sealed = sum(reader.segment.sealed for reader in readers)
    for place in range(sealed):
        if not all(each.column.cells for each in readers[place].columns.values()):  # Its index file was lost.
            return slice(place, place + 1)
    # The first run takes as many of the unsealed segments as fit one.
    stop, size = sealed, 0
    if sum(reader.count for reader in readers[sealed:]) >= due:
        while stop < len(readers) and size + readers[stop].live <= MAX_SEGMENT:
            stop, size = stop + 1, size + readers[stop].live
    runs = [(sealed, stop, size)] if stop > sealed else []
    for first, stop, size in runs + [(last, last + 1, readers[last].live) for last in reversed(range(sealed))]:
        start = first
        while start and readers[start - 1].live <= min(ratio * size, MAX_SEGMENT - size):
            start, size = start - 1, size + readers[start - 1].live
        if first == sealed or start < first or readers[first].dead > most_dead * readers[first].count:
            return slice(start, stop)
    return None


def build(merge: Merge, has_ids: bool) -> SegmentReader | None:
    """The segment that holds what the sources do, or None if that is nothing."""
    sources = merge.sources
    if merge.folds:
        [source] = sources
        metadata = MetadataColumn(PackedTexts.concatenate(source.packed_metadata(np.arange(source.count))))
        files = {role: name for role, name in source.segment.files.items() if role != "metadata"}
        segment = replace(source.segment, metadata=metadata, files=files, matches={})
        return replace(source, segment=segment, overlay=None)
    live = [(source, source.live_positions()) for source in sources if source.live]
    if not live:
        return None
    named = live if has_ids else []
    ids = IdColumn.merged([(source.segment.ids, positions) for source, positions in named])
    pieces = (piece for source, positions in named for piece in source.packed_metadata(positions))
    metadata = MetadataColumn(PackedTexts.concatenate(pieces))
    rows = np.concatenate([source.rows[positions] for source, positions in live])
    names = dict.fromkeys(name for source in sources for name, column in source.columns.items() if column.live)
    columns = {name: _merged_column(sources, name) for name in names}
    return SegmentReader.whole(Segment(rows, ids, metadata, sealed=True), columns)


def installing(snapshot: Snapshot, merge: Merge, merged: SegmentReader | None) -> Snapshot | None:
    """With `merged` in place of its sources, and what has happened to them since; or None if they are gone."""
    readers, segments = list(snapshot.readers), [reader.segment for reader in snapshot.readers]
    if not all(source.segment in segments for source in merge.sources):
        return None
    start = segments.index(merge.sources[0].segment)
    run = slice(start, start + len(merge.sources))
    removed, patched = [np.empty(0, np.int64)], dict[int, bytes]()
    for now, then in zip(readers[run], merge.sources, strict=True):
        if now.dead != then.dead:
            removed.append(now.dead_rows())
        if now.overlay is not then.overlay:
            patched.update(now.patches().items() - then.patches().items())
    readers[run] = [] if merged is None else [merged]
    return Snapshot(snapshot.indexes, readers, snapshot.next_row).removing(np.concatenate(removed)).patching(patched)


def _merged_column(sources: Sequence[SegmentReader], name: str) -> Column:
    readers = tuple(source.columns[name] for source in sources if name in source.columns)
    return seal(gather(readers, readers[0].column.space))
