"""A shard's segment files. Each is written once under a new name, and counts from the commit that lists it."""

import secrets
from collections.abc import Iterable
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

from nearcube.errors import DamagedError
from nearcube.storage import disk, mapping
from nearcube.storage.arrays import Arrays, pieces, unpack

SEGMENTS = "segments"
# One segment's files by role, such as "ids" or "vectors:title". Each is named CHECKSUM-TAG.KIND.
SegmentFiles = dict[str, str]


def is_cache(name: str) -> bool:
    """Whether a file holds only what can be built again from the others."""
    return name.endswith(".index")


def verified(data: object, name: str) -> Arrays:
    return unpack(data, f"{SEGMENTS}/{name}", bytes.fromhex(name.partition("-")[0]))


def missing(error: FileNotFoundError) -> DamagedError:
    return DamagedError(f"{SEGMENTS}/{Path(error.filename).name} is missing")


class SegmentFolder:
    def __init__(self, home: Path) -> None:
        self.path = home / SEGMENTS

    def write(self, role: str, arrays: Arrays) -> str:
        """Returns the new file's name, which is durable after `sync`."""
        tag, kind = secrets.token_hex(4), role.partition(":")[0]
        draft = self.path / f"{tag}.part"
        with draft.open("wb") as file:
            for piece in pieces(arrays):
                file.write(piece)
        name = f"{piece.hex()}-{tag}.{kind}"
        if not is_cache(name):
            disk.sync(draft)
        draft.replace(self.path / name)
        return name

    def sync(self) -> None:
        disk.sync(self.path)

    def read(self, name: str) -> Arrays:
        """Raises `FileNotFoundError` or `DamagedError`."""
        return verified(mapping.load(self.path / name), name)

    def verify(self, names: Iterable[str]) -> None:
        """Check those of the files that are no cache."""
        try:
            for name in filterfalse(is_cache, names):
                self.read(name)
        except FileNotFoundError as error:
            raise missing(error) from None

    def names(self) -> set[str]:
        return {path.name for path in self.path.glob("*")}

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(OSError):  # A file that stays is removed after the next merge.
                (self.path / name).unlink()
