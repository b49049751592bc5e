"""Finds the effort that delivers a recall, by comparing searches for sample points with exact ones.

A column keeps a *recall curve* for each of a few k: efforts of rising size, with the recall that each
can be trusted to reach. An effort between two steps is interpolated.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from nearcube.index.column import Arrays, Column, ColumnReader, Positions
from nearcube.index.plan import Distances, Effort, Plan, scan_effort, view
from nearcube.index.threads import CORES

# Each k, and its share of the sample: more neighbours make a steadier mean.
_CALIBRATED = {1: 1.0, 10: 1.0, 100: 0.25}
_SAMPLE = 1000
_FEWEST_POINTS = 512
_STEP_RATIO = 0.45
_MAX_STEPS = 48
_TRUSTED_ENOUGH = 0.997
_WORK_SAMPLE = 16
# Steps this cheap are always taken: they cost about as much as the call, and help queries unlike the sample.
_FREE_WORK = 36_000
# Standard errors that make a scan exact for any practical purpose, and faster than a proven bound.
SURE_MARGIN = 5.0
_MARGIN, _MARGIN_GROWTH = 1.3, 0.3


def pick_sample(count: int, seed: int) -> Positions:
    size = min(_SAMPLE, count // 8) if count >= _FEWEST_POINTS else 0
    return np.random.default_rng(seed).choice(count, size, replace=False).astype(np.int32)


def recalls_of(found: Distances, truth: Distances) -> NDArray[np.float64]:
    """Each query's recall. A hit counts if it is as near as the last true one, so that ties are fair."""
    real = np.isfinite(truth)
    furthest = np.where(real, truth, -np.inf).max(axis=1, keepdims=True)
    return np.asarray(1 - (real.sum(axis=1) - (found <= furthest).sum(axis=1)) / real.sum(axis=1).clip(1))


def climb(search: Callable[[NDArray[np.intp]], Distances], truth: Distances) -> Iterator[NDArray[np.float64]]:
    """Yield the queries' recalls as `search(some)` tries harder. A query that is perfect is not run again."""
    recalls = np.zeros(len(truth))
    while True:
        imperfect = np.flatnonzero(recalls < 1)
        recalls[imperfect] = recalls_of(search(imperfect), truth[imperfect])
        yield recalls.copy()


def standard_error(recalls: NDArray[np.float64], k: int) -> NDArray[np.float64]:
    """Of the mean down the first axis. A sample with no miss is taken to be one miss from having one."""
    return np.asarray(np.sqrt((recalls.var(axis=0) + 1 / (len(recalls) * k)) / len(recalls)))


def trusted_recall(recalls: NDArray[np.float64], k: int) -> NDArray[np.float64]:
    """What unseen queries will likely reach, and what as many of them will all but surely come within 0.01 of."""
    error = standard_error(recalls, k)
    return np.asarray(recalls.mean(axis=0) - np.maximum(error, 4.5 * error - 0.01))


def step_reaching(recalls: NDArray[np.float64], recall: float) -> float:
    """The fractional step at which a list of recalls first reaches `recall`; inf if it never does."""
    step = int(np.argmax(recalls >= recall))
    if recalls[step] < recall:
        return math.inf
    return float(step - (recalls[step] - recall) / (recalls[step] - recalls[step - 1])) if step else 0.0


def _stop_threshold(column: Column, step: float) -> float:
    return float(0.3 * column.cells / len(column.rows) * _STEP_RATIO**step)


def _curve(reader: ColumnReader, sample: Positions, truth: Distances) -> NDArray[np.float64]:
    """Rows of trusted recall, margin and work, with a column for each step."""
    queries, k = reader.column.vectors[sample], truth.shape[1]
    steps: list[tuple[float, float, float]] = []
    margin = 0.3

    def plan() -> Plan:
        return Plan([view(reader, Effort(_stop_threshold(reader.column, len(steps)), margin))])

    for recalls in climb(lambda some: plan().run(queries[some], k, CORES, skipped=sample[some])[1], truth):
        work = plan().run(queries[:_WORK_SAMPLE], k, 1, skipped=sample[:_WORK_SAMPLE])[2] / _WORK_SAMPLE
        steps.append((float(trusted_recall(recalls, k)), margin, work))
        missed = 1 - recalls.mean()
        if not missed or steps[-1][0] >= _TRUSTED_ENOUGH or work > scan_effort(reader).work or len(steps) == _MAX_STEPS:
            break
        # The sign codes get a share of the misses that remain, and always gain, in case they are the cause.
        margin = max(margin + 0.08, _MARGIN + _MARGIN_GROWTH * math.log(0.1 / missed))
    return np.array(steps).T.copy()


def calibrate(column: Column, sample: Positions) -> Arrays:
    """The recall curves of a filed column, from sample points that each ignore their own int8 vectors."""
    if not len(sample):
        return {}
    reader, queries, curves = ColumnReader(column, len(column.rows)), column.vectors[sample], {}
    exact, truth = Plan([view(reader, scan_effort(reader, margin=SURE_MARGIN))]), np.empty((0, max(_CALIBRATED)))
    for k, share in sorted(_CALIBRATED.items(), reverse=True):
        rest = slice(len(truth), max(round(share * len(sample)), min(len(sample), 128)))
        truth = np.r_[truth[:, :k], exact.run(queries[rest], k, CORES, skipped=sample[rest])[1]]
        curves[f"curve_{k}"] = _curve(reader, sample[: len(truth)], truth)
    return curves


def effort_for(column: Column, fewest: int, k: int, recall: float, shift: float) -> Effort | None:
    """The effort that delivers `recall` for any number of neighbours from `fewest` to `k`, `shift` steps higher.

    None if no step is known to.
    """
    low = max(known for known in _CALIBRATED if known <= fewest)
    high = min((known for known in _CALIBRATED if known >= k), default=max(_CALIBRATED))
    # Past the largest calibrated k, the cost of a hit grows no faster than k^1.25.
    shift += 1.25 * math.log(min(high / k, 1), _STEP_RATIO)
    efforts = []
    for known in (known for known in _CALIBRATED if low <= known <= high):
        curve = column.arrays.get(f"curve_{known}")
        if curve is None or (step := step_reaching(curve[0], recall)) == math.inf:
            return None
        step = max(step, np.flatnonzero(curve[2] <= _FREE_WORK).max(initial=0)) + shift
        steps, beyond = np.arange(curve.shape[1]), max(step - curve.shape[1] + 1, 0)
        margin, work = (float(np.interp(step, steps, row)) for row in curve[1:])
        efforts.append((_stop_threshold(column, step), margin + 0.2 * beyond, work * 1.3**beyond))
    thresholds, margins, works = zip(*efforts, strict=True)
    return Effort(min(thresholds), max(margins), works[-1])
