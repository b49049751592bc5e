"""How much of the machine this process may use, counting a container's limits."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

MOST_DEFAULT_WORKERS = 16
# A worker needs a fraction of this, and the rest is left for the index.
BYTES_PER_DEFAULT_WORKER = 1 << 30


def default_workers(root: Path = Path("/")) -> int:
    """One for each core, as far as the memory allows. Of two cores, one is left for merges, batches and clients."""
    cores = usable_cores(root)
    if sys.platform != "linux" or cores <= 2:
        return 1
    return max(1, int(min(cores, MOST_DEFAULT_WORKERS, memory_limit(root) / BYTES_PER_DEFAULT_WORKER)))


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that the process may run on, or its share of their time if that is less, rounded up."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits(root, "", "cpu.max"), *_limits(root, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])


def memory_limit(root: Path = Path("/")) -> float:
    """The bytes that the process's container allows, or infinity."""
    limits = [*_limits(root, "", "memory.max"), *_limits(root, "memory", "memory.limit_in_bytes")]
    return min([math.inf, *(limit for (limit,) in limits)])


def _limits(root: Path, controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in the files of each control group above the process that sets a limit.

    Version 1 has a tree for each controller, and version 2 has one tree with no name.
    """
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                # A container may be told its whole path, and yet see its own group as the top of the tree.
                own = PurePosixPath(path.lstrip("/"))
                for group in (own, *own.parents):
                    folder = root / "sys/fs/cgroup" / controller / group
                    with suppress(OSError):
                        words = [word for file in files for word in (folder / file).read_text().split()]
                        if all(map(str.isdigit, words)):  # No limit is "max" or -1.
                            yield list(map(int, words))
