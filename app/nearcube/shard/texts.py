"""Lists of byte strings: the ids, or the metadata, of a segment's points."""

from collections.abc import Iterable, Sequence
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from nearcube.errors import DamagedError
from nearcube.storage.arrays import Arrays


class GrowingTexts(list[bytes]):
    """Those of a segment that is not sealed yet."""

    def take(self, positions: Iterable[int]) -> list[bytes]:
        return [self[position] for position in positions]

    def order(self, count: int) -> NDArray[np.int32]:
        return np.array(sorted(range(count), key=self.__getitem__), np.int32)


class PackedTexts:
    """End to end in one array. Each has a checksum, because a mapped file can decay after it was verified."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = {key: arrays[key] for key in ("texts", "starts", "checksums")}
        self._data, self._starts, self._checksums = (array.data for array in self.arrays.values())

    @classmethod
    def pack(cls, runs: Iterable[list[bytes]]) -> "PackedTexts":
        data, sizes, checksums = [np.empty(0, np.uint8)], [np.zeros(1, np.int64)], [np.empty(0, np.uint32)]
        for texts in runs:
            data.append(np.frombuffer(b"".join(texts), np.uint8))
            sizes.append(np.fromiter(map(len, texts), np.int64, len(texts)))
            checksums.append(np.fromiter(map(crc32, texts), np.uint32, len(texts)))
        starts = np.concatenate(sizes).cumsum()
        return cls({"texts": np.concatenate(data), "starts": starts, "checksums": np.concatenate(checksums)})

    def take(self, positions: Sequence[int]) -> list[bytes]:
        data, starts, checksums = self._data, self._starts, self._checksums
        texts = [data[starts[position] : starts[position + 1]].tobytes() for position in positions]
        if list(map(crc32, texts)) != [checksums[position] for position in positions]:
            raise DamagedError("a point's id or metadata fails its checksum")
        return texts

    def order(self, count: int) -> NDArray[np.int32]:
        """The positions in order of their texts: a radix sort, since `sorted` would hold the GIL for seconds."""
        data, starts = self.arrays["texts"], self.arrays["starts"]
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
