"""Backups: one zip file that holds a copy of each collection's database. Index files and keys stay out."""

import re
import shutil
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
from nearcube.storage.volume import LIST_FILE, NAME_FILE, SHARDS

CLUSTER_FILES = (NAME_FILE, LIST_FILE)
_DATABASE = re.compile(rf"({SHARDS}/[0-9]+/)?{COLLECTIONS}/{HOME_PATTERN.pattern}/{re.escape(POINTS_FILE)}")


def back_up(root: Path, target: Path) -> list[str]:
    """Copy a data folder, which a server may be using, to a new file. Returns the collections' names."""
    if not (root / FORMAT_FILE).is_file():
        raise StorageError(f"{root} is not a Nearcube data folder")
    check_folder_format(root)
    if target.exists():
        raise StorageError(f"{target} already exists, and a backup never replaces a file")
    homes = _all_homes(root)
    try:
        with ExitStack() as stack:
            cluster_files = {name: (root / name).read_bytes() for name in CLUSTER_FILES if (root / name).exists()}
            # Every snapshot is taken before the first is copied, so that all show the same moment.
            snapshots = {home: stack.enter_context(closing(_snapshot(home))) for home in homes}
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".nearcube-", dir=target.parent)))
            draft, copy = scratch / "backup.zip", scratch / POINTS_FILE
            draft.touch(mode=0o600)
            with zipfile.ZipFile(draft, "w") as archive:
                archive.writestr(FORMAT_FILE, f"{disk.FORMAT_VERSION}\n")
                for name, content in cluster_files.items():
                    archive.writestr(name, content)
                for home, snapshot in snapshots.items():
                    _copy(snapshot, copy)
                    snapshot.close()
                    archive.write(copy, f"{home.relative_to(root).as_posix()}/{POINTS_FILE}")
                    copy.unlink()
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
                (root / COLLECTIONS).rmdir()
                with folder.building(root / part) as draft:
                    _extract(archive, part, draft)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise StorageError(f"{source} is damaged, or is not a Nearcube backup: {error}") from error
    except OSError as error:
        raise StorageError(f"nothing was restored: {error}") from error
    return _names(_all_homes(root))


def _all_homes(root: Path) -> list[Path]:
    """The folders of a single server's collections, or of a node's shards."""
    return [home for folder in (root, *sorted(root.glob(f"{SHARDS}/*/"))) for home in find_homes(folder).values()]


def _names(homes: list[Path]) -> list[str]:
    return [home.name.partition("@")[0] for home in homes]


def _snapshot(home: Path) -> apsw.Connection:
    connection = connect(home / POINTS_FILE)
    connection.execute("BEGIN; SELECT * FROM collection").fetchall()
    return connection


def _copy(snapshot: apsw.Connection, path: Path) -> None:
    with closing(connect(path, create=True)) as copy:
        copy.pragma("synchronous", "off")  # The archive is flushed instead.
        with copy.backup("main", snapshot, "main") as backup:
            backup.step()


def _extract(archive: zipfile.ZipFile, part: str, folder: Path) -> None:
    """Fill the folder that will be `part` of a data folder."""
    for member in archive.namelist():
        if member == FORMAT_FILE:
            continue
        top, _, rest = member.partition("/")
        if top != part or not (member in CLUSTER_FILES or _DATABASE.fullmatch(member)):
            raise ValueError(f"it holds {member!r}")
        path = folder / rest
        disk.make_folder(path.parent)
        with archive.open(member) as source, path.open("wb") as target:
            shutil.copyfileobj(source, target)
        disk.sync(path)
        disk.sync(path.parent)
