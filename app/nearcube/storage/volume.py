"""A data folder as the volume of a cluster's node: its lasting name, and one inner data folder for each slot."""

import secrets
from pathlib import Path

from filelock import FileLock

from nearcube.errors import StorageError
from nearcube.storage import disk
from nearcube.storage.folder import FORMAT_FILE, DataFolder, check_folder_format, find_homes

SHARDS = "shards"
# In a slot's folder: the parts of writes across shards that are not finished yet.
PREPARED = "prepared"
NAME_FILE = f"{SHARDS}/volume"
# On the head's volume only.
LIST_FILE = f"{SHARDS}/collections.json"


def is_volume(root: Path) -> bool:
    return (root / NAME_FILE).exists()


def volume_name(root: Path) -> str:
    """The name by which shards find their data again. A folder that has none, being new or wiped, gets a new one."""
    if find_homes(root):
        raise StorageError(f"{root} holds a single server's collections: give the cluster a folder of its own")
    if not (root / FORMAT_FILE).exists():
        DataFolder(root).close()
    check_folder_format(root)
    disk.make_folder(root / SHARDS)
    with FileLock(root / f"{NAME_FILE}.lock"):
        if not is_volume(root):
            disk.write_file(root / NAME_FILE, secrets.token_hex(6))
    return (root / NAME_FILE).read_text(encoding="utf-8").strip()


def slot_folder(root: Path, slot: int) -> Path:
    return root / SHARDS / str(slot)
