"""Backups: one zip file that holds a copy of each collection's database. Index files and keys stay out."""

import tempfile
import zipfile
import zlib
from contextlib import ExitStack, closing
from pathlib import Path

import apsw

from nearcube.errors import StorageError
from nearcube.storage import disk
from nearcube.storage.database import connect
from nearcube.storage.folder import (
    COLLECTIONS,
    FORMAT_FILE,
    HOME_PATTERN,
    DataFolder,
    check_folder_format,
    find_homes,
)
from nearcube.storage.points import POINTS_FILE


def back_up(root: Path, target: Path) -> list[str]:
    """Copy a data folder, which a server may be using, to a new file. Returns the collections' names."""
    if not (root / FORMAT_FILE).is_file():
        raise StorageError(f"{root} is not a Nearcube data folder")
    check_folder_format(root)
    if target.exists():
        raise StorageError(f"{target} already exists, and a backup never replaces a file")
    homes = find_homes(root)
    try:
        with ExitStack() as stack:
            # Every snapshot is taken before the first is copied, so that all show the same moment.
            snapshots = {home: stack.enter_context(closing(_snapshot(home))) for home in homes.values()}
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".nearcube-", dir=target.parent)))
            draft, copy = scratch / "backup.zip", scratch / POINTS_FILE
            draft.touch(mode=0o600)
            with zipfile.ZipFile(draft, "w") as archive:
                archive.writestr(FORMAT_FILE, f"{disk.FORMAT_VERSION}\n")
                for home, snapshot in snapshots.items():
                    _copy(snapshot, copy)
                    snapshot.close()
                    archive.write(copy, f"{home.name}/{POINTS_FILE}")
                    copy.unlink()
            disk.sync(draft)
            disk.rename(draft, target)
    except disk.DISK_ERRORS as error:
        raise StorageError(f"no backup was made at {target}: {error}") from error
    return list(homes)


def restore_backup(source: Path, root: Path) -> list[str]:
    """Fill a data folder that has no collections from a backup, whole or not at all. Returns their names."""
    try:
        with zipfile.ZipFile(source) as archive:
            disk.check_format(int(archive.read(FORMAT_FILE)), source)
            with closing(DataFolder(root)) as folder:
                if find_homes(root):
                    raise StorageError(f"{root} already holds collections: restore into a new folder")
                (root / COLLECTIONS).rmdir()
                with folder.building(root / COLLECTIONS) as draft:
                    _extract(archive, draft)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise StorageError(f"{source} is damaged, or is not a Nearcube backup: {error}") from error
    except OSError as error:
        raise StorageError(f"nothing was restored: {error}") from error
    return list(find_homes(root))


def _snapshot(home: Path) -> apsw.Connection:
    connection = connect(home / POINTS_FILE)
    connection.execute("BEGIN; SELECT * FROM collection").fetchall()
    return connection


def _copy(snapshot: apsw.Connection, path: Path) -> None:
    with closing(connect(path, create=True)) as copy:
        copy.pragma("synchronous", "off")  # The archive is flushed instead.
        with copy.backup("main", snapshot, "main") as backup:
            backup.step()


def _extract(archive: zipfile.ZipFile, folder: Path) -> None:
    for member in archive.namelist():
        if member == FORMAT_FILE:
            continue
        home, _, file = member.partition("/")
        if file != POINTS_FILE or not HOME_PATTERN.fullmatch(home):
            raise ValueError(f"it holds {member!r}")
        disk.sync(Path(archive.extract(member, folder)))
        disk.sync(folder / home)
