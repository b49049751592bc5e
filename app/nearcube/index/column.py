"""A column: one named vector of one segment's rows, in float32 and in int8 and, once sealed, in cells."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from nearcube.index.threads import in_parallel
from nearcube.kernels.layout import COLUMN, FACTORS_SIZE, ROTATION_PASSES, UNIT
from nearcube.kernels.masks import count_by_cell, flip_bits, locate_rows
from nearcube.kernels.memory import LINE, aligned
from nearcube.kernels.quantization import quantize_all
from nearcube.model.vectors import SparseVectors, Vectors, for_kernels, from_bytes, stacked
from nearcube.projection.matrices import random_matrix
from nearcube.settings import Cube, Metric

Arrays = dict[str, NDArray[Any]]
Rows = NDArray[np.int64]
Positions = NDArray[np.int32]

# Raise this when a column's arrays change: older ones are then rebuilt, not misread.
_LAYOUT = 5
_MAX_CODE_AXES = 1024
# The axes that sparse vectors are projected to, and the pairs that a column for small writes can take.
_SPARSE_WIDTH, _TAIL_PAIRS = 256, 2**18


@dataclass(frozen=True)
class Space:
    """What all of an index's columns have in common."""

    dim: int
    metric: Metric
    cube: Cube
    sparse: bool = False

    @cached_property
    def width(self) -> int:
        return _SPARSE_WIDTH if self.sparse else -(-self.dim // LINE) * LINE

    @cached_property
    def code_axes(self) -> int:
        return min(self.width, _MAX_CODE_AXES)

    @cached_property
    def signs(self) -> NDArray[np.float32]:
        return random_matrix("rademacher", ROTATION_PASSES, self.width, self.cube.seed)

    @cached_property
    def no_vectors(self) -> Vectors:
        return from_bytes(b"", self.dim, self.sparse)

    @cached_property
    def stamp(self) -> NDArray[np.uint8]:
        return np.frombuffer(repr((_LAYOUT, self)).encode(), np.uint8)


class Column:
    """Flat arrays, and the struct through which kernels see them. A point's place in them is its *position*."""

    def __init__(self, space: Space, arrays: Arrays) -> None:
        self.space, self.arrays = space, arrays
        self.rows: Rows = arrays["rows"]
        self.cells = len(arrays.get("cell_sizes", ()))
        numbers: dict[str, Any] = {
            "metric": get_args(Metric).index(space.metric),
            "dim": 0 if space.sparse else space.dim,
            "width": space.width,
            "cells": self.cells,
            "code_axes": space.code_axes,
            "tables": 0 if space.cube.nested else space.cube.tables,
            "cube_dims": space.cube.dims,
            "seed": space.cube.seed,
            "feature_count": len(arrays.get("features", ())),
        }
        stored = arrays["vectors"]
        numbers["vectors"] = stored.view(np.float32)
        self.packed = COLUMN.pack({name: arrays[name] for name in arrays.keys() & COLUMN.fields} | numbers)
        self.vectors: Vectors = SparseVectors(stored, arrays["vector_starts"], space.dim) if space.sparse else stored

    @classmethod
    def blank(cls, space: Space, capacity: int, sample: Vectors) -> "Column":
        """An unfilled column, centred on vectors like `sample`; or, if they are sparse, with room for them."""
        arrays: Arrays = {
            "stamp": space.stamp,
            "signs": space.signs,
            "rows": np.empty(capacity, np.int64),
            "int8_vectors": aligned((capacity, space.width + FACTORS_SIZE), np.int8),
        }
        if isinstance(sample, SparseVectors):
            arrays["vectors"] = np.empty(max(len(sample.pairs), _TAIL_PAIRS * (capacity > len(sample))), np.int64)
            arrays["vector_starts"] = np.zeros(capacity + 1, np.int64)
        else:
            arrays["vectors"] = aligned((capacity, space.dim), np.float32)
            arrays["centre"] = _centre(sample[:: len(sample) // 256 + 1], space.metric)
        return cls(space, arrays)

    def has_room(self, start: int, vectors: Vectors) -> bool:
        if start + len(vectors) > len(self.rows):
            return False
        if isinstance(vectors, np.ndarray):
            return True
        return bool(self.arrays["vector_starts"][start] + len(vectors.pairs) <= len(self.arrays["vectors"]))

    def fill(self, start: int, rows: Rows, vectors: Vectors, picks: Positions | None = None) -> None:
        """Write `rows` and their vectors (`vectors[picks]`, if given) at positions that no reader sees yet."""
        stored = self.arrays["vectors"]
        if isinstance(vectors, SparseVectors):
            picked, starts = vectors if picks is None else vectors[picks], self.arrays["vector_starts"][start:]
            starts[: len(rows) + 1] = picked.starts + starts[0]
            stored[starts[0] : starts[len(rows)]] = picked.pairs

        def write(first: int, last: int) -> None:
            place = slice(start + first, start + last)
            if not self.space.sparse:
                stored[place] = vectors[slice(first, last) if picks is None else picks[first:last]]
            quantize_all(self.packed.address, for_kernels(self.vectors[place]), self.arrays["int8_vectors"][place])

        self.rows[start : start + len(rows)] = rows
        in_parallel(write, len(rows), 2**18 // self.space.width)


def _centre(sample: NDArray[np.float32], metric: Metric) -> NDArray[np.float64]:
    """The mean of the vectors nearest the median, so that outliers do not move it."""
    points = sample.astype(np.float64)
    if metric == "cosine":
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    return np.asarray(points[distances <= 2 * np.median(distances)].mean(axis=0))


@dataclass(frozen=True)
class ColumnReader:
    """A column at one moment: how much of it is filled, and which of those points are alive."""

    column: Column
    count: int
    dead: int = 0
    alive: NDArray[np.uint8] | None = None
    alive_by_cell: NDArray[np.int32] | None = None

    @property
    def live(self) -> int:
        return self.count - self.dead

    @property
    def rows(self) -> Rows:
        return self.column.rows[: self.count]

    @property
    def weights(self) -> NDArray[np.int32] | None:
        """The live points in each cell, if it has cells."""
        return self.column.arrays.get("cell_sizes") if self.alive_by_cell is None else self.alive_by_cell

    def live_positions(self) -> Positions:
        return np.arange(self.count, dtype=np.int32) if self.alive is None else set_positions(self.alive, self.count)

    def locate(self, rows: Rows) -> Positions:
        """The position of each row, dead or alive, or -1."""
        positions = np.empty(len(rows), np.int32)
        locate_rows(self.rows, rows, positions)
        return positions

    def are_alive(self, positions: Positions) -> NDArray[np.bool_]:
        if self.alive is None:
            return positions >= 0
        return np.asarray((positions >= 0) & self.alive[positions >> 3] >> (positions & 7) & 1, np.bool_)

    def without(self, rows: Rows) -> "ColumnReader":
        """This reader with the given distinct rows dead."""
        positions = self.locate(rows)
        positions = positions[self.are_alive(positions)]
        if not len(positions):
            return self
        alive = np.full(len(self.column.rows) // 8 + 1, 255, np.uint8) if self.alive is None else self.alive.copy()
        flip_bits(alive, positions)
        if (weights := self.weights) is not None:
            weights = np.array(weights)
            count_by_cell(self.column.arrays["assignments"], positions, -1, weights)
        return replace(self, dead=self.dead + len(positions), alive=alive, alive_by_cell=weights)


def dequantize(int8_vectors: NDArray[np.int8], width: int) -> NDArray[np.float64]:
    return np.asarray(
        int8_vectors[:, :width] * int8_vectors.view(np.float32)[:, width // 4 + UNIT, None].astype(np.float64)
    )


def vectors_of(readers: tuple[ColumnReader, ...], space: Space, rows: Rows) -> Vectors:
    """Raises `KeyError` for a row that is not alive."""
    found, places, count = [space.no_vectors], np.full(len(rows), -1), 0
    for reader in readers:
        positions = reader.locate(rows)
        here = reader.are_alive(positions)
        found.append(reader.column.vectors[positions[here]])
        places[here], count = count + np.arange(len(found[-1])), count + len(found[-1])
    if count < len(rows):
        raise KeyError(int(rows[places.argmin()]))
    return stacked(found)[places]


def set_positions(mask: NDArray[np.uint8], count: int) -> Positions:
    """The positions, below `count`, whose bit is set."""
    return np.flatnonzero(np.unpackbits(mask, count=count, bitorder="little").view(np.bool_)).astype(np.int32)
