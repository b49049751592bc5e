"""Finds the rows that pass a filter, from columns that are built on first use and kept by block of rows."""

import threading
from collections import deque
from dataclasses import dataclass

import numpy as np

from nearcube.collection.columns import Column, ColumnBuilder, Field, Mask, evaluate, fields_of
from nearcube.model import metadata
from nearcube.model.filters import ID_KEY, Filter
from nearcube.storage.points import PointStore, Rows

BLOCK_ROWS = 1 << 14
FIELDS_KEPT = 32
REMOVALS_KEPT = 16


@dataclass
class _Page:
    """Columns for the rows in [low, high)."""

    low: int
    high: int
    columns: dict[Field, Column]
    stored: Mask
    # Rows that had just left the store when the page was read, and that a search may still see. They pass every
    # filter, so that the search notices they are gone and runs again, instead of missing their replacements.
    ghosts: Mask | None
    # Rows removed from the page, or read beside it, since it was built: work that a fresh page would save.
    waste: int = 0

    def matching(self, tree: Filter, low: int, high: int) -> Rows:
        mask = evaluate(tree, self.columns, self.high - self.low)
        mask &= self.stored
        if self.ghosts is not None:
            mask |= self.ghosts
        rows = mask[low - self.low : high - self.low].nonzero()[0]
        rows += low
        return rows


class Matcher:
    def __init__(self, store: PointStore) -> None:
        self._store = store
        self._pages: dict[int, _Page] = {}
        self._building = threading.Lock()
        self._removals: deque[Rows] = deque(maxlen=REMOVALS_KEPT)

    def matching(self, tree: Filter, low: int, high: int) -> Rows:
        """The sorted rows in [low, high) that pass. Rows that have been removed may be among them."""
        high = min(high, self._store.next_row)
        fields = fields_of(tree)
        found = [np.empty(0, np.int64)]
        while low < high:
            end = min(high, (low // BLOCK_ROWS + 1) * BLOCK_ROWS)
            page = self._page(low // BLOCK_ROWS, fields, end - low)
            split = min(end, max(low, page.high)) if page else low
            if page:
                page.waste += end - split
                if low < split:
                    found.append(page.matching(tree, low, split))
            if split < end:
                found.append(self._read(split, end, fields).matching(tree, split, end))
            low = end
        return np.concatenate(found)

    def will_remove(self, rows: Rows) -> None:
        """Hear of rows that are about to leave the store."""
        self._removals.append(rows)
        if self._pages:
            for block, count in zip(*np.unique(rows // BLOCK_ROWS, return_counts=True), strict=True):
                if page := self._pages.get(block):
                    page.waste += int(count)
                    if _is_spent(page):
                        self._pages.pop(block, None)

    def _page(self, block: int, fields: set[Field], wanted: int) -> _Page | None:
        """The block's page, if it has the fields or is worth building for a search that wants so many rows."""
        page = self._pages.get(block)
        usable = page if page and fields <= page.columns.keys() else None
        if usable and not _is_spent(usable):
            return usable
        low = block * BLOCK_ROWS
        high = min(low + BLOCK_ROWS, self._store.next_row)
        if 4 * wanted < high - low:
            return usable  # A search that asks about a few new rows may be holding up the event loop.
        with self._building:
            page = self._pages.get(block)
            if page is None or _is_spent(page):
                page = self._read(low, high, fields)
            elif missing := fields - page.columns.keys():
                kept = [*list(page.columns)[-FIELDS_KEPT:], *(fields - missing)]
                old, page = page, self._read(page.low, page.high, missing)
                page.columns = {field: old.columns[field] for field in kept} | page.columns
                page.waste = old.waste
            self._pages[block] = page
            return page

    def _read(self, low: int, high: int, fields: set[Field]) -> _Page:
        builders = {field: ColumnBuilder(field) for field in fields}
        stored = np.zeros(high - low, np.bool_)
        with_ids = any(field.key == ID_KEY for field in fields)
        for rows, ids, encoded in self._store.scan_metadata(low, high, ids=with_ids):
            stored[rows - low] = True
            points = (rows - low).tolist(), metadata.decode(ids), metadata.decode(encoded)
            for builder in builders.values():
                builder.add(*points)
        columns = {field: builder.finish() for field, builder in builders.items()}
        return _Page(low, high, columns, stored, None if stored.all() else self._just_removed(low, high) & ~stored)

    def _just_removed(self, low: int, high: int) -> Mask:
        # Other processes' removals are asked for first, because they move from the store's log to this one.
        unheard = self._store.removed_since(self._store.removals)
        mask = np.full(high - low, unheard is None)
        for rows in (*self._removals.copy(), *([] if unheard is None else [unheard])):
            mask[rows[(rows >= low) & (rows < high)] - low] = True
        return mask


def _is_spent(page: _Page) -> bool:
    return 2 * page.waste > page.high - page.low
