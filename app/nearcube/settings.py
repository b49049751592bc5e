"""The settings and limits that every layer shares. Importing this loads no compiler."""

import ipaddress
import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, get_args

from nearcube.errors import InvalidInputError

Metric = Literal["l2", "cosine", "dot"]
CubeProjection = Literal["gaussian", "rademacher", "achlioptas"]
Kind = Literal[CubeProjection, "hadamard"]

MAX_DIM = 16_384
MAX_SPARSE_DIM = 2**32
MAX_NON_ZEROS = 100_000
MAX_PROJECTED_DIM = 2**20
MAX_SEED = 2**63 - 1
MAX_K = 10_000
# Squared distances between the widest vectors of such coordinates still fit a float32.
MAX_COORDINATE = 1e15
DEFAULT_RECALL = 0.98


def check_whole(name: str, value: object, low: int, high: int) -> None:
    """Refuse a value that is not a whole number within the limits."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InvalidInputError(f"{name} should be a whole number from {low:,} to {high:,}, not {value!r}")


def check_choice(name: str, value: object, choices: object) -> None:
    """Refuse a value that is not among those of a `Literal` type."""
    if value not in get_args(choices):
        raise InvalidInputError(f"{name} should be one of {', '.join(get_args(choices))}, not {value!r}")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() in ("localhost", "localhost.")


@dataclass(frozen=True)
class Cube:
    """How vectors are hashed. `Cube(dims=5, epsilon=0.1, nested=False)` is the textbook index.

    Each of `tables` cubes has `dims` random axes and cells whose side is `epsilon` times its own.
    With `nested`, a crowded cell gets a cube of its own.
    """

    dims: int = 3
    epsilon: float = 0.5
    tables: int = 1
    nested: bool = True
    projection: CubeProjection = "gaussian"
    seed: int = 0

    def __post_init__(self) -> None:
        check_whole("dims", self.dims, 1, 8)
        check_whole("tables", self.tables, 1, 16)
        check_whole("seed", self.seed, 0, MAX_SEED)
        check_choice("projection", self.projection, CubeProjection)
        if not isinstance(self.epsilon, Real) or not 0.001 <= self.epsilon <= 1:
            raise InvalidInputError(f"epsilon should be from 0.001 to 1, not {self.epsilon!r}")
        if self.cells_per_axis**self.dims > 2**53:
            raise InvalidInputError(
                f"epsilon {self.epsilon} in {self.dims} dims makes over 2^53 cells; raise epsilon or lower dims"
            )

    @property
    def cells_per_axis(self) -> int:
        return math.ceil(round(1 / self.epsilon, 9))
