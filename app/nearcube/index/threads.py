"""Spreads a job over the cores. Kernels release the GIL, so plain threads do."""

import functools
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

from nearcube.machine import usable_cores

CORES = usable_cores()
# A thread may set a test for when its jobs should leave one core to others.
SPARE_A_CORE: ContextVar[Callable[[], bool]] = ContextVar("spare_a_core", default=lambda: False)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    # One for each process, since threads do not survive a fork.
    return ThreadPoolExecutor(CORES, thread_name_prefix="nearcube")


def give_way() -> None:
    """Between the steps of a thread that spares a core, let the searches that have queued behind it catch up."""
    if SPARE_A_CORE.get()():
        time.sleep(0.001)


def in_parallel(work: Callable[[int, int], object], size: int, piece: int, threads: int = CORES) -> None:
    """Call `work(first, last)` on consecutive pieces of `range(size)`."""
    starts = iter(range(0, size, piece))

    def take_pieces() -> None:
        for first in starts:
            work(first, min(first + piece, size))
            give_way()

    pieces, cores = -(-size // piece), CORES - SPARE_A_CORE.get()()
    helpers = [_pool(os.getpid()).submit(take_pieces) for _ in range(min(threads, cores, pieces) - 1)]
    # The caller works too, so that it never waits for a pool that is busy with another job.
    try:
        take_pieces()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
