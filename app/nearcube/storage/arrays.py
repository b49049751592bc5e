"""Named arrays as bytes, with a checksum for each: the form of every segment file and log entry.

The arrays come first, each aligned. Then follow a JSON table of them, the table's length, and the table's checksum,
which therefore stands for the whole.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson
import xxhash
from numpy.typing import NDArray

from nearcube.errors import DamagedError

Arrays = dict[str, NDArray[Any]]
ALIGNMENT = 64
WORD = 8


def checksum(data: Any) -> bytes:
    digest = xxhash.xxh3_64()
    digest.update(data)  # Unlike the one-step functions, this gives up the GIL.
    return digest.digest()


def pieces(arrays: Arrays) -> Iterator[bytes | memoryview]:
    """The bytes, in order. The last piece is the checksum."""
    places, offset = {}, 0
    for key, array in arrays.items():
        data = array.reshape(-1).view(np.uint8).data
        places[key] = (array.dtype.str, array.shape, offset, checksum(data).hex())
        padding = -array.nbytes % ALIGNMENT
        # One write for each array lets the kernel cache it in huge pages.
        yield data
        yield bytes(padding)
        offset += array.nbytes + padding
    table = orjson.dumps(places)
    yield table + len(table).to_bytes(WORD, "little")
    yield checksum(table)


def unpack(stored: Any, what: str, expected: bytes | None = None) -> Arrays:
    """Views of the arrays, once all are verified. `what` names the bytes if they are damaged."""
    data = memoryview(stored)
    end = len(data) - 2 * WORD
    table = data[max(end - int.from_bytes(data[end : end + WORD], "little"), 0) : end]
    if end < 0 or checksum(table) != data[-WORD:] or expected not in (None, bytes(data[-WORD:])):
        raise DamagedError(f"{what} fails its checksum")
    arrays = {}
    for key, (dtype, shape, offset, digest) in orjson.loads(table).items():
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if checksum(data[offset : offset + size]).hex() != digest:
            raise DamagedError(f"{what} fails the checksum of its {key}")
        arrays[key] = np.ndarray(shape, dtype, data, offset)
    return arrays
