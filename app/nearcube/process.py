"""Process-wide settings that suit a server, and that a library should not impose."""

import ctypes
import gc
import platform
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

OPEN_FILES = 65_536
TRIM_SECONDS = 2
M_ARENA_MAX = -8


def tune() -> None:
    # A search gives up the GIL several times, and would wait the default 5 ms for it behind any busy thread.
    sys.setswitchinterval(0.0001)
    gc.set_threshold(20_000)
    if sys.platform != "win32":
        _allow_more_files()
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_ARENA_MAX, 1)  # Trimming does not reach the ends of the threads' own arenas.
        threading.Thread(target=_keep_trimming, args=[libc.malloc_trim], name="nearcube-trim", daemon=True).start()


if sys.platform != "win32":
    import resource

    def _allow_more_files() -> None:
        """Each collection keeps several files open, and the usual soft limit is 256 or 1,024."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _keep_trimming(trim: Callable[[int], int]) -> None:
    """glibc would keep hundreds of megabytes that large requests and merges have freed."""
    while True:
        time.sleep(TRIM_SECONDS)
        trim(0)
