"""A shard at one moment. It pins vectors and metadata together, so whoever holds it needs no lock."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nearcube.index.column import Rows, Space
from nearcube.index.merging import tail_capacity
from nearcube.index.searcher import Searcher
from nearcube.kernels.layout import MAX_SEGMENT
from nearcube.model.points import Points
from nearcube.model.queries import Include
from nearcube.model.schema import Schema
from nearcube.shard.audit import Auditor
from nearcube.shard.fields import WantedIds
from nearcube.shard.segment import SegmentReader

T = TypeVar("T")

# A small collection's segments start at this size, so that thousands of them take little memory.
_SMALLEST_SEGMENT = 16
_RUN = 16


class Indexes:
    """What lasts as long as a shard, for each of its named vectors."""

    def __init__(self, schema: Schema, home: Path | None = None, *, has_ids: bool = True) -> None:
        self.schema, self.has_ids = schema, has_ids
        self.spaces = {name: Space(v.dim, v.metric, v.cube, v.sparse) for name, v in schema.vectors.items()}
        self.auditors = {name: Auditor(home and home / f"recall-{n}") for n, name in enumerate(schema.vectors)}
        self.tail_capacity = min(map(tail_capacity, self.spaces.values()))
        # Why the last merge failed, until one succeeds.
        self.merge_failure: str | None = None

    def close(self) -> None:
        for auditor in self.auditors.values():
            auditor.close()


class Snapshot:
    """Its readers come in row order, the sealed ones first. The methods that change something return a new one."""

    def __init__(self, indexes: Indexes, readers: Sequence[SegmentReader] = (), next_row: int = 0) -> None:
        self.indexes, self.schema = indexes, indexes.schema
        self.readers, self.next_row = tuple(readers), next_row
        self.count = sum(reader.live for reader in readers)
        self._last_rows = np.array([reader.segment.rows.item(reader.count - 1) for reader in readers], np.int64)
        self._searchers: dict[str, Searcher] = {}
        # For the query layer: whatever it has worked out that holds for as long as the snapshot does.
        self.cache: dict[Any, Any] = {}

    def searcher(self, name: str) -> Searcher:
        searcher = self._searchers.get(name)
        if searcher is None:
            columns = tuple(reader.columns[name] for reader in self.readers if name in reader.columns)
            made = Searcher(self.indexes.spaces[name], columns, self.indexes.auditors[name])
            searcher = self._searchers.setdefault(name, made)
        return searcher

    def find(self, ids: Sequence[str]) -> Rows:
        """The row of each id, or -1."""
        encoded = [point_id.encode(errors="surrogatepass") for point_id in ids]
        wanted, found = WantedIds(encoded), dict[bytes, int]()
        for reader in self._may_hold(wanted) if encoded else ():
            column = reader.segment.ids
            if len(positions := column.candidates(wanted, reader.count)):
                positions = positions if reader.alive is None else positions[reader.alive[positions]]
                found.update(zip(column.texts.take(positions), reader.rows[positions].tolist(), strict=True))
        return np.array([found.get(each, -1) for each in encoded], np.int64) if found else np.full(len(ids), -1)

    def points(self, rows: Rows, include: Include) -> Points:
        """The points in some rows that exist, in that order."""
        if not len(rows):
            return Points([], [] if include.metadata else None, {} if include.vector else None)
        if len(self.readers) == 1:
            return _read(self.readers[0], rows, include)
        owners = self._last_rows.searchsorted(rows)
        if len(numbers := sorted(set(order := owners.tolist()))) == 1:
            return _read(self.readers[numbers[0]], rows, include)
        parts = {number: _read(self.readers[number], rows[owners == number], include) for number in numbers}
        if include.vector:
            return Points.concatenate(list(parts.values())).take(owners.argsort(kind="stable").argsort())
        # The same, but quicker for a few hits.
        ids = _interleaved({number: iter(part.ids) for number, part in parts.items()}, order)
        if not include.metadata:
            return Points(ids, None, None)
        return Points(ids, _interleaved({n: iter(part.metadata or ()) for n, part in parts.items()}, order), None)

    def adding(self, count: int, points: Points) -> "Snapshot":
        """With `count` checked points in the next rows. Those of an `Index` have no ids."""
        if count > MAX_SEGMENT:
            first = self.adding(MAX_SEGMENT, points.part(0, MAX_SEGMENT))
            return first.adding(count - MAX_SEGMENT, points.part(MAX_SEGMENT, count))
        if not count:
            return self
        readers, rows = list(self.readers), np.arange(self.next_row, self.next_row + count)
        if not readers or not readers[-1].has_room(count, points):
            roomy = min(self.indexes.tail_capacity, max(_SMALLEST_SEGMENT, 4 * sum(each.count for each in readers)))
            readers.append(SegmentReader.blank(max(count, roomy)))
        readers[-1] = readers[-1].adding(rows, points, self.indexes.spaces)
        return Snapshot(self.indexes, readers, self.next_row + count)

    def removing(self, rows: Rows) -> "Snapshot":
        """Without those of the rows that exist."""
        return self._changing(rows, SegmentReader.removing)

    def patching(self, metadata: Mapping[int, bytes]) -> "Snapshot":
        """With new metadata, by row, for those of the rows that exist."""
        rows = np.fromiter(metadata, np.int64, len(metadata))
        return self._changing(rows, lambda reader, own: reader.patching(own, metadata))

    def _may_hold(self, wanted: WantedIds) -> Iterator[SegmentReader]:
        """A bulk load leaves hundreds of unsealed segments, and brings new ids, so they are ruled out in runs."""
        start = sum(reader.segment.sealed for reader in self.readers)
        yield from self.readers[:start]
        while start + _RUN < len(self.readers):
            run, start = self.readers[start : start + _RUN], start + _RUN
            columns = ((reader.segment.ids, reader.count) for reader in run)
            if run[-1].segment.ids.run_may_hold(wanted, run[0].rows.item(0), columns):
                yield from run
        yield from self.readers[start:]

    def _changing(self, rows: Rows, change: Callable[[SegmentReader, Rows], SegmentReader]) -> "Snapshot":
        if not len(rows):
            return self
        if len(rows) > 1:
            rows = np.sort(rows)
            rows = rows[np.concatenate([[True], rows[1:] != rows[:-1]])]
        ends = rows.searchsorted(self._last_rows, "right").tolist()
        readers = [
            change(reader, rows[start:end]) if start < end else reader
            for reader, start, end in zip(self.readers, [0, *ends], ends, strict=False)
        ]
        return Snapshot(self.indexes, readers, self.next_row)


def _interleaved(runs: Mapping[int, Iterator[T]], order: list[int]) -> list[T]:
    return [next(runs[number]) for number in order]


def _read(reader: SegmentReader, rows: Rows, include: Include) -> Points:
    positions = reader.positions(rows)
    return Points(
        list(map(bytes.decode, reader.segment.ids.texts.take(positions))),
        reader.metadata(positions) if include.metadata else None,
        reader.vectors(rows) if include.vector else None,
    )
