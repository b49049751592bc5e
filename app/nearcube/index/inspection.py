"""Shows what an index is doing: where a vector lands, and how full the buckets are."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearcube.index.cells import file_points
from nearcube.index.cubes import CubePlace, descend
from nearcube.index.segment import Part, Segment, Space, copy_values
from nearcube.kernels.copies import make_copies
from nearcube.projection.inputs import Vectors, as_sparse, for_kernels
from nearcube.projection.matrices import random_matrix

_STAND_IN_POINTS = 1024


@dataclass(frozen=True)
class Placement:
    """A vector's place in each cube that it falls in, and its bucket in each table."""

    cubes: list[CubePlace]
    buckets: list[int]


@dataclass(frozen=True)
class Stats:
    segments: int
    # Points that are scanned because they are not in cells yet.
    unfiled: int
    buckets: int
    mean_bucket: float
    largest_bucket: int
    # The mean over recently audited queries, and how many were ever audited.
    measured_recall: float | None
    audited_queries: int


def bucket_sizes(parts: tuple[Part, ...]) -> NDArray[np.int32]:
    """The live points in each occupied bucket."""
    sizes = np.concatenate([np.empty(0, np.int32), *(part.weights for part in parts if part.weights is not None)])
    return sizes[sizes > 0]


def main_segment(parts: tuple[Part, ...], space: Space) -> Segment:
    """The largest segment with cells. Until there is one, cubes are fitted to the first points, or to unit vectors."""
    if filed := [part for part in parts if part.segment.cells]:
        return max(filed, key=lambda part: part.live).segment
    if parts:
        vectors = parts[0].segment.vectors[: min(parts[0].count, _STAND_IN_POINTS)]
    elif space.sparse:
        vectors = as_sparse([{"indices": [feature % space.dim], "values": [1]} for feature in range(64)], space.dim)
    else:
        vectors = random_matrix("gaussian", 64, space.dim, space.cube.seed) / np.float32(np.sqrt(space.dim))
    segment = Segment.blank(space, len(vectors), vectors)
    segment.fill(0, np.arange(len(vectors)), vectors)
    return file_points(segment, np.empty(0, np.int32))


def copies_in(segment: Segment, vectors: Vectors) -> NDArray[np.int8]:
    """Checked vectors as the segment would hold them: centred, rotated and rounded."""
    copies = np.empty((len(vectors), segment.arrays["copies"].shape[1]), np.int8)
    make_copies(segment.packed.address, for_kernels(vectors), copies)
    return copies


def place(segment: Segment, vectors: Vectors) -> Placement:
    """Where the first of the checked vectors would be filed."""
    space, arrays = segment.space, segment.arrays
    copies = copies_in(segment, vectors[:1])
    cubes, buckets = [], []
    for table in range(space.cube.tables):
        places, bucket = descend(arrays, copies[0], table)
        if space.cube.nested:
            means = arrays["means"][slice(*arrays["table_starts"][table : table + 2])]
            bucket = int(
                np.linalg.norm(copy_values(means, space.width) - copy_values(copies, space.width), axis=1).argmin()
            )
        cubes += places
        buckets.append(bucket)
    return Placement(cubes, buckets)
