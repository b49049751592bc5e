"""Files that hold one matrix: .npy, .fvecs and ann-benchmarks' HDF5."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearcube.errors import InvalidInputError
from nearcube.extras import needs_extra
from nearcube.files.source import Batch, ReadOptions, RowError, Source, batch_rows
from nearcube.settings import MAX_DIM

_METRICS = {"euclidean": "l2", "l2": "l2", "angular": "cosine", "cosine": "cosine", "dot": "dot", "ip": "dot"}


def _matrix_source(matrix: Any, read: Callable[[slice], NDArray[Any]]) -> Source:
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiu":
        raise InvalidInputError(f"it should hold numbers, one vector a row, and holds {matrix.dtype} {matrix.shape}")
    rows, stride = range(len(matrix)), batch_rows(matrix.shape[1])
    spans = (slice(start, start + stride) for start in rows[::stride])
    return Source((Batch(rows[span], None, {"": read(span)}, None) for span in spans), "row", len(rows))


def read_npy(path: Path, options: ReadOptions) -> Source:
    def mapped() -> NDArray[Any]:
        try:
            return np.asarray(np.lib.format.open_memmap(path, "r"))
        except ValueError as error:
            raise InvalidInputError(f"it is cut short, or not a .npy file of numbers ({error})") from None

    # Mapped afresh for each batch, so that pages already sent leave the process's memory.
    return _matrix_source(mapped(), lambda span: mapped()[span])


def read_hdf5(path: Path, options: ReadOptions) -> Source:
    with needs_extra("files", "h5py"):
        import h5py

    file = h5py.File(path)
    names = [name for name, member in file.items() if isinstance(member, h5py.Dataset)]
    name = options.vector_column or (names[0] if len(names) == 1 else "train")
    if not isinstance(matrix := file.get(name), h5py.Dataset):
        raise InvalidInputError(f"it has no data set {name!r}; choose among {names} with --vector-column")
    source = _matrix_source(matrix, matrix.__getitem__)
    if (distance := file.attrs.get("distance")) is not None:
        distance = distance.decode() if isinstance(distance, bytes) else str(distance)
        source.settings["metric"] = _METRICS.get(distance, distance)
    return source


def read_fvecs(path: Path, options: ReadOptions) -> Source:
    """Each row is its length, as an int32, and then that many float32."""
    first = np.fromfile(path, "<i4", 1)
    if not len(first) or not 1 <= first[0] <= MAX_DIM:
        raise InvalidInputError(f"a .fvecs file should start with its dimension, from 1 to {MAX_DIM:,}")
    dim = int(first[0])
    layout = np.dtype([("dim", "<i4"), ("vector", "<f4", (dim,))])
    total, spare_bytes = divmod(path.stat().st_size, layout.itemsize)

    def batches() -> Iterator[Batch]:
        for start in range(0, total, batch_rows(dim)):
            rows = np.fromfile(path, layout, min(batch_rows(dim), total - start), offset=start * layout.itemsize)
            batch = Batch(range(start, start + len(rows)), None, {"": rows["vector"]}, None)
            for odd in np.flatnonzero(rows["dim"] != dim)[:1].tolist():
                yield batch.head(odd)
                raise RowError(start + odd, f"vector has {rows['dim'][odd]} dimensions, and should have {dim}")
            yield batch
        if spare_bytes:
            raise RowError(total, "the file ends in the middle of this vector")

    return Source(batches(), "row", total)
