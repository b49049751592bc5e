"""A segment: a run of rows, with a column for their ids, one for their metadata, and one for each named vector."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearcube.errors import DamagedError
from nearcube.index.column import Column, ColumnReader, Rows, Space
from nearcube.index.metadata.filtering import Mask
from nearcube.model.points import Points, VectorColumn
from nearcube.model.vectors import SparseVectors, Vectors
from nearcube.shard.fields import IdColumn, MetadataColumn, Overlay
from nearcube.shard.texts import GrowingTexts, PackedTexts, Positions, in_pieces
from nearcube.storage.segments import SegmentFiles


@dataclass(eq=False)
class Segment:
    """A point's place in `rows` is its *position*. Those of an `Index` have no ids or metadata.

    Until a merge seals it, a segment may have room for more points than any reader sees.
    """

    rows: Rows
    ids: IdColumn
    metadata: MetadataColumn
    sealed: bool = False
    # Whether writes may still be appended.
    is_open: bool = False
    files: SegmentFiles = field(default_factory=dict)
    # What recent filters matched, for `shard.matching`.
    matches: dict[Any, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class SegmentReader:
    """A segment at one moment: how much of it is filled, which points are alive, and which were patched."""

    segment: Segment
    count: int
    # Only the named vectors that some of its points have.
    columns: Mapping[str, ColumnReader]
    dead: int = 0
    alive: Mask | None = None
    overlay: Overlay | None = None

    @classmethod
    def blank(cls, capacity: int) -> "SegmentReader":
        ids, metadata = IdColumn.blank(capacity), MetadataColumn(GrowingTexts())
        return cls(Segment(np.empty(capacity, np.int64), ids, metadata, is_open=True), 0, {})

    @classmethod
    def whole(cls, segment: Segment, columns: Mapping[str, Column]) -> "SegmentReader":
        readers = {name: ColumnReader(column, len(column.rows)) for name, column in columns.items()}
        return cls(segment, len(segment.rows), readers)

    @property
    def live(self) -> int:
        return self.count - self.dead

    @property
    def rows(self) -> Rows:
        return self.segment.rows[: self.count]

    @property
    def patched(self) -> int:
        return 0 if self.overlay is None else len(self.overlay.positions)

    def live_positions(self) -> Positions:
        return np.arange(self.count) if self.alive is None else self.alive[: self.count].nonzero()[0]

    def dead_rows(self) -> Rows:
        return self.rows[:0] if self.alive is None else self.rows[~self.alive[: self.count]]

    def patches(self) -> dict[int, bytes]:
        """The overlay, by row."""
        if self.overlay is None:
            return {}
        return dict(zip(self.rows[self.overlay.positions].tolist(), self.overlay.documents(), strict=True))

    def positions(self, rows: Rows) -> Positions:
        """Of rows that the segment holds."""
        own = self.segment.rows
        if own.item(self.count - 1) - (first := own.item(0)) == self.count - 1:
            return rows - first
        return own[: self.count].searchsorted(rows)

    def metadata(self, positions: Positions) -> list[bytes]:
        found = self.segment.metadata.texts.take(positions)
        if self.overlay is not None:
            self.overlay.apply(positions, found)
        return found

    def packed_metadata(self, positions: Positions) -> Iterator[PackedTexts]:
        """Of increasing positions, in pieces."""
        for piece in in_pieces(positions):
            patched = self.overlay is not None and self.overlay.covers_any(piece)
            yield PackedTexts.of(self.metadata(piece)) if patched else self.segment.metadata.texts.select(piece)

    def vectors(self, rows: Rows) -> dict[str, VectorColumn]:
        """Of rows that the segment holds."""
        found = {}
        for name, reader in self.columns.items():
            places = reader.rows.searchsorted(rows)
            present = reader.rows.take(places, mode="clip") == rows
            values = reader.column.vectors[places[present]]
            # A mapped file can decay after it was verified.
            sums = reader.column.arrays.get("vector_sums")
            if sums is not None and len(values) and not np.array_equal(vector_sums(values), sums[places[present]]):
                raise DamagedError("a stored vector fails its checksum")
            found[name] = VectorColumn(values, None if len(values) == len(rows) else present)
        return found

    def has_room(self, count: int, points: Points) -> bool:
        if not self.segment.is_open or self.count + count > len(self.segment.rows):
            return False
        wanted = ((self.columns.get(name), column.values) for name, column in (points.vectors or {}).items())
        return all(reader is None or reader.column.has_room(reader.count, values) for reader, values in wanted)

    def adding(self, rows: Rows, points: Points, spaces: Mapping[str, Space]) -> "SegmentReader":
        """Fills positions that no reader sees yet, so a reader that is thrown away leaves no trace."""
        segment, columns = self.segment, dict(self.columns)
        segment.rows[self.count : self.count + len(rows)] = rows
        if points.metadata is not None:
            segment.ids.fill(self.count, list(map(str.encode, points.ids)))
            segment.metadata.fill(self.count, points.metadata)
        for name, (values, present) in (points.vectors or {}).items():
            if len(values):
                reader = columns.get(name)
                if reader is None:
                    reader = ColumnReader(Column.blank(spaces[name], len(segment.rows) - self.count, values), 0)
                reader.column.fill(reader.count, rows if present is None else rows[present], values)
                columns[name] = replace(reader, count=reader.count + len(values))
        return SegmentReader(segment, self.count + len(rows), columns, self.dead, self.alive, self.overlay)

    def removing(self, rows: Rows) -> "SegmentReader":
        """With those of some increasing rows that it holds dead."""
        positions, held = self._find(rows)
        if not len(rows := rows[held]):
            return self
        alive = np.ones(len(self.segment.rows), np.bool_) if self.alive is None else self.alive.copy()
        alive[positions[held]] = False
        columns = {name: reader.without(rows) for name, reader in self.columns.items()}
        return SegmentReader(self.segment, self.count, columns, self.dead + len(rows), alive, self.overlay)

    def patching(self, rows: Rows, metadata: Mapping[int, bytes]) -> "SegmentReader":
        """With new metadata, by row, for those of some increasing rows that it holds."""
        positions, held = self._find(rows)
        if not held.any():
            return self
        patches = positions[held], [metadata[row] for row in rows[held].tolist()]
        return replace(self, overlay=Overlay.of(*patches) if self.overlay is None else self.overlay.patching(*patches))

    def _find(self, rows: Rows) -> tuple[Positions, Mask]:
        """Where each row would be, and whether it is there and alive."""
        positions = np.minimum(self.rows.searchsorted(rows), self.count - 1)
        held = self.rows[positions] == rows
        return positions, held if self.alive is None else held & self.alive[positions]


def vector_sums(vectors: Vectors) -> NDArray[np.uint32]:
    """A check on each vector, which any one changed word fails."""
    if not isinstance(vectors, SparseVectors):
        return np.asarray(vectors.view(np.uint32).sum(axis=1, dtype=np.uint32))
    return np.add.reduceat(vectors.pairs.view(np.uint32), 2 * vectors.starts[:-1], dtype=np.uint32)
