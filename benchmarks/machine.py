"""What a timed run needs to know about, and set on, the machine."""

import ctypes
import gc
import os
import platform
import re
import signal
from datetime import UTC, datetime
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
CORES = psutil.cpu_count()


def stamp() -> dict[str, str]:
    """Where and when a measurement is made."""
    facts = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", facts)
    vectors = ", AVX-512" if "avx512bw" in facts else ", AVX2" if "avx2" in facts else ""
    name = model[1] if model else platform.machine()
    return {"machine": f"{name}{vectors}, {CORES} cores", "date": f"{datetime.now(UTC):%F %R}"}


def timed_environment(**extra: str) -> dict[str, str]:
    """This environment, without settings that hold BLAS back from the CPU's best kernels."""
    kept = {name: value for name, value in os.environ.items() if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    return kept | extra


def resident_megabytes() -> float:
    """This process's resident memory, once what it has freed is back with the system."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return psutil.Process().memory_info().rss / 1e6


def peak_megabytes() -> float:
    # Not getrusage, which starts from the parent's peak.
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def unwind_on_sigterm() -> None:
    """Treat SIGTERM as Ctrl-C, so that the processes started for a benchmark end with it."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
