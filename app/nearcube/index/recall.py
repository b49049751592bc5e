"""Recall as measured on a sample of queries, and what that says about others."""

import math

import numpy as np
from numpy.typing import NDArray

from nearcube.index.column import Positions
from nearcube.index.plan import Distances

Numbers = NDArray[np.float64]

_SAMPLE = 1000
_FEWEST_POINTS = 512


def pick_sample(count: int, seed: int, most: int = _SAMPLE) -> Positions:
    size = min(most, count // 8) if count >= _FEWEST_POINTS else 0
    return np.random.default_rng(seed).choice(count, size, replace=False).astype(np.int32)


def with_ties(distances: Distances) -> Distances:
    """Raised by as much as rounding a query to float32 may move them."""
    return np.maximum(distances * (1 + 1e-6), distances * (1 - 1e-6))


def recalls_of(found: Distances, truth: Distances) -> Numbers:
    """Each query's recall. A hit counts if it is as near as the last true one, so that ties are fair."""
    real = np.isfinite(truth)
    furthest = np.where(real, truth, -np.inf).max(axis=1, keepdims=True)
    furthest = with_ties(furthest)
    return np.asarray(1 - (real.sum(axis=1) - (found <= furthest).sum(axis=1)) / real.sum(axis=1).clip(1))


def standard_error(recalls: Numbers, k: int) -> Numbers:
    """Of the mean down the first axis. A sample with no miss is taken to be one miss from having one."""
    return np.asarray(np.sqrt((recalls.var(axis=0) + 1 / (len(recalls) * k)) / len(recalls)))


def trusted_recall(recalls: Numbers, k: int) -> Numbers:
    """What unseen queries will likely reach, and what as many of them will all but surely come within 0.01 of."""
    error = standard_error(recalls, k)
    return np.asarray(recalls.mean(axis=0) - np.maximum(error, 4.5 * error - 0.01))


def step_reaching(recalls: Numbers, recall: float) -> float:
    """The fractional step at which a list of recalls first reaches `recall`; inf if it never does."""
    step = int(np.argmax(recalls >= recall))
    if recalls[step] < recall:
        return math.inf
    return float(step - (recalls[step] - recall) / (recalls[step] - recalls[step - 1])) if step else 0.0
