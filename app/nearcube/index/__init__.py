"""The engine: cubes, cells, probing and calibration, on numbered rows."""

from nearcube.index.column import Arrays
from nearcube.index.dense.cubes import CubePlace
from nearcube.index.inspection import Placement
from nearcube.index.subset import Subset
from nearcube.kernels.compiler import warm_up
from nearcube.model.results import Stats
from nearcube.model.vectors import check_vectors
from nearcube.settings import DEFAULT_RECALL, MAX_DIM, MAX_K, Cube

__all__ = [
    "DEFAULT_RECALL",
    "MAX_DIM",
    "MAX_K",
    "Arrays",
    "Cube",
    "CubePlace",
    "Placement",
    "Stats",
    "Subset",
    "check_vectors",
    "warm_up",
]
