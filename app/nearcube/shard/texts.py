"""Lists of byte strings: the ids, or the metadata, of a segment's points."""

from collections.abc import Iterable, Iterator
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from nearcube.errors import DamagedError
from nearcube.storage.arrays import Arrays

Positions = NDArray[np.integer[Any]]
# Work on texts holds the GIL, so other threads get their turn between pieces of this many.
PIECE = 2048


class GrowingTexts(list[bytes]):
    """Those of a segment that is not sealed yet."""

    def take(self, positions: Positions) -> list[bytes]:
        return [self[position] for position in positions.tolist()]

    def select(self, positions: Positions) -> "PackedTexts":
        """Those at one or more increasing positions."""
        low, high = int(positions[0]), int(positions[-1]) + 1
        return PackedTexts.of(self[low:high] if len(positions) == high - low else self.take(positions))

    def order(self, count: int) -> NDArray[np.int32]:
        return np.array(sorted(range(count), key=self.__getitem__), np.int32)


class PackedTexts:
    """End to end in one array. Each has a checksum, because a mapped file can decay after it was verified."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = {key: arrays[key] for key in ("texts", "starts", "checksums")}
        self._data, self._starts, self._checksums = self.arrays.values()
        self._ends, self._view = self._starts[1:], self._data.data

    @classmethod
    def of(cls, texts: list[bytes]) -> "PackedTexts":
        sizes, checksums = (np.fromiter(map(each, texts), np.int64, len(texts)) for each in (len, crc32))
        return cls._from_sizes(np.frombuffer(b"".join(texts), np.uint8), sizes, checksums.astype(np.uint32))

    @classmethod
    def concatenate(cls, parts: Iterable["PackedTexts"]) -> "PackedTexts":
        runs = [(part._data, part._ends - part._starts[:-1], part._checksums) for part in (cls.of([]), *parts)]
        return cls._from_sizes(*map(np.concatenate, zip(*runs, strict=True)))

    @classmethod
    def _from_sizes(cls, data: NDArray[Any], sizes: NDArray[Any], checksums: NDArray[Any]) -> "PackedTexts":
        starts = np.zeros(len(sizes) + 1, np.int64)
        sizes.cumsum(out=starts[1:])
        return cls({"texts": data, "starts": starts, "checksums": checksums})

    def take(self, positions: Positions) -> list[bytes]:
        view, starts = self._view, self._starts[positions]
        self._data[starts]  # Fetches all their cache lines side by side, where the loop would wait for each.
        spans = zip(starts.tolist(), self._ends[positions].tolist(), strict=True)
        texts = [view[start:end].tobytes() for start, end in spans]
        if list(map(crc32, texts)) != self._checksums[positions].tolist():
            raise DamagedError("a point's id or metadata fails its checksum")
        return texts

    def select(self, positions: Positions) -> "PackedTexts":
        """Those at one or more increasing positions, unverified."""
        low, high = int(positions[0]), int(positions[-1]) + 1
        data, sizes = self._data[self._starts[low] : self._starts[high]], np.diff(self._starts[low : high + 1])
        if len(positions) < high - low:
            kept = np.zeros(high - low, np.bool_)
            kept[positions - low] = True
            data, sizes = data[kept.repeat(sizes)], sizes[kept]
        return self._from_sizes(data, sizes, self._checksums[positions])

    def order(self, count: int) -> NDArray[np.int32]:
        """The positions in order of their texts: a radix sort, since `sorted` would hold the GIL for seconds."""
        data, starts = self._data, self._starts
        order, tied, groups, offset = np.arange(count, dtype=np.int32), np.arange(count), np.zeros(count, np.int64), 0
        while len(tied):
            picks = order[tied]
            firsts = starts[picks] + offset
            left, keys = starts[picks + 1] - firsts, np.zeros(len(picks), np.uint64)
            # A key is seven bytes of a text, and then how many bytes are left, up to eight.
            for byte in range(7):
                keys = (keys | data.take(firsts + byte, mode="clip") * (left > byte)) << np.uint64(8)
            keys |= np.minimum(left, 8).astype(np.uint64)
            by_key = np.lexsort((keys, groups))
            order[tied], keys = picks[by_key], keys[by_key]
            begins = np.r_[True, (keys[1:] != keys[:-1]) | (groups[1:] != groups[:-1]), True]
            still = ~(begins[:-1] & begins[1:]) & (keys & np.uint64(255) == 8)
            tied, groups, offset = tied[still], begins[:-1].cumsum()[still], offset + 7
        return order


Texts = GrowingTexts | PackedTexts


def in_pieces(positions: Positions) -> Iterator[Positions]:
    return (positions[start : start + PIECE] for start in range(0, len(positions), PIECE))
