"""What a segment holds besides vectors: its points' ids, their metadata, and the metadata that was patched since."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from nearcube.index.metadata.filtering import FilterIndex
from nearcube.model import metadata as documents
from nearcube.shard.texts import GrowingTexts, PackedTexts, Positions, Texts, in_pieces
from nearcube.storage.arrays import Arrays

Hashes = NDArray[np.uint64]

# Up to this many of the latest ids are compared one by one, to spare sorting them all after each write.
_UNSORTED_IDS = 512
_SPARE_SLOTS = 256


def hash_ids(ids: Sequence[bytes]) -> Hashes:
    """Stored data depends on this function, so it can never change."""
    return np.fromiter(map(xxh3_64_intdigest, ids), np.uint64, len(ids))


class WantedIds:
    """One or more ids that are looked for in every segment."""

    def __init__(self, ids: Sequence[bytes]) -> None:
        self.hashes = np.sort(hash_ids(ids))
        # A table of the hashes' last bits, which rules out most others at a glance.
        self._seen = np.zeros(32 << min(len(ids).bit_length(), 18), np.bool_)
        self._seen[self._slots(self.hashes)] = True

    def among(self, hashes: Hashes) -> Positions:
        places = self._seen[self._slots(hashes)].nonzero()[0]
        likely = hashes[places]
        found: Positions = places[self.hashes.take(self.hashes.searchsorted(likely), mode="clip") == likely]
        return found

    def _slots(self, hashes: Hashes) -> Positions:
        return hashes.view(np.int64) & len(self._seen) - 1


class IdColumn:
    """Ids in UTF-8, found by their hashes. An id is there once for each time that it was written."""

    def __init__(self, texts: Texts, hashes: Hashes, by_hash: tuple[Hashes, Positions]) -> None:
        self.texts = texts
        self.filters = FilterIndex(partial(_read_ids, texts), isinstance(texts, GrowingTexts))
        # In order of position, while it grows; and for some first points, in order of hash, with their positions.
        self._hashes, self._by_hash = hashes, by_hash
        self._by_id: Positions = np.empty(0, np.int32)
        # For `run_may_hold`: a run of unsealed segments that ends in this one, by its first row, and all its hashes.
        self._run: tuple[int, Hashes] | None = None

    @classmethod
    def blank(cls, capacity: int) -> "IdColumn":
        return cls(GrowingTexts(), np.empty(capacity, np.uint64), _sorted(hash_ids(())))

    @classmethod
    def merged(cls, sources: Sequence[tuple["IdColumn", Positions]]) -> "IdColumn":
        """The ids at some increasing positions of each source."""
        texts = PackedTexts.concatenate(each.texts.select(piece) for each, some in sources for piece in in_pieces(some))
        hashes = np.concatenate([hash_ids(()), *(each._hashes_by_position()[some] for each, some in sources)])
        return cls(texts, hash_ids(()), _sorted(hashes))

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "IdColumn":
        return cls(PackedTexts(arrays), hash_ids(()), (arrays["hashes"], arrays["hash_positions"]))

    def to_arrays(self) -> Arrays:
        assert isinstance(self.texts, PackedTexts)
        return self.texts.arrays | {"hashes": self._by_hash[0], "hash_positions": self._by_hash[1]}

    def fill(self, start: int, ids: list[bytes]) -> None:
        """Write ids at positions that no reader sees yet."""
        if len(self._by_hash[0]) > start:
            self._by_hash = _sorted(hash_ids(()))
        self._hashes[start : start + len(ids)], self._run = hash_ids(ids), None
        _overwrite(self.texts, self.filters, start, ids)

    def candidates(self, wanted: WantedIds, count: int) -> Positions:
        """Positions below `count`: all that hold a wanted id, and rarely others."""
        hashes, order = self._by_hash
        if count - len(hashes) > _UNSORTED_IDS + 8 * len(wanted.hashes):
            hashes, order = self._by_hash = _sorted(self._hashes[:count])
        found: Positions = order[:0]
        if len(hashes):
            firsts = hashes.searchsorted(wanted.hashes)
            if (met := hashes.take(firsts, mode="clip") == wanted.hashes).any():
                firsts = firsts[met]
                sizes = hashes.searchsorted(wanted.hashes[met], "right") - firsts
                found = order[(firsts + sizes - sizes.cumsum()).repeat(sizes) + np.arange(sizes.sum())]
                found = found[found < count]
        if count > len(hashes) and len(latest := wanted.among(self._hashes[len(hashes) : count])):
            found = np.concatenate([found, latest + len(hashes)])
        return found

    def run_may_hold(self, wanted: WantedIds, first_row: int, run: Iterable[tuple["IdColumn", int]]) -> bool:
        """For the last of some unsealed segments that no longer grow, each given with its count."""
        known = self._run
        if known is None or known[0] != first_row:
            known = self._run = first_row, np.sort(np.concatenate([each._hashes[:count] for each, count in run]))
        return bool((known[1].take(known[1].searchsorted(wanted.hashes), mode="clip") == wanted.hashes).any())

    def after(self, point_id: bytes, count: int) -> Positions:
        """The positions below `count` whose ids sort after this one, in order of id."""
        order = self._by_id
        if len(order) != count:
            order = self._by_id = self.texts.order(count)
        return order[bisect_right(range(count), point_id, key=lambda n: self.texts.take(order[n : n + 1])[0]) :]

    def _hashes_by_position(self) -> Hashes:
        if isinstance(self.texts, GrowingTexts):
            return self._hashes
        hashes = np.empty_like(self._by_hash[0])
        hashes[self._by_hash[1]] = self._by_hash[0]
        return hashes


class MetadataColumn:
    """JSON documents."""

    def __init__(self, texts: Texts) -> None:
        self.texts = texts
        self.filters = FilterIndex(partial(_read_documents, texts), isinstance(texts, GrowingTexts))

    def fill(self, start: int, metadata: list[bytes]) -> None:
        """Write documents at positions that no reader sees yet."""
        _overwrite(self.texts, self.filters, start, metadata)


class Overlay:
    """The metadata that replaces that of some positions. Never changes, though its successors share its column."""

    def __init__(self, column: MetadataColumn, used: int, positions: Positions, slots: Positions) -> None:
        # `positions` increase, and the document of each is at its slot, among the column's first `used`.
        self.column, self.used, self.positions, self.slots = column, used, positions, slots

    @classmethod
    def of(cls, positions: Positions, metadata: list[bytes]) -> "Overlay":
        return cls(MetadataColumn(GrowingTexts(metadata)), len(metadata), positions, np.arange(len(metadata)))

    def documents(self) -> list[bytes]:
        return self.column.texts.take(self.slots)

    def patching(self, positions: Positions, metadata: list[bytes]) -> "Overlay":
        """With these increasing positions changed too."""
        self.column.fill(self.used, metadata)
        places, known = self._find(positions)
        slots, added = self.slots.copy(), np.arange(self.used, self.used + len(metadata))
        slots[places[known]] = added[known]
        merged, new = self.positions, ~known
        if new.any():
            merged, slots = np.insert(merged, places[new], positions[new]), np.insert(slots, places[new], added[new])
        overlay = Overlay(self.column, self.used + len(metadata), merged, slots)
        return Overlay.of(merged, overlay.documents()) if overlay.used > 2 * len(merged) + _SPARE_SLOTS else overlay

    def apply(self, positions: Positions, metadata: list[bytes]) -> None:
        """Put its documents in place of the stored ones, among those of some positions."""
        places, known = self._find(positions)
        if not known.any():
            return
        patched = self.column.texts.take(self.slots[places[known]])
        for place, document in zip(known.nonzero()[0].tolist(), patched, strict=True):
            metadata[place] = document

    def covers_any(self, positions: Positions) -> bool:
        return bool(self._find(positions)[1].any())

    def _find(self, positions: Positions) -> tuple[Positions, NDArray[np.bool_]]:
        places = self.positions.searchsorted(positions)
        return places, self.positions.take(places, mode="clip") == positions


def _sorted(hashes: Hashes) -> tuple[Hashes, Positions]:
    order = hashes.argsort()
    return hashes[order], order.astype(np.int32)


def _overwrite(texts: Texts, filters: FilterIndex, start: int, more: list[bytes]) -> None:
    assert isinstance(texts, GrowingTexts)
    if len(texts) > start:
        filters.truncate(start)
    texts[start:] = more


def _read_ids(texts: Texts, low: int, high: int) -> list[str]:
    return list(map(bytes.decode, texts.take(np.arange(low, high))))


def _read_documents(texts: Texts, low: int, high: int) -> list[Any]:
    return documents.decode_all(texts.take(np.arange(low, high)))
