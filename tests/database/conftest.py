import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import apsw
import pytest

from nearcube.shard import merger
from nearcube.storage import connections, segments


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
        self.before_each = lambda: None
        self.operations = []
        self.synced = {}

    def operate(self, kind, error):
        self.before_each()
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

    def crash(self, root, target):
        """The folders that a kill, and a power cut, would leave now."""
        target.mkdir()
        shutil.copytree(root, target / "killed")
        self.after_power_cut(self.identify(root), target / "cut")
        return list(target.iterdir())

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
def merges_on_request(monkeypatch):
    """After a write or a failure, merges wait for `optimize`."""
    for name in ("QUIET_SECONDS", "BUSY_SECONDS", "FIRST_RETRY_SECONDS"):
        monkeypatch.setattr(merger, name, 3600)


@pytest.fixture
def disk(monkeypatch, merges_on_request):
    if not Path("/proc/self/fd").exists():
        pytest.skip("finds a descriptor's file through /proc")
    disk, replace, pieces = Disk(), os.replace, segments.pieces

    def failing_replace(source, target):
        disk.operate("rename", OSError(errno.EIO, "injected"))
        replace(source, target)

    def failing_sync(descriptor):
        disk.operate("sync", OSError(errno.EIO, "injected"))
        disk.remember(Path(f"/proc/self/fd/{descriptor}").resolve())

    def failing_pieces(arrays):
        first, *rest = pieces(arrays)
        yield first
        disk.operate("write", OSError(errno.ENOSPC, "injected"))
        yield from rest

    monkeypatch.setattr(os, "replace", failing_replace)
    monkeypatch.setattr(os, "fsync", failing_sync)
    monkeypatch.setattr(segments, "pieces", failing_pieces)
    monkeypatch.setattr(connections, "WAL_BYTES", 8 * connections.PAGE_BYTES)  # Checkpoints come between the commits.
    monkeypatch.setattr(connections, "IDLE_SECONDS", 3600)
    yield disk
    disk.reset()
    disk.unregister()


@pytest.fixture
def on_small_disk(tmp_path):
    """Runs a test module's function in a process of its own, with the path of a 4 MB disk that only it sees."""
    launcher = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m none "$0" && exec "$@"', str(tmp_path)]
    if subprocess.run(["env", *launcher, "true"], capture_output=True).returncode:
        pytest.skip("this system does not let a process mount a small disk of its own")

    def run(function):
        here = Path(__file__).parent
        program = f"import sys, pathlib; sys.path += {[str(here), str(here.parent)]}; import {function.__module__} as m"
        program += f"; m.{function.__name__}(pathlib.Path(sys.argv[1]))"
        result = subprocess.run([*launcher, sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    return run
