"""A collection: every write goes to the store and then to the index, and every read joins the two."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np

from nearcube.collection.checks import BYTES_PER_NUMBER, check_batch, check_hit_count, check_reply_size
from nearcube.collection.matcher import Matcher
from nearcube.collection.records import Batch, Hits, HitTable, Include, Points, Search, Settings, Vectors
from nearcube.collection.writer import Writer
from nearcube.errors import NotFoundError
from nearcube.index import Index, Placement, Subset
from nearcube.index.picture import Picture
from nearcube.model import metadata as documents
from nearcube.model.filters import Filter
from nearcube.model.metadata import Metadata
from nearcube.model.vectors import SparseVectors, from_bytes, stacked
from nearcube.storage.points import ROWS_PER_STATEMENT, PointStore, RowGoneError, Rows, Transaction
from nearcube.storage.shelf import FileShelf

T = TypeVar("T")

FILTERS_KEPT = 32
LOAD_BYTES = 32 << 20
# So few hits are read in no time, and cannot pass the limit on a reply's size.
QUICK_HITS = 100
# A plan's work is reckoned for usual queries, and a longer sparse one may take far more.
QUICK_PAIRS = 256

log = logging.getLogger(__name__)


class Collection:
    """Safe to use from any thread. Methods block, except `search_quickly` and those that return a Future.

    A write is durable and searchable by the time that it reports success.
    """

    def __init__(self, store: PointStore, shelf: FileShelf | None) -> None:
        self.settings = Settings.from_dict(store.settings)
        self._store = store
        self._shelf = shelf
        self._matcher = Matcher(store)
        self._subset = lru_cache(FILTERS_KEPT)(partial(_new_subset, self._matcher))
        self._changing = threading.Lock()
        self._writer = Writer(self._commit, store.database)
        self._index = self._load_index()

    @property
    def _in_step(self) -> AbstractContextManager[object]:
        """Held from the start of a commit until the index shows it: whoever holds it sees the two agree."""
        return self._changing

    def __len__(self) -> int:
        return len(self._index)

    def describe(self) -> dict[str, Any]:
        index = self._index
        return {**self.settings.to_dict(), "count": len(index), "indexing": index.indexing, "index": index.stats()}

    def hash(self, vector: Vectors) -> Placement:
        return self._index.hash(vector)

    def inspect(self, vector: Vectors | None, point_id: str | None, search: Search, points: int) -> Picture:
        """A picture of the index, with the search for a vector or near a stored point traced in it."""

        def attempt() -> Picture:
            query, own = (vector, None) if point_id is None else self._stored(point_id)
            subset = None if search.filter is None else self._subset(search.filter)
            return self._index.inspect(
                query, search.k, search.recall, radius=search.radius, subset=subset, without=own, points=points
            )

        return self._settled(attempt)

    def optimize(self) -> None:
        """Return once no background work is pending."""
        self._index.optimize()

    def close(self) -> None:
        self._writer.close()
        with self._changing:
            self._index.close()
            self._store.database.close()

    def upsert(self, ids: Sequence[str], vectors: Vectors, metadata: Sequence[Metadata | None]) -> Future[int]:
        """Check a batch and queue it whole. Of points with one id the last wins, and the result counts it once."""
        return self.write(check_batch(self.settings, ids, vectors, metadata))

    def write(self, batch: Batch) -> Future[int]:
        ids, vectors, encoded = batch

        def step(changes: Transaction) -> int:
            changes.remove(changes.rows_of(ids))
            changes.add(ids, vectors, encoded)
            return len(ids)

        return self._writer.submit(step, len(ids))

    def patch(self, point_id: str, patch: Metadata) -> Future[Metadata]:
        """Merge `patch` into a point's metadata. The result is the metadata as it then is."""

        def step(changes: Transaction) -> Metadata:
            rows = changes.rows_of([point_id])
            if not len(rows):
                raise no_such_point(point_id)
            vector, old = changes.read(int(rows[0]))
            merged = documents.merge(documents.decode(old), patch)
            encoded = documents.encode(merged)
            changes.remove(rows)
            changes.add([point_id], self._as_vectors(vector), [encoded])
            return merged

        return self._writer.submit(step, 1)

    def delete(self, ids: Sequence[str]) -> Future[int]:
        return self._writer.submit(lambda changes: changes.remove(changes.rows_of(ids)), len(ids))

    def delete_matching(self, tree: Filter) -> int:
        self._matching(tree)  # Builds the filter's columns without holding writes up.
        with self._in_step:
            rows = self._matching(tree)
            deleted = self._commit_in_step(lambda changes: changes.remove(rows))
        self.delete([])  # Wakes the writer, whose job it is to give the disk space back.
        return deleted

    def get(self, ids: Sequence[str], include: Include) -> Points:
        """Those of the points that exist, in the order asked for."""
        return self._settled(lambda: self._read(self._store.rows_of(ids), include))

    def page(self, after: str, limit: int, tree: Filter | None, include: Include) -> tuple[Points, str | None]:
        """The first points whose ids sort after `after`, and the last of those ids if more points follow."""

        def read(rows: Rows) -> tuple[Points, str | None]:
            points = self._read(rows[:limit], include)
            return points, documents.decode(points.ids[-1]) if len(rows) > limit else None

        if tree is None:
            return self._settled(lambda: read(self._store.rows_by_id(after, limit + 1)[0]))
        self._matching(tree)
        with self._in_step:
            return read(self._first_by_id(self._matching(tree), after, limit + 1))

    def search(self, vector: Vectors, search: Search) -> Hits:
        return self._settled(lambda: self._search(vector, search))

    def search_quickly(self, vector: Vectors, search: Search) -> Hits | None:
        """Search if that is short enough for an event loop and needs no waiting; otherwise return None."""
        if isinstance(vector, SparseVectors) and (len(vector.pairs) > QUICK_PAIRS or search.include.vector):
            return None
        if search.k > QUICK_HITS or self._store.database.readers_wait:
            return None
        subset = None if search.filter is None else self._subset(search.filter)
        if not self._index.is_quick(search.k, search.recall, subset):
            return None
        try:
            return self._search(vector, search)
        except RowGoneError:
            return None

    def search_near(self, point_id: str, search: Search) -> Hits:
        """The neighbours of a stored point, without the point itself."""

        def attempt() -> Hits:
            vector, own = self._stored(point_id)
            hits = self._search(vector, search, without=own)
            # Had the point been replaced meanwhile, it would find itself.
            self._store.labels(np.array([own]), metadata=False)
            return hits

        return self._settled(attempt)

    def search_batch(self, vectors: Vectors, search: Search) -> HitTable:
        check_hit_count(len(vectors), search.k)
        check_reply_size(self.settings, len(vectors) * min(search.k, len(self)), search.include)
        rows, distances = self._find(vectors, search)

        def read() -> HitTable:
            return HitTable(self._read(rows[rows >= 0], search.include), distances)

        try:
            return read()
        except RowGoneError:
            with self._in_step:
                # Only the queries that met a removed row are asked again.
                stale = (np.isin(rows, self._store.existing(np.unique(rows)), invert=True) & (rows >= 0)).any(axis=1)
                rows[stale], distances[stale] = self._find(vectors[stale], search)
                return read()

    def duplicates(
        self, radius: float, recall: float, tree: Filter | None, checkpoint: Callable[[], None]
    ) -> list[list[bytes]]:
        """Groups of ids, as JSON. A point that is changed or deleted while they are sought is left out."""
        subset = None if tree is None else self._subset(tree)
        groups = self._index.duplicates(radius, recall, subset=subset, checkpoint=checkpoint)

        def read() -> list[list[bytes]]:
            rows = self._store.existing(np.concatenate(groups))
            ids = dict(zip(rows.tolist(), self._read(rows, Include(metadata=False)).ids, strict=True))
            named = ([ids[row] for row in group.tolist() if row in ids] for group in groups)
            return [group for group in named if len(group) > 1]

        return self._settled(read) if groups else []

    def _stored(self, point_id: str) -> tuple[Vectors, int]:
        """A point's vector and its row."""
        rows = self._store.rows_of([point_id])
        if not len(rows):
            raise no_such_point(point_id)
        return self._as_vectors(self._store.vectors(rows))[0], int(rows[0])

    def _search(self, vector: Vectors, search: Search, without: int | None = None) -> Hits:
        rows, distances = self._find(vector, search, without)
        return Hits(self._read(rows, search.include), distances)

    def _find(self, vectors: Vectors, search: Search, without: int | None = None) -> tuple[Rows, Any]:
        subset = None if search.filter is None else self._subset(search.filter)
        return self._index.search(
            vectors, search.k, search.recall, radius=search.radius, subset=subset, without=without
        )

    def _settled(self, read: Callable[[], T]) -> T:
        """Read without a lock; if a write removed a row under the reader, read again between commits."""
        try:
            return read()
        except RowGoneError:
            with self._in_step:
                return read()

    def _read(self, rows: Rows, include: Include) -> Points:
        ids: list[bytes] = []
        metadata: list[bytes] = []
        size = 0
        if self.settings.sparse and include.vector and len(rows):
            size = self._store.vector_bytes(rows) // 4 * BYTES_PER_NUMBER
            check_reply_size(self.settings, len(rows), include, size)
        for start in range(0, len(rows), ROWS_PER_STATEMENT):
            more_ids, more_metadata = self._store.labels(
                rows[start : start + ROWS_PER_STATEMENT], metadata=include.metadata
            )
            ids += more_ids
            metadata += more_metadata
            if len(rows) > QUICK_HITS:
                size += sum(map(len, more_ids)) + sum(map(len, more_metadata))
                check_reply_size(self.settings, len(rows), include, size)
        vectors = self._as_vectors(self._store.vectors(rows) if len(rows) else b"") if include.vector else None
        return Points(ids, metadata if include.metadata else None, vectors)

    def _matching(self, tree: Filter) -> Rows:
        return self._matcher.matching(tree, 0, self._store.next_row)

    def _first_by_id(self, matches: Rows, after: str, limit: int) -> Rows:
        """Sort a rare filter's matches by id; for a common one, walk the ids until enough have passed."""
        if len(matches) ** 2 <= limit * len(self):
            return self._store.rows_by_id(after, limit, among=matches)[0]
        stride = 2 * limit * (len(self) // len(matches) + 1)
        found = matches[:0]
        while True:
            rows, after = self._store.rows_by_id(after, stride)
            places = np.minimum(np.searchsorted(matches, rows), len(matches) - 1)
            found = np.concatenate([found, rows[matches[places] == rows]])
            if len(found) >= limit or len(rows) < stride:
                return found[:limit]

    def _as_vectors(self, stored: bytes) -> Vectors:
        return from_bytes(stored, self.settings.dim, self.settings.sparse)

    def _commit(self, step: Callable[[Transaction], T]) -> T:
        with self._in_step:
            return self._commit_in_step(step)

    def _commit_in_step(self, step: Callable[[Transaction], T]) -> T:
        with self._store.transaction() as changes:
            result = step(changes)
            if len(changes.removed):
                self._matcher.will_remove(changes.removed)
        self._publish(np.arange(changes.first_row, changes.next_row), changes.vectors, changes.removed)
        return result

    def _publish(self, rows: Rows, pieces: list[Vectors], removed: Rows) -> None:
        try:
            self._apply(rows, pieces, removed)
        except Exception:
            log.exception("The index could not take a write, so it is being loaded afresh")
            self._index.close()
            self._subset.cache_clear()
            self._index = self._load_index()

    def _apply(self, rows: Rows, pieces: list[Vectors], removed: Rows) -> None:
        if not len(rows):
            self._index.remove(removed)
            return
        vectors = pieces[0] if len(pieces) == 1 else stacked(pieces)
        if len(removed) and removed.max() >= rows[0]:  # Added and removed again by one commit.
            kept = np.isin(rows, removed, invert=True)
            rows, vectors = rows[kept], vectors[kept]
        self._index.add(vectors, rows=rows, remove=removed)

    def _load_index(self) -> Index:
        settings = self.settings
        maintain = self._shelf is None or self._shelf.owner
        index = Index(
            settings.dim, settings.metric, settings.cube, sparse=settings.sparse, shelf=self._shelf, maintain=maintain
        )
        try:
            shelved = self._shelf.load() if self._shelf else {}
            with self._store.latest() as stored:
                self._store.move_to(stored)
                for rows, vectors in self._in_pieces(stored, index.restore(shelved, stored.live_rows())):
                    index.add(vectors, rows=rows)
        except BaseException:
            index.close()
            raise
        return index

    def _in_pieces(self, stored: PointStore, rows: Rows) -> Iterator[tuple[Rows, Vectors]]:
        stride = ROWS_PER_STATEMENT if self.settings.sparse else LOAD_BYTES // (4 * self.settings.dim)
        for start in range(0, len(rows), stride):
            piece = rows[start : start + stride]
            yield piece, self._as_vectors(stored.vectors(piece))


def _new_subset(matcher: Matcher, tree: Filter) -> Subset:
    return Subset(partial(matcher.matching, tree))


def no_such_point(point_id: str) -> NotFoundError:
    return NotFoundError(f"there is no point with id {point_id!r}")
