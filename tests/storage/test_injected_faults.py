"""Fails each write, sync and rename in turn, then checks what a restart, and a power cut, would find."""

import errno
import itertools
import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import apsw
import numpy as np
import pytest

from nearcube.collection.catalog import Catalog
from nearcube.collection.records import Include, Search, Settings
from nearcube.errors import NotFoundError, StorageError
from nearcube.model.filters import parse_filter
from nearcube.storage import database
from nearcube.storage.folder import DataFolder
from nearcube.storage.shelf import FileShelf


class Disk(apsw.VFS):
    """Stands under SQLite and `os`. It counts operations, fails a chosen one, and remembers what was synced."""

    def __init__(self):
        super().__init__("faulty", base="", makedefault=True)
        self.held = {}
        self.reset()

    def reset(self, fail_at=None):
        while self.held:
            os.close(self.held.popitem()[1])
        self.fail_at = fail_at
        self.operations = []
        self.synced = {}

    def operate(self, kind, error):
        self.operations.append(kind)
        if len(self.operations) - 1 == self.fail_at:
            raise error

    def identify(self, path):
        # The file is held open, because the number of a deleted one would be given to the next.
        if (inode := path.stat().st_ino) not in self.held:
            self.held[inode] = os.open(path, os.O_PATH)
        return inode

    def remember(self, path):
        if path.is_dir():
            self.synced[self.identify(path)] = {child.name: self.identify(child) for child in path.iterdir()}
            for child in filter(Path.is_dir, path.iterdir()):
                self.synced.setdefault(self.identify(child), {})
        else:
            self.synced[self.identify(path)] = path.read_bytes()

    def after_power_cut(self, inode, target):
        """Write out only the names and contents that were synced."""
        content = self.synced.get(inode, b"")
        if isinstance(content, bytes):
            target.write_bytes(content)
            return
        target.mkdir()
        for name, child in content.items():
            self.after_power_cut(child, target / name)

    def xOpen(self, name, flags):
        return DiskFile(self, name, flags)


class DiskFile(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        super().__init__("unix", name, flags)
        self.disk = disk
        self.path = Path(name if isinstance(name, str) else name.filename())

    def xWrite(self, data, offset):
        self.disk.operate("write", apsw.FullError())
        super().xWrite(data, offset)

    def xTruncate(self, size):
        self.disk.operate("write", apsw.IOError())
        super().xTruncate(size)

    def xSync(self, flags):
        self.disk.operate("sync", apsw.IOError())
        self.disk.remember(self.path)
        self.disk.remember(self.path.parent)  # SQLite syncs the folder of a journal that it has made.


@pytest.fixture
def disk(monkeypatch):
    disk, replace = Disk(), os.replace

    def failing_replace(source, target):
        disk.operate("rename", OSError(errno.EIO, "injected"))
        replace(source, target)

    def failing_sync(descriptor):
        disk.operate("sync", OSError(errno.EIO, "injected"))
        disk.remember(Path(f"/proc/self/fd/{descriptor}").resolve())

    monkeypatch.setattr(os, "replace", failing_replace)
    monkeypatch.setattr(os, "fsync", failing_sync)
    monkeypatch.setattr(database, "WAL_BYTES", 8 * database.PAGE_BYTES)  # Checkpoints come between the commits.
    yield disk
    disk.reset()
    disk.unregister()


def upsert(version, *ids):
    vectors, metadata = np.full((len(ids), 2), version, np.float32), [{"v": version}] * len(ids)
    return (
        lambda catalog: catalog.get("c").upsert(ids, vectors, metadata).result(),
        lambda state: state | dict.fromkeys(ids, version),
    )


# Each is an operation, and what it does to the state: each point's version, or None for no collection.
STEPS = [
    (lambda catalog: catalog.create("c", Settings(2, "l2")), lambda state: {}),
    upsert(1, "a", "b", "c"),
    upsert(2, "c", "d"),
    (lambda catalog: catalog.get("c").patch("a", {"v": 3}).result(), lambda state: state | {"a": 3}),
    (lambda catalog: catalog.get("c").delete(["b"]).result(), lambda state: {"a": 3, "c": 2, "d": 2}),
    (lambda catalog: catalog.get("c").delete_matching(parse_filter({"v": 2})), lambda state: {"a": 3}),
    (lambda catalog: catalog.drop("c"), lambda state: None),
]


def state_of(catalog):
    if "c" not in catalog.names():
        return None
    collection = catalog.get("c")
    points = collection.page("", 100, None, Include())[0]
    assert sorted(collection.search(np.zeros(2, np.float32), Search(100)).points.ids) == points.ids
    return {json.loads(i): json.loads(m)["v"] for i, m in zip(points.ids, points.metadata, strict=True)}


def opened(root):
    catalog = Catalog(DataFolder(root))
    catalog.load()
    return closing(catalog)


def run_steps(disk, root, fail_at, crashes):
    """Run the steps, retrying the one that fails. Returns images of the folder, each with the states it may hold."""
    root.mkdir()
    disk.reset(fail_at)
    try:
        started = opened(root)
    except StorageError:
        started = opened(root)
    images, state = [], None

    def crash(*allowed):
        killed, cut = (crashes / f"{fail_at}-{len(images)}-{how}" for how in ("killed", "cut"))
        shutil.copytree(root, killed)
        disk.after_power_cut(disk.identify(root), cut)
        images.extend([(killed, allowed), (cut, allowed)])

    with started as catalog:
        for operation, effect in STEPS:
            before = len(disk.operations)
            try:
                operation(catalog)
            except StorageError:
                # A refused write is not seen now. A crash may bring it back, but only whole.
                crash(state, effect(state))
                assert state is None or state_of(catalog) == state
                operation(catalog)
            state = effect(state)
            assert state_of(catalog) == state
            if fail_at is None or before <= fail_at < len(disk.operations):
                crash(state)
    return images


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="finds a descriptor's file through /proc")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_failure_at_any_write_sync_or_rename_loses_nothing(disk, tmp_path):
    for fail_at in itertools.chain([None], itertools.count()):
        images = run_steps(disk, tmp_path / f"data-{fail_at}", fail_at, tmp_path)
        operations = disk.operations
        disk.reset()
        for image, allowed in images:
            with opened(image) as catalog:
                assert state_of(catalog) in allowed, image.name
            shutil.rmtree(image)
        if fail_at == len(operations):
            break
    assert set(operations) == {"write", "sync", "rename"}


@pytest.mark.parametrize("fault", ["write", "rename"])
def test_an_index_file_that_cannot_be_written_costs_nothing(tmp_path, monkeypatch, rng, caplog, fault):
    def fail(*_):
        raise OSError(errno.ENOSPC, "injected")

    def torn(shelf, arrays):
        yield b"half a file"
        fail()

    vectors = rng.normal(size=(20_000, 8)).astype(np.float32)
    with opened(tmp_path) as catalog, monkeypatch.context() as patch:
        catalog.create("c", Settings(8, "l2"))
        patch.setattr(*((FileShelf, "_pieces", torn) if fault == "write" else (os, "replace", fail)))
        catalog.get("c").upsert([str(n) for n in range(20_000)], vectors, [None] * 20_000).result()
        catalog.get("c").optimize()
        assert catalog.get("c").search(vectors[5], Search(1)).points.ids == [b'"5"']
        assert "stays in memory" in caplog.text
        assert not list(tmp_path.glob("collections/*/index/*"))
    with opened(tmp_path) as catalog:
        assert len(catalog.get("c")) == 20_000


def test_writes_that_wait_together_share_a_commit(disk, tmp_path):
    with opened(tmp_path) as catalog:
        catalog.create("c", Settings(2, "l2"))
        collection, vector = catalog.get("c"), np.ones((1, 2), np.float32)
        disk.reset()
        queued = [collection.upsert([str(n)], vector, [None]) for n in range(500)]
        refused = collection.patch("missing", {})
        assert [write.result() for write in queued] == [1] * 500
        assert isinstance(refused.exception(), NotFoundError)
        assert 0 < disk.operations.count("sync") < 250
