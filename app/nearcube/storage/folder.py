"""The data folder: its version, its lock, and one subfolder for each collection."""

import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from nearcube.errors import StorageError
from nearcube.model.ids import NAME_PATTERN
from nearcube.storage import disk

# The random tag keeps "Songs" and "songs" apart on file systems that ignore case.
HOME_PATTERN = re.compile(rf"({NAME_PATTERN})@[0-9a-f]{{12}}")
FORMAT_FILE = "nearcube-format"
COLLECTIONS = "collections"
SCRATCH = "nearcube-scratch"
WORKER_EXIT_SECONDS = 30


def check_folder_format(root: Path) -> None:
    marker = root / FORMAT_FILE
    try:
        disk.check_format(int(marker.read_bytes()), root)
    except ValueError:
        raise StorageError(f"{marker} should hold the number of the folder's format") from None


def mark_current(root: Path) -> None:
    """Keep earlier releases out of a data folder, before it gets something that they cannot read."""
    marker = root / FORMAT_FILE
    if int(marker.read_bytes()) < disk.FORMAT_VERSION:
        disk.write_file(marker, f"{disk.FORMAT_VERSION}\n")


def find_homes(root: Path) -> dict[str, Path]:
    """The folder of each collection, by the collection's name."""
    paths = sorted(root.glob(f"{COLLECTIONS}/*"))
    return {match[1]: path for path in paths if (match := HOME_PATTERN.fullmatch(path.name))}


class DataFolder:
    """Sole use of a data folder, which is created if need be, until `close`."""

    def __init__(self, root: Path) -> None:
        self.root = root = root.absolute()
        self._scratch = root / SCRATCH
        self._lock = FileLock(root / "nearcube-lock", thread_local=False)
        is_new = not (root / FORMAT_FILE).exists()
        if not is_new:
            check_folder_format(root)
        try:
            disk.make_folder(root)
            self._lock.acquire(blocking=False)
            if is_new:
                disk.write_file(root / FORMAT_FILE, f"{disk.FORMAT_VERSION}\n")
            for folder in (root / COLLECTIONS, self._scratch):
                folder.mkdir(mode=0o700, exist_ok=True)
            disk.sync(root)
            for worker in self._scratch.glob("*.lock"):
                with FileLock(worker, WORKER_EXIT_SECONDS):  # Those of a killed server take a moment to notice.
                    pass
            for leftover in self._scratch.iterdir():
                shutil.rmtree(leftover, ignore_errors=True)
        except Timeout:
            raise StorageError(f"another Nearcube process is using {root}: stop it, or pick another folder") from None
        except OSError as error:
            self.close()
            raise StorageError(f"{root} cannot be used as a data folder: {error}") from error

    def new_home(self, name: str) -> Path:
        """An unused path for a collection's folder."""
        home = f"{name}@{secrets.token_hex(6)}"
        if not HOME_PATTERN.fullmatch(home):
            raise StorageError(f"{name!r} is not a valid collection name")
        return self.root / COLLECTIONS / home

    @contextmanager
    def building(self, target: Path) -> Iterator[Path]:
        """Lend an empty folder, which becomes `target` in one durable step if the block succeeds."""
        with self._scratch_path() as draft:
            draft.mkdir(mode=0o700)
            yield draft
            disk.sync(draft)
            disk.rename(draft, target)

    def remove(self, home: Path) -> None:
        """Remove a folder in one durable step."""
        with self._scratch_path() as doomed:
            disk.rename(home, doomed)

    def lasting_key(self) -> tuple[str, Path]:
        """The API key that is kept in this folder, made on first use, and its file."""
        path = self.root / "api-key"
        if not path.exists():
            disk.write_file(path, f"{secrets.token_urlsafe(32)}\n")
        key = path.read_text(encoding="utf-8-sig").strip()
        if not key:
            raise StorageError(f"{path} is empty: put a key in it, or delete it to have one made")
        return key, path

    def close(self) -> None:
        self._lock.release()

    @contextmanager
    def _scratch_path(self) -> Iterator[Path]:
        path = self._scratch / secrets.token_hex(8)
        try:
            yield path
        except disk.DISK_ERRORS as error:
            raise disk.storage_error(error) from error
        finally:
            shutil.rmtree(path, ignore_errors=True)


class WorkerFolder(DataFolder):
    """A worker's share of a data folder that its supervisor holds."""

    def __init__(self, root: Path, number: int) -> None:
        self.root, self._scratch = root, root / SCRATCH
        self._lock = FileLock(self._scratch / f"worker-{number}.lock", thread_local=False)
        self._lock.acquire()
