"""Index files: a memory-mapped cache, which can always be rebuilt from the stored points.

A file is its arrays, each aligned, then a JSON table of them, the table's length, and a checksum of all that.
Nothing is flushed: a file that a power cut tore fails its checksum.
"""

import json
import logging
import mmap
import os
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from nearcube.storage.points import PointStore

Arrays = dict[str, NDArray[Any]]
ALIGNMENT = 64
WORD = 8

log = logging.getLogger(__name__)


class FileShelf:
    """Of the processes that share the files, only their `owner` writes or removes any."""

    def __init__(self, home: Path, store: PointStore, *, owner: bool = True) -> None:
        self._folder = home / "index"
        self.owner = owner
        self._store = store

    def put(self, name: str, arrays: Arrays) -> Arrays:
        """Write the arrays and return maps of them, or the arrays themselves if the disk refuses."""
        path, draft = self._path(name), self._folder / f"{name}.part"
        try:
            self._folder.mkdir(exist_ok=True)
            checksum = xxhash.xxh3_64()
            with draft.open("wb") as file:
                for piece in self._pieces(arrays):
                    checksum.update(piece)
                    file.write(piece)
                file.write(checksum.digest())
            os.replace(draft, path)
            return self._unpack(_map(path))
        except OSError as error:
            log.warning("An index file could not be written, so that part stays in memory: %s", error)
            _remove(draft)
            return arrays

    def drop(self, name: str) -> None:
        _remove(self._path(name))

    def names(self) -> set[str]:
        return {path.stem for path in self._folder.glob("*.segment")}

    def load(self, but: Container[str] = ()) -> dict[str, Arrays]:
        """Map every sound file, by name, and remove the others."""
        for draft in self._folder.glob("*.part") if self.owner else ():
            _remove(draft)
        found = {}
        for path in sorted(self._path(name) for name in self.names() if name not in but):
            try:
                data = _map(path)
                if xxhash.xxh3_64_digest(data[:-WORD]) != data[-WORD:]:
                    raise ValueError("its checksum is wrong")
                found[path.stem] = self._unpack(data)
            except (OSError, ValueError) as error:
                if self.owner:
                    log.warning("Rebuilding %s from the stored points: %s", path, error)
                    _remove(path)
        return found

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.segment"

    def _pieces(self, arrays: Arrays) -> Iterator[bytes | memoryview]:
        places, offset = {}, 0
        for key, array in arrays.items():
            places[key] = (array.dtype.str, array.shape, offset)
            padding = -array.nbytes % ALIGNMENT
            # One write for each array lets the kernel cache it in huge pages.
            yield array.reshape(-1).view(np.uint8).data
            yield bytes(padding)
            offset += array.nbytes + padding
        table = json.dumps({"arrays": places, "next_row": self._store.next_row}).encode()
        yield table + len(table).to_bytes(WORD, "little")

    def _unpack(self, data: memoryview) -> Arrays:
        end = len(data) - 2 * WORD
        table = json.loads(bytes(data[end - int.from_bytes(data[end : end + WORD], "little") : end]))
        if table["next_row"] > self._store.next_row and table["next_row"] > self._store.progress()[0]:
            raise ValueError("it is newer than they are")  # An older points.db was copied in.
        return {key: np.ndarray(shape, dtype, data, offset) for key, (dtype, shape, offset) in table["arrays"].items()}


def _map(path: Path) -> memoryview:
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # Only advice, which a kernel without huge pages refuses.
            mapped.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(mapped)


def _remove(path: Path) -> None:
    # A file that stays is harmless: the next start sees that it is not needed.
    with suppress(OSError):
        path.unlink()
