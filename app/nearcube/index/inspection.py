"""Shows what an index is doing: where a vector lands, and how full the buckets are."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearcube.index.column import Column, ColumnReader, Space, dequantize
from nearcube.index.dense.cells import build_cells
from nearcube.index.dense.cubes import CubePlace, descend
from nearcube.kernels.quantization import quantize_all
from nearcube.model.vectors import Vectors, as_sparse, for_kernels
from nearcube.projection.matrices import random_matrix

_STAND_IN_POINTS = 1024


@dataclass(frozen=True)
class Placement:
    """A vector's place in each cube that it falls in, and its bucket in each table."""

    cubes: list[CubePlace]
    buckets: list[int]


def bucket_sizes(readers: tuple[ColumnReader, ...]) -> NDArray[np.int32]:
    """The live points in each occupied bucket."""
    sizes = np.concatenate(
        [np.empty(0, np.int32), *(reader.weights for reader in readers if reader.weights is not None)]
    )
    return sizes[sizes > 0]


def main_column(readers: tuple[ColumnReader, ...], space: Space) -> Column:
    """The largest column with cells. Until there is one, cubes are fitted to the first points, or to unit vectors."""
    if filed := [reader for reader in readers if reader.column.cells]:
        return max(filed, key=lambda reader: reader.live).column
    if readers:
        vectors = readers[0].column.vectors[: min(readers[0].count, _STAND_IN_POINTS)]
    elif space.sparse:
        vectors = as_sparse([{"indices": [feature % space.dim], "values": [1]} for feature in range(64)], space.dim)
    else:
        vectors = random_matrix("gaussian", 64, space.dim, space.cube.seed) / np.float32(np.sqrt(space.dim))
    column = Column.blank(space, len(vectors), vectors)
    column.fill(0, np.arange(len(vectors)), vectors)
    return build_cells(column, np.empty(0, np.int32))


def quantized_in(column: Column, vectors: Vectors) -> NDArray[np.int8]:
    """Checked vectors as the column would hold them: centred, rotated and rounded."""
    int8_vectors = np.empty((len(vectors), column.arrays["int8_vectors"].shape[1]), np.int8)
    quantize_all(column.packed.address, for_kernels(vectors), int8_vectors)
    return int8_vectors


def place(column: Column, vectors: Vectors) -> Placement:
    """Where the first of the checked vectors would be filed."""
    space, arrays = column.space, column.arrays
    int8_vectors = quantized_in(column, vectors[:1])
    cubes, buckets = [], []
    for table in range(space.cube.tables):
        places, bucket = descend(arrays, int8_vectors[0], table)
        if space.cube.nested:
            centroids = arrays["centroids"][slice(*arrays["table_starts"][table : table + 2])]
            bucket = int(
                np.linalg.norm(
                    dequantize(centroids, space.width) - dequantize(int8_vectors, space.width), axis=1
                ).argmin()
            )
        cubes += places
        buckets.append(bucket)
    return Placement(cubes, buckets)
