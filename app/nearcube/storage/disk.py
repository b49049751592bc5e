"""The format's version, and the file operations that must survive a power cut."""

import errno
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import apsw

from nearcube.errors import DamagedError, DiskFullError, StorageError

FORMAT_VERSION = 2
DISK_ERRORS = (OSError, apsw.Error)


def check_format(version: int, holder: Path) -> None:
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{holder} is in format {version}, and this release reads formats up to {FORMAT_VERSION}: "
            "upgrade Nearcube to open it. Nothing was changed."
        )


def storage_error(cause: Exception) -> StorageError:
    """Say what one of DISK_ERRORS means to the user."""
    if isinstance(cause, apsw.CorruptError | apsw.NotADBError | apsw.SQLError | UnicodeDecodeError):
        return DamagedError(f"its SQLite file cannot be read: {cause}")
    no_room = isinstance(cause, apsw.FullError) or getattr(cause, "extendedresult", 0) == apsw.SQLITE_IOERR_SHMSIZE
    if no_room or getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return DiskFullError("the disk is full, so the write was refused; writes resume once there is space")
    return StorageError(f"the stored data could not be read or written: {cause}")


def sync(path: Path) -> None:
    """Flush a file's contents, or a folder's list of names."""
    is_folder = path.is_dir()
    if is_folder and sys.platform == "win32":
        return  # Windows cannot open a folder, and journals its names by itself.
    descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep out the other threads and processes that lock this folder. A killed holder's lock is released."""
    import fcntl  # Windows has none, and runs one worker.

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    """Create a folder that only its owner can read, and any missing parents."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        sync(path.parent)


def rename(source: Path, target: Path) -> None:
    """Rename durably, or else leave the old name in place. A target that has been replaced is never left absent."""
    replaces = target.exists()
    os.replace(source, target)
    try:
        for folder in dict.fromkeys([target.parent, source.parent]):
            sync(folder)
    except OSError:
        if not replaces:
            os.replace(target, source)
        raise


def write_file(path: Path, content: str | bytes) -> None:
    """Create a file that only its owner can read, whole or not at all."""
    draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}.part")  # Another thread may write the same file.
    try:
        draft.touch(mode=0o600)
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        sync(draft)
        rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)
