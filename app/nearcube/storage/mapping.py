"""Brings a file into memory without keeping a descriptor, of which a process may have as few as 1,024."""

import ctypes
import mmap
import os
import sys
import weakref
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from nearcube.storage.arrays import ALIGNMENT

# The number of maps is limited too, so small files are read.
SMALLEST_MAPPED = 1 << 20


def load(path: Path) -> NDArray[np.uint8]:
    """The file's bytes, aligned for the kernels. They stay readable after the file is removed."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size >= SMALLEST_MAPPED:
            return _map(file, size)
        room = np.empty(size + ALIGNMENT, np.uint8)
        data = room[-room.ctypes.data % ALIGNMENT :][:size]
        return data[: file.readinto(data.data)]


if sys.platform == "win32":

    def _map(file: BinaryIO, size: int) -> NDArray[np.uint8]:
        return np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), np.uint8)

else:
    # Before Python 3.13, `mmap.mmap` keeps a descriptor for as long as the map lasts.
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_ssize_t
    _libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    _libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    _libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]

    class _Map:
        def __init__(self, address: int, size: int) -> None:
            self.__array_interface__ = {"data": (address, True), "shape": (size,), "typestr": "|u1", "version": 3}
            # Background threads may still be reading at exit.
            weakref.finalize(self, _libc.munmap, address, size).atexit = False

    def _map(file: BinaryIO, size: int) -> NDArray[np.uint8]:
        address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
        if address == -1:
            raise OSError(number := ctypes.get_errno(), os.strerror(number), file.name)
        if hasattr(mmap, "MADV_HUGEPAGE"):
            _libc.madvise(address, size, mmap.MADV_HUGEPAGE)  # Only advice, which the kernel may refuse.
        return np.asarray(_Map(address, size))
