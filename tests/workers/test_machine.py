import math
import os

import pytest

from nearcube.machine import default_workers, memory_limit, usable_cores

GIB = 1 << 30


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Makes the files of a machine with 64 cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr("sys.platform", "linux")

    def make(groups, files):
        paths = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in paths.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return tmp_path

    return make


@pytest.mark.parametrize(
    ("groups", "files", "cores", "workers"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, 16),
        ("0::/", {"cpu.max": "350000 100000"}, 4, 4),
        ("0::/", {"cpu.max": "200000 100000"}, 2, 1),
        ("0::/", {"cpu.max": "20000 100000"}, 1, 1),
        ("0::/", {"memory.max": 3 * GIB}, 64, 3),
        ("0::/", {"memory.max": GIB // 2}, 64, 1),
        ("0::/pod/box", {"pod/cpu.max": "600000 100000", "pod/box/cpu.max": "max 100000"}, 6, 6),
        ("2:cpu,cpuacct:/docker/1\n0::/", {"cpu/cpu.cfs_quota_us": 500000, "cpu/cpu.cfs_period_us": 100000}, 5, 5),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64, 16),
        ("4:memory:/docker/1", {"memory/memory.limit_in_bytes": 4 * GIB}, 64, 4),
    ],
)
def test_container_limits_are_counted(machine, groups, files, cores, workers):
    root = machine(groups, files)
    assert (usable_cores(root), default_workers(root)) == (cores, workers)


def test_a_machine_without_control_groups(machine, tmp_path):
    assert (usable_cores(tmp_path), memory_limit(tmp_path)) == (64, math.inf)
