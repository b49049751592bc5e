"""The Johnson-Lindenstrauss lemma: the dimension that it needs, and projections checked against it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearcube.errors import InvalidInputError
from nearcube.kernels.measuring import measure_dense, measure_sparse
from nearcube.model.vectors import Longs, SparseVectors, Vectors, as_vectors
from nearcube.projection.matrices import Matrix, project, random_matrix, random_numbers
from nearcube.settings import MAX_PROJECTED_DIM, MAX_SEED, Kind, check_whole

# Up to this many vectors, every pair is measured.
ALL_PAIRS_UP_TO = 1000
SAMPLED_PAIRS = 100_000
SEEDS_TRIED = 32
_PAIRS_AT_ONCE = 4096
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Distortion:
    """Squared distances after a projection, as multiples of what they were. Pairs of equal vectors are left out."""

    min_ratio: float
    max_ratio: float
    mean_ratio: float
    # The largest relative change.
    epsilon: float
    pairs: int
    # False if every pair was measured.
    sampled: bool


@dataclass(frozen=True)
class Embedding:
    """Projected vectors. `project(more, dim, kind, seed, scale=scale)` puts others in the same space."""

    vectors: Matrix
    dim: int
    kind: Kind
    seed: int
    scale: float
    distortion: Distortion
    # Says so if the vectors got no shorter.
    note: str | None


@dataclass(frozen=True)
class AlmostOrthogonal:
    vectors: NDArray[np.int8]
    seed: int
    # The largest size of the cosine between any two of them.
    max_cosine: float


def _check_epsilon(epsilon: float) -> None:
    if not isinstance(epsilon, Real) or not 1e-6 <= epsilon < 1:
        raise InvalidInputError(f"epsilon should be at least 1e-6 and below 1, not {epsilon!r}")


def lemma_dimension(points: int, epsilon: float, *, never_shrink: bool = False) -> int:
    """The dimension that keeps all squared distances among so many points within a factor of 1 ± ε.

    That is 4 ln n / (ε²/2 − ε³/3), rounded up. With `never_shrink` the factor is from 1 to 1 + ε.
    """
    check_whole("points", points, 1, 2**63 - 1)
    _check_epsilon(epsilon)
    if never_shrink:
        epsilon /= 2 + epsilon  # Then (1 + ε) / (1 − ε) is what 1 + ε was.
    return max(math.ceil(4 * math.log(points) / (epsilon**2 / 2 - epsilon**3 / 3)), 1)


def no_reduction_note(dim: int, input_dim: int) -> str | None:
    if dim < input_dim:
        return None
    return f"dim {dim:,} is no smaller than the input's {input_dim:,}, so the vectors are better left as they are"


def _squares(vectors: Vectors, couples: Longs) -> NDArray[np.float64]:
    distances = np.empty(len(couples))
    if isinstance(vectors, SparseVectors):
        measure_sparse(vectors.pairs, vectors.starts, couples, distances)
    else:
        measure_dense(vectors, couples, distances)
    return distances**2


class _Yardstick:
    """Pairs of vectors, and their squared distances before any projection."""

    def __init__(self, vectors: Vectors, checkpoint: Callable[[], None]) -> None:
        count = len(vectors)
        self._sampled = count > ALL_PAIRS_UP_TO
        if self._sampled:
            couples = random_numbers(2 * SAMPLED_PAIRS, count, 0).reshape(-1, 2)
            couples[:, 1] = (couples[:, 0] + 1 + couples[:, 1] % (count - 1)) % count
        else:
            couples = np.stack(np.triu_indices(count, 1), axis=1)
        self._blocks = []
        for start in range(0, len(couples), _PAIRS_AT_ONCE):
            checkpoint()
            before = _squares(vectors, some := couples[start : start + _PAIRS_AT_ONCE])
            if before.any():
                self._blocks.append((some[before > 0], before[before > 0]))

    def measure(self, images: Matrix, holds: Callable[[float, float], bool]) -> Distortion | None:
        """The distortion, or None as soon as `holds(lowest ratio, highest ratio)` is false."""
        lowest, highest, total, pairs = math.inf, 0.0, 0.0, 0
        for couples, before in self._blocks:
            ratios = _squares(images, couples) / before
            lowest, highest = min(lowest, float(ratios.min())), max(highest, float(ratios.max()))
            total, pairs = total + float(ratios.sum()), pairs + len(ratios)
            if not holds(lowest, highest):
                return None
        if not pairs:
            return Distortion(1.0, 1.0, 1.0, 0.0, 0, self._sampled)
        return Distortion(lowest, highest, total / pairs, max(1 - lowest, highest - 1), pairs, self._sampled)


def _seeds(first: int) -> range:
    check_whole("seed", first, 0, MAX_SEED)
    return range(first, min(int(first) + SEEDS_TRIED, MAX_SEED + 1))


def embed(
    vectors: Any,
    dim: int | None = None,
    kind: Kind = "gaussian",
    seed: int = 0,
    *,
    epsilon: float | None = None,
    never_shrink: bool = False,
    scale: float = 1.0,
    checkpoint: Callable[[], None] = lambda: None,
) -> Embedding:
    """Project the rows of a dense or sparse matrix, and measure what that does to their squared distances.

    With `epsilon`, seeds are tried from `seed` up until none changes by more than that share, and
    `dim` defaults to the lemma's. With `never_shrink`, the map is scaled until none shrinks.
    `checkpoint` is called now and then, and may raise to end the work.
    """
    given = as_vectors(vectors)
    if given.ndim != 2 or not len(given):
        raise InvalidInputError("vectors should be a matrix with at least one row")
    if epsilon is not None:
        needed = lemma_dimension(len(given), epsilon, never_shrink=never_shrink)
        if dim is None and needed > MAX_PROJECTED_DIM:
            raise InvalidInputError(f"epsilon {epsilon} needs dim {needed:,}, and the limit is {MAX_PROJECTED_DIM:,}")
        dim = needed if dim is None else dim
    if dim is None:
        raise InvalidInputError("either dim or epsilon should be given")
    bound = math.inf if epsilon is None else epsilon

    def holds(lowest: float, highest: float) -> bool:
        checkpoint()
        if never_shrink:
            return lowest > 1e-9 and highest <= (1 + bound) * lowest
        return max(1 - lowest, highest - 1) <= bound

    yardstick = None
    for tried in (seeds := _seeds(seed)):
        gain, images = scale, project(given, dim, kind, tried, scale=scale)
        yardstick = yardstick or _Yardstick(given, checkpoint)
        found = yardstick.measure(images, holds)
        # Rounding the scaled numbers can undo the scaling, so each round leaves more room.
        room = 1e-6
        while never_shrink and found and (found.min_ratio < 1 or (found.max_ratio > 1 + bound and gain == scale)):
            gain, room = gain * (1 + room) / math.sqrt(found.min_ratio), room * 10
            images = project(given, dim, kind, tried, scale=gain)
            found = yardstick.measure(images, holds)
        if found and found.epsilon <= bound:
            return Embedding(images, dim, kind, tried, gain, found, no_reduction_note(dim, given.shape[1]))
    aim = "from shrinking" if epsilon is None else f"within epsilon {epsilon}"
    raise InvalidInputError(
        f"no seed from {seeds[0]} to {seeds[-1]} keeps the distances {aim} at dim {dim:,}: raise dim or epsilon. "
        "If the vectors differ very little for their length, subtract their mean first"
    )


def almost_orthogonal(count: int, epsilon: float, dim: int | None = None, seed: int = 0) -> AlmostOrthogonal:
    """`count` vectors of ±1, every two of which are checked to have a cosine within ±ε.

    Hoeffding's bound lets `dim` default to 4 ln(count) / ε². Seeds are tried from `seed` up.
    """
    check_whole("count", count, 1, 2**24)
    _check_epsilon(epsilon)
    dim = max(math.ceil(4 * math.log(count) / epsilon**2), 1) if dim is None else dim
    check_whole("dim", dim, 1, MAX_PROJECTED_DIM)
    for tried in (seeds := _seeds(seed)):
        vectors, largest = random_matrix("rademacher", count, dim, tried), 0.0
        for start in range(0, count, _ROWS_AT_ONCE):
            # Sums of so few ±1 are exact in float32.
            products = vectors[start : start + _ROWS_AT_ONCE] @ vectors[start:].T
            np.fill_diagonal(products, 0)
            if (largest := max(largest, float(abs(products).max()) / dim)) > epsilon:
                break
        else:
            return AlmostOrthogonal(vectors.astype(np.int8), tried, largest)
    raise InvalidInputError(
        f"no seed from {seeds[0]} to {seeds[-1]} gives {count:,} vectors with cosines within {epsilon} "
        f"at dim {dim:,}: raise dim or epsilon"
    )
