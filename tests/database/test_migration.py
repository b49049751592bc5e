"""What commit fe06811 stored, in format 1, opens whole."""

import itertools
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import apsw
import numpy as np
import pytest
from databases import contents, fill_disk, nearest, opened, upserting, write
from format1.make import SETTINGS, stored

from nearcube.errors import DamagedError, DiskFullError, StorageError
from nearcube.model.schema import Schema
from nearcube.storage.backup import back_up, restore_backup
from nearcube.storage.folder import FORMAT_FILE, mark_current

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
DATA = Path(__file__).with_name("format1")
EXPECTED = {
    name: {point_id: ({"": vector}, metadata) for point_id, (vector, metadata) in points.items()}
    for name, points in stored().items()
}


def old_folder(root, only=None):
    shutil.unpack_archive(DATA / "folder.zip", root)
    for home in root.glob("collections/*") if only else ():
        if not home.name.startswith(only):
            shutil.rmtree(home)
    return root


def check_whole(root, names=EXPECTED):
    with opened(root) as database:
        assert database.names() == sorted(names)
        for name in names:
            assert database.get(name).schema == Schema.from_dict(SETTINGS[name])
            assert contents(database.get(name)) == EXPECTED[name]
    assert not [*root.rglob("points.db"), *root.rglob("index"), *root.rglob("shard.db.part*")]
    assert (root / "nearcube-format").read_text() == "2\n"


def test_a_folder_opens_whole_and_takes_writes(tmp_path):
    with opened(old_folder(tmp_path)) as database:
        database.load()
        assert not list(tmp_path.rglob("points.db*"))
        songs = database.get("songs")
        songs.optimize()
        assert nearest(songs, EXPECTED["songs"]["7"][0][""], 1) == ["7"]
        assert nearest(songs, [0] * 4, where={"patched": True}) == ["11"]
    check_whole(tmp_path)
    with opened(tmp_path) as database:
        write(database.get("songs"), upserting(["7", "new"], np.zeros((2, 4))))
        assert database.summaries()["songs"].count == len(EXPECTED["songs"]) + 1


def test_a_backup_restores_whole(tmp_path):
    assert restore_backup(DATA / "backup.zip", tmp_path) == sorted(EXPECTED)
    check_whole(tmp_path)


def test_a_folder_that_is_partly_migrated_can_be_backed_up(tmp_path):
    with opened(old_folder(tmp_path / "data")) as database:
        database.get("songs").optimize()
    back_up(tmp_path / "data", tmp_path / "backup.zip")
    held = {Path(name).suffix for name in zipfile.ZipFile(tmp_path / "backup.zip").namelist()}
    assert held == {"", ".db", ".ids", ".metadata", ".vectors"}
    restore_backup(tmp_path / "backup.zip", tmp_path / "restored")
    check_whole(tmp_path / "restored")


def test_a_failure_or_a_crash_at_any_step_of_the_migration_loses_nothing(disk, tmp_path, monkeypatch):
    def unlink_later(path, missing_ok=False):
        disk.before_each()
        unlink(path, missing_ok)

    unlink = Path.unlink
    monkeypatch.setattr(Path, "unlink", unlink_later)
    monkeypatch.setattr("nearcube.shard.merging.FEWEST_TO_SEAL", 1000)
    for fail_at in itertools.chain([None], itertools.count()):
        root, images = old_folder(tmp_path / f"data-{fail_at}", only="songs"), []
        with opened(root) as database:
            disk.reset(fail_at)
            for path in [root, *root.rglob("*")]:
                disk.remember(path)

            def crash(root=root, images=images):
                images.extend(disk.crash(root, root.with_name(f"{root.name}-{len(images)}")))

            if fail_at is None:
                disk.before_each = crash
            try:
                database.get("songs")
            except StorageError:
                crash()
            assert contents(database.get("songs")) == EXPECTED["songs"]
            crash()
            operations = disk.operations
            disk.reset()
        for image in images:
            check_whole(image, ["songs"])
        if fail_at == len(operations):
            break
    assert set(operations) == {"write", "sync", "rename"}


def migrate_on_a_full_disk(root):
    shutil.rmtree(next(old_folder(root / "data").rglob("index")))
    with opened(root / "data") as database:
        database.get("empty")
        database.get("terms")
    apsw.Connection(str(next(root.rglob("points.db")))).wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
    ballast = fill_disk(root)
    with opened(root / "data") as database:
        database.load()
        with pytest.raises(DiskFullError, match="needs room to be migrated"):
            database.get("songs")
        assert contents(database.get("terms")) == EXPECTED["terms"]
        ballast.unlink()
        assert contents(database.get("songs")) == EXPECTED["songs"]
    check_whole(root / "data")


def test_the_migration_waits_for_room_on_a_full_disk(on_small_disk):
    on_small_disk(migrate_on_a_full_disk)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE vectors SET vector = x'0000c07f0000c07f0000c07f0000c07f' WHERE row = 1",
        "DELETE FROM vectors WHERE row = 1",
        "UPDATE points SET metadata = '{\"n\"' WHERE row = 1",
        "UPDATE collection SET settings = replace(settings, 'metric', 'metrib')",
    ],
)
def test_damage_is_not_carried_over(tmp_path, damage):
    file = next(old_folder(tmp_path / "data").glob("collections/songs@*/points.db"))
    apsw.Connection(str(file)).execute(damage)
    with pytest.raises(DamagedError, match="'songs' is damaged"):
        back_up(tmp_path / "data", tmp_path / "backup.zip")
    with opened(tmp_path / "data") as database:
        with pytest.raises(DamagedError, match=r"'songs' is damaged.*points\.db"):
            database.get("songs")
        assert contents(database.get("terms")) == EXPECTED["terms"]
    assert file.exists()


def test_collections_can_be_migrated_at_the_same_time(tmp_path):
    for _ in range(20):
        (tmp_path / FORMAT_FILE).write_text("1\n")
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(mark_current, [tmp_path] * 4))
        assert [path.read_text() for path in tmp_path.iterdir()] == ["2\n"]
