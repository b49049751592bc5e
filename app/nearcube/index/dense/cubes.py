"""Projects points into cubes and cuts those into ε-cells; a crowded cell gets a cube of its own."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearcube.index.column import Arrays, Positions, Space
from nearcube.index.threads import give_way
from nearcube.kernels.layout import UNIT
from nearcube.kernels.quantization import project_all
from nearcube.projection.matrices import random_matrix
from nearcube.projection.svd import sharpen

_SHARPENING_SAMPLE = 96
_SPARE_AXES = 2
_MAX_LEVELS = 64
_NO_PARENT = -1
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@dataclass(frozen=True)
class CubePlace:
    """Where a vector lands in one cube: its coordinates from 0 to 1, and its cell along each axis."""

    table: int
    level: int
    position: list[float]
    cell: list[int]


@dataclass(frozen=True)
class FittedCube:
    """An int8 vector's position is `axes @ vector + offsets`, and `epsilon` is the side of a cell."""

    axes: NDArray[np.float32]
    offsets: NDArray[np.float32]
    epsilon: float

    @property
    def shape(self) -> tuple[int, ...]:
        return (math.ceil(round(1 / self.epsilon, 9)),) * len(self.axes)

    def place(self, int8_vectors: NDArray[np.int8], positions: Positions) -> NDArray[np.float32]:
        """What falls outside the cube is moved to its nearest face."""
        return (_project(int8_vectors, positions, self.axes) + self.offsets).clip(0, 1)

    def cell_numbers(self, places: NDArray[np.float32]) -> NDArray[np.intp]:
        cells = (places / self.epsilon).astype(np.intp)
        return np.asarray(np.ravel_multi_index(tuple(cells.T), self.shape, mode="clip"))


def _project(int8_vectors: NDArray[np.int8], positions: Positions, axes: NDArray[np.float32]) -> NDArray[np.float32]:
    out = np.empty((len(positions), len(axes)), np.float32)
    project_all(int8_vectors, positions, np.ascontiguousarray(axes), out)
    return out


def spaced(positions: Positions, most: int) -> Positions:
    """An even sample. Steps of the golden ratio fall in with no period that the data may have."""
    if len(positions) <= most:
        return positions
    return positions[(np.arange(most) * _GOLDEN_RATIO % 1 * len(positions)).astype(np.intp)]


def _fit(int8_vectors: NDArray[np.int8], positions: Positions, axes: NDArray[np.float32], epsilon: float) -> FittedCube:
    """Size a cube to the middle 96% of the points along each axis, so that outliers do not stretch it."""
    images = np.sort(_project(int8_vectors, spaced(positions, 1000), axes), axis=0)
    low, high = images[len(images) // 50], images[-1 - len(images) // 50]
    middle = images.clip(low, high).mean(axis=0)
    side = np.maximum(high - low, 1e-5 * abs(middle) + 1e-15)
    return FittedCube(axes / side[:, None], 0.5 - middle / side, epsilon)


def _sharpened(int8_vectors: NDArray[np.int8], positions: Positions, axes: NDArray[np.float32]) -> NDArray[np.float32]:
    sample, width = int8_vectors[spaced(positions, _SHARPENING_SAMPLE)], axes.shape[1]
    points = sample[:, :width] * sample.view(np.float32)[:, width // 4 + UNIT, None]
    points -= points.mean(axis=0)
    return sharpen(points / (abs(points).max() + np.float32(1e-30)), axes)


class Cubes:
    """The cubes of a column's tables. Each is found by its parent and its cell there; a root by its table."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._cubes: list[FittedCube] = []
        self._links: list[tuple[int, int]] = []

    def _random_axes(self, table: int) -> NDArray[np.float32]:
        cube, count = self._space.cube, self._space.cube.dims + _SPARE_AXES
        return random_matrix(cube.projection, count, self._space.width, cube.seed + 1 + table)

    def _keep(self, cube: FittedCube, parent: int, cell: int) -> int:
        self._cubes.append(cube)
        self._links.append((parent, cell))
        return len(self._cubes) - 1

    def cut_plain(self, int8_vectors: NDArray[np.int8], table: int) -> tuple[Positions, NDArray[np.float32]]:
        """Hash points with one cube. Returns each one's occupied cell, and those cells' centres by axis."""
        settings, positions = self._space.cube, np.arange(len(int8_vectors), dtype=np.int32)
        cube = _fit(int8_vectors, positions, self._random_axes(table)[: settings.dims], settings.epsilon)
        self._keep(cube, _NO_PARENT, table)
        numbers, assignments = np.unique(cube.cell_numbers(cube.place(int8_vectors, positions)), return_inverse=True)
        centres = (np.array(np.unravel_index(numbers, cube.shape)) + 0.5) * cube.epsilon
        return assignments.astype(np.int32), centres.astype(np.float32)

    def cut_nested(self, int8_vectors: NDArray[np.int8], table: int, size: float) -> Positions:
        """Hash points with cubes inside cubes, down to cells of about `size` points. Returns each one's cell."""
        settings, random_axes = self._space.cube, self._random_axes(table)
        assignments, cells = np.empty(len(int8_vectors), np.int32), 0
        crowded = [(np.arange(len(int8_vectors), dtype=np.int32), _NO_PARENT, table, 0)]
        while crowded:
            give_way()
            positions, parent, number, level = crowded.pop()
            # No more axes, and no finer cells, than the crowd needs.
            excess = max(len(positions) / size, 2)
            epsilon = max(settings.epsilon, 1 / math.ceil(excess))
            dims = min(max(round(math.log(excess, max(1 / epsilon, 2))), 1), settings.dims)
            axes = _sharpened(int8_vectors, positions, random_axes[: dims + _SPARE_AXES])[:dims]
            cube = _fit(int8_vectors, positions, axes, epsilon)
            parent = self._keep(cube, parent, number)
            numbers = cube.cell_numbers(cube.place(int8_vectors, positions))
            order = numbers.astype(np.min_scalar_type(math.prod(cube.shape))).argsort(kind="stable")
            for group in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
                if 1.5 * size < len(group) < len(positions) and level < _MAX_LEVELS:
                    crowded.append((positions[group], parent, int(numbers[group[0]]), level + 1))
                else:
                    assignments[positions[group]], cells = cells, cells + 1
        return assignments

    def to_arrays(self) -> Arrays:
        ends = np.cumsum([len(cube.axes) for cube in self._cubes])
        return {
            "cube_axes": np.ascontiguousarray(np.concatenate([cube.axes for cube in self._cubes])),
            "cube_offsets": np.concatenate([cube.offsets for cube in self._cubes]),
            "cube_starts": np.r_[0, ends],
            "cube_epsilons": np.array([cube.epsilon for cube in self._cubes], np.float64),
            "cube_links": np.array(self._links),
        }


def cube_at(arrays: Arrays, number: int) -> FittedCube:
    """One of a column's cubes. The first is the top cube of the first table."""
    span = slice(*arrays["cube_starts"][number : number + 2])
    return FittedCube(arrays["cube_axes"][span], arrays["cube_offsets"][span], float(arrays["cube_epsilons"][number]))


def descend(arrays: Arrays, int8_vector: NDArray[np.int8], table: int) -> tuple[list[CubePlace], int]:
    """An int8 vector's place in each of a table's cubes that it falls in, and its cell's number in the last."""
    places: list[CubePlace] = []
    parent, number = _NO_PARENT, table
    while len(found := np.flatnonzero((arrays["cube_links"] == (parent, number)).all(axis=1))):
        parent = int(found[0])
        cube = cube_at(arrays, parent)
        place = cube.place(int8_vector[None], np.zeros(1, np.int32))
        number = int(cube.cell_numbers(place)[0])
        cell = [int(step) for step in np.unravel_index(number, cube.shape)]
        places.append(CubePlace(table, len(places), place[0].tolist(), cell))
    return places, number
