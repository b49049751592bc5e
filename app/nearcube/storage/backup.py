"""Backups: one zip file that holds each collection's log and segments. Index files and keys stay out."""

import re
import shutil
import tempfile
import time
import zipfile
import zlib
from collections import deque
from contextlib import closing
from pathlib import Path

import apsw

from nearcube.errors import DamagedError, StorageError
from nearcube.storage import disk, mapping
from nearcube.storage.connections import connect, connect_to_read
from nearcube.storage.folder import (
    COLLECTIONS,
    FORMAT_FILE,
    HOME_PATTERN,
    DataFolder,
    check_folder_format,
    find_homes,
    mark_current,
)
from nearcube.storage.log import LOG_FILE, transaction
from nearcube.storage.migration import OLD_FILE, is_old, read_old
from nearcube.storage.segments import SEGMENTS, is_cache, missing, verified
from nearcube.storage.volume import LIST_FILE, NAME_FILE, PREPARED, SHARDS

CLUSTER_FILES = (NAME_FILE, LIST_FILE)
PREPARED_SECONDS = 5.0
_FILE = rf"{re.escape(LOG_FILE)}|{re.escape(OLD_FILE)}|{SEGMENTS}/[0-9a-f-]+\.[a-z]+"
_MEMBER = re.compile(rf"({SHARDS}/[0-9]+/)?{COLLECTIONS}/{HOME_PATTERN.pattern}/({_FILE})")


def back_up(root: Path, target: Path) -> list[str]:
    """Verify a data folder, which a server may be using, and copy it to a new file. Returns the collections' names."""
    if not (root / FORMAT_FILE).is_file():
        raise StorageError(f"{root} is not a Nearcube data folder")
    check_folder_format(root)
    if target.exists():
        raise StorageError(f"{target} already exists, and a backup never replaces a file")
    _await_prepared_writes(root)
    try:
        with tempfile.TemporaryDirectory(prefix=".nearcube-", dir=target.parent) as scratch:
            draft = Path(scratch, "backup.zip")
            draft.touch(mode=0o600)
            with zipfile.ZipFile(draft, "w") as archive:
                archive.writestr(FORMAT_FILE, f"{disk.FORMAT_VERSION}\n")
                for name in CLUSTER_FILES:
                    if (root / name).exists():
                        archive.writestr(name, (root / name).read_bytes())
                homes = [home for home in _all_homes(root) if _add(archive, root, home, Path(scratch, LOG_FILE))]
            disk.sync(draft)
            disk.rename(draft, target)
    except disk.DISK_ERRORS as error:
        raise StorageError(f"no backup was made at {target}: {error}") from error
    return _names(homes)


def restore_backup(source: Path, root: Path) -> list[str]:
    """Fill a data folder that has no collections from a backup, whole or not at all. Returns their names."""
    try:
        with zipfile.ZipFile(source) as archive:
            disk.check_format(int(archive.read(FORMAT_FILE)), source)
            with closing(DataFolder(root)) as folder:
                if find_homes(root) or (root / SHARDS).exists():
                    raise StorageError(f"{root} already holds collections: restore into a new folder")
                part = SHARDS if NAME_FILE in archive.namelist() else COLLECTIONS
                mark_current(root)
                (root / COLLECTIONS).rmdir()
                with folder.building(root / part) as draft:
                    _extract(archive, part, draft)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise StorageError(f"{source} is damaged, or is not a Nearcube backup: {error}") from error
    except OSError as error:
        raise StorageError(f"nothing was restored: {error}") from error
    return _names(_all_homes(root))


def _await_prepared_writes(root: Path) -> None:
    """Other shards may have committed such a write, so a copy without this shard's part would hold half of it."""
    deadline = time.monotonic() + PREPARED_SECONDS
    for part in root.glob(f"{SHARDS}/*/{PREPARED}/*"):
        while part.suffix != ".part" and part.exists():
            if time.monotonic() > deadline:
                raise StorageError(
                    f"no backup was made: a write across shards is unfinished on {part.name}. "
                    "Start the cluster and read that collection, which finishes it"
                )
            time.sleep(0.01)


def _all_homes(root: Path) -> list[Path]:
    """The folders of a single server's collections, or of a node's shards."""
    return [home for folder in (root, *sorted(root.glob(f"{SHARDS}/*/"))) for home in find_homes(folder).values()]


def _names(homes: list[Path]) -> list[str]:
    return [home.name.partition("@")[0] for home in homes]


def _add(archive: zipfile.ZipFile, root: Path, home: Path, copy: Path) -> bool:
    """Add one collection, unless it has just been deleted."""
    try:
        database, files = _copy_old(home, copy) if is_old(home) and not (home / LOG_FILE).exists() else _pin(home, copy)
        for name, data in files.items():
            verified(data, name)
    except (DamagedError, UnicodeDecodeError, *disk.DISK_ERRORS) as error:
        copy.unlink(missing_ok=True)
        if not home.exists():
            return False
        cause = error if isinstance(error, DamagedError) else disk.storage_error(error)
        if isinstance(cause, DamagedError):
            [name] = _names([home])
            raise DamagedError(f"no backup was made, since collection {name!r} is damaged: {cause}") from None
        raise
    prefix = home.relative_to(root).as_posix()
    archive.write(copy, f"{prefix}/{database}")
    copy.unlink()
    for name, data in files.items():
        with archive.open(f"{prefix}/{SEGMENTS}/{name}", "w", force_zip64=True) as member:
            member.write(data)
    return True


def _pin(home: Path, copy: Path) -> tuple[str, dict[str, memoryview]]:
    """Copy the log as of one commit, and map the files that it lists before a merge can remove them."""
    failed_at = None
    with closing(connect_to_read(home / LOG_FILE)) as connection:
        while True:
            with transaction(connection, writes=False) as log:
                names = sorted(name for name in log.state.files if not is_cache(name))
                try:
                    files = {name: mapping.load(home / SEGMENTS / name).data for name in names}
                except FileNotFoundError as error:
                    if failed_at == log.state.sequence:
                        raise missing(error) from None
                    failed_at = log.state.sequence
                    continue
                deque(log.additions(log.schema(), 0), maxlen=0)
                log.edits(0)
                log.check_whole()
                _copy_database(connection, copy)
                return LOG_FILE, files


def _copy_old(home: Path, copy: Path) -> tuple[str, dict[str, memoryview]]:
    """A collection that no server has migrated yet is backed up as it is."""
    with closing(connect_to_read(home / OLD_FILE)) as connection:
        connection.execute("BEGIN")
        deque(read_old(connection)[1], maxlen=0)
        _copy_database(connection, copy)
    return OLD_FILE, {}


def _copy_database(source: apsw.Connection, path: Path) -> None:
    with closing(connect(path, create=True)) as copy:
        copy.pragma("synchronous", "off")  # The archive is flushed instead.
        with copy.backup("main", source, "main") as backup:
            backup.step()
        copy.execute("PRAGMA incremental_vacuum").fetchall()


def _extract(archive: zipfile.ZipFile, part: str, folder: Path) -> None:
    """Fill the folder that will be `part` of a data folder."""
    for member in archive.namelist():
        if member == FORMAT_FILE:
            continue
        top, _, rest = member.partition("/")
        if top != part or not (member in CLUSTER_FILES or _MEMBER.fullmatch(member)):
            raise ValueError(f"it holds {member!r}")
        path = folder / rest
        disk.make_folder(path.parent / SEGMENTS if path.name == LOG_FILE else path.parent)
        with archive.open(member) as source, path.open("wb") as target:
            shutil.copyfileobj(source, target)
        disk.sync(path)
        disk.sync(path.parent)
