"""Finds the risk at which a query may stop probing a column, for each recall and a few k.

Sample queries are traced, wave by wave, until they have found what exact search finds. That shows
what each kind of query would have missed at any threshold, and the kind that needs most sets it.
A *recall curve* keeps the result: for each of the `_MISSES`, the threshold, the margin and the work.
"""

import math
from statistics import NormalDist

import numpy as np

from nearcube.index.column import Arrays, Column, ColumnReader, Positions
from nearcube.index.dense.samples import Sample, make_sample
from nearcube.index.plan import Distances, Effort, Plan, Stopping, View, ignoring, scan_effort
from nearcube.index.recall import Numbers, recalls_of, standard_error, with_ties
from nearcube.index.threads import CORES
from nearcube.kernels.search import GOAL, SKIPPED, TRACE
from nearcube.kernels.stopping import FOUND, REMOTENESS, RISK, TELLING_RANK, TRACE_FIELDS, TRACE_WAVES, novelty_of

# Each k, and its share of the sample: more neighbours make a steadier mean.
_CALIBRATED = {1: 1.0, 10: 1.0, 100: 0.375}
_MISSES = 0.5 ** np.arange(1, 10)
_RISK_STEP = 0.1
# Real questions miss more than stored points that look just as hard, so those are allowed fewer misses.
_STORED_MISSES = 0.45 * _MISSES
# The promise leaves 0.01 to spare, and the hardest kind may use some of that.
_MADE_UP_MISSES = _MISSES + np.minimum(0.004, _MISSES / 5)
# Where fewer queries than this miss anything, a sample is too thin to go by.
_FEWEST_MISSING = 5
_WORK_SAMPLE = 16
# Probing this cheap is always done: it costs about as much as the call.
_FREE_WORK = 36_000
# Standard errors that make a scan exact for any practical purpose, and faster than a proven bound.
SURE_MARGIN = 5.0
_TRACING_MARGIN = 2.5
# A sparse query may take this many times the usual work before the lists take over.
_SPARSE_OVERRUN = 6


def _margin_for(miss: float) -> float:
    """The standard errors by which sign codes may err. A neighbour that is barely one is lost at this rate."""
    return -NormalDist().inv_cdf(min(0.7 * miss, 0.2))


def _lists_work(column: Column) -> float:
    """What a sparse column's lists usually take, past which no query should go on probing."""
    return float(column.arrays["postings_work"][0]) if column.space.sparse else math.inf


def _trace_sample(reader: ColumnReader, sample: Sample, truth: Distances) -> tuple[Numbers, Numbers]:
    """Each query's rows of `TRACE_FIELDS`, padded with NaN, and the recall that it ended with."""
    lessons = np.full((len(truth), TRACE + TRACE_WAVES * TRACE_FIELDS), np.nan)
    lessons[:, SKIPPED], lessons[:, GOAL] = sample.positions, with_ties(truth[:, -1])
    plan = Plan(
        [View(reader, Effort(_TRACING_MARGIN, 0, Stopping(-math.inf, 0, 1, most_work=_lists_work(reader.column))))]
    )
    found = plan.run(sample.queries, truth.shape[1], CORES, lessons=lessons)[1]
    traces = lessons[:, TRACE:].reshape(len(truth), TRACE_WAVES, TRACE_FIELDS)
    return traces[:, : max(np.isfinite(traces[..., FOUND]).sum(axis=1).max(), 1)], recalls_of(found, truth)


def _usual_remoteness(traces: Numbers) -> Numbers:
    """From the stored points' traces: `familiar`, `spread` and the most remote of all but a few."""
    final = np.fmin.reduce(traces[..., REMOTENESS], axis=1)
    final = final[np.isfinite(final)]
    middle, high, top = np.quantile(final if len(final) else [0.0], [0.5, 0.9, 0.995])
    spread = max(high - middle, 1e-30)
    return np.array([middle + 0.9 * spread, spread, top])


def _thresholds(risks: Numbers, recalls: Numbers, k: int, allowed: Numbers) -> Numbers:
    """For one kind of query, the highest of the falling `risks` that keeps within each allowed share of misses."""
    misses = 1 - recalls.mean(axis=0)
    error = standard_error(recalls, k)
    # A noisy sample needs more room, since the promise is broken at a fixed distance.
    bounds = misses + np.maximum(error, 2.2 * error - 0.008)
    # Past the last solid figure, misses fall as the risk says they do, unless they are seen not to.
    thin = np.count_nonzero(recalls < 1, axis=0) < _FEWEST_MISSING
    last = max(int(np.count_nonzero(~thin)) - 1, 0)
    bounds[thin] = np.maximum(bounds[last] * np.exp(risks[thin] - risks[last]), misses[thin])
    within = bounds <= allowed[:, None]
    return np.where(within.any(axis=1), risks[within.argmax(axis=1)], -np.inf)


def _calibrate_k(reader: ColumnReader, sample: Sample, truth: Distances) -> tuple[Numbers, Numbers]:
    k, stored = truth.shape[1], sample.kinds == 0
    traces, final_recalls = _trace_sample(reader, sample, truth)
    usual = _usual_remoteness(traces[stored])
    risks = traces[..., RISK] + novelty_of(traces[..., REMOTENESS], *usual[:2])
    lowest = np.minimum.accumulate(np.nan_to_num(risks, nan=np.inf), axis=1)
    seen = np.r_[lowest[np.isfinite(lowest)], 0.0]
    # Even if the sample misses nothing, it cannot vouch for a risk that few of its queries ended with.
    highest = np.quantile(np.minimum(lowest[:, -1], seen.max()), 0.9)
    steps = np.arange(highest, seen.min() - 8, -_RISK_STEP)
    # At each step, a query stops after its first wave with a lower risk; or, failing one, runs to its end.
    stops = np.count_nonzero(lowest[:, :, None] >= steps, axis=1)
    recalls = np.take_along_axis(np.c_[traces[..., FOUND] / k, final_recalls], stops, axis=1)
    by_kind = [
        _thresholds(steps, recalls[sample.kinds == kind], k, _MADE_UP_MISSES if kind else _STORED_MISSES)
        for kind in np.unique(sample.kinds)
    ]
    some, lessons = sample.queries[np.flatnonzero(stored)[:_WORK_SAMPLE]], ignoring(sample.positions[stored])
    stored_misses, curve = 1 - recalls[stored].mean(axis=0), list[tuple[float, float, float]]()
    for miss, threshold in zip(_MISSES, np.min(by_kind, axis=0), strict=True):
        if threshold == -np.inf or (curve and curve[-1][-1] > scan_effort(reader).work):
            break
        # Where the cells miss far less than was asked, so should the sign codes, since that costs little.
        margin = _margin_for(float(np.clip(2 * stored_misses[np.argmax(steps <= threshold)], miss / 3, miss)))
        plan = Plan([View(reader, Effort(margin, 0, Stopping(threshold, *usual[:2])))])
        curve.append((threshold, margin, plan.run(some, k, CORES, lessons=lessons)[2] / len(some)))
    return np.array(curve).reshape(-1, 3).T.copy(), usual


def calibrate(column: Column, held_out: Positions) -> Arrays:
    """The recall curves of a column with cells, whose centroids have ignored the points `held_out`."""
    if not len(held_out):
        return {}
    reader, sample, arrays = ColumnReader(column, len(column.rows)), make_sample(column, held_out), {}
    exact, truth = Plan([View(reader, scan_effort(reader, margin=SURE_MARGIN))]), np.empty((0, max(_CALIBRATED)))
    for k, share in sorted(_CALIBRATED.items(), reverse=True):
        rest = slice(len(truth), max(round(share * len(sample.kinds)), 128))
        more = exact.run(sample.queries[rest], k, CORES, lessons=ignoring(sample.positions[rest]))[1]
        truth = np.r_[truth[:, :k], more]
        arrays[f"curve_{k}"], arrays[f"remoteness_{k}"] = _calibrate_k(reader, sample.first(len(truth)), truth)
    return arrays


def effort_for(column: Column, fewest: int, k: int, recall: float) -> Effort | None:
    """The effort that delivers `recall` for any number of neighbours from `fewest` to `k`. None if none is known to."""
    low = max(known for known in _CALIBRATED if known <= fewest)
    high = min((known for known in _CALIBRATED if known >= k), default=max(_CALIBRATED))
    step, efforts = max(math.log2(_MISSES[0] / (1 - recall)), 0.0), []
    for known in (known for known in _CALIBRATED if low <= known <= high):
        curve = column.arrays.get(f"curve_{known}", np.empty((3, 0))).tolist()
        own_step = max(step, sum(work <= _FREE_WORK for work in curve[-1]) - 1)
        if own_step > len(curve[-1]) - 1:
            return None
        efforts.append([_between(row, own_step) for row in curve])
    thresholds, margins, works = zip(*efforts, strict=True)
    # The tenth neighbour tells how remote a query is; with fewer, the last one does.
    first, tenth = (column.arrays[f"remoteness_{known}"] for known in (1, max(high, TELLING_RANK)))
    familiar, spread, most_remote = (first + (tenth - first) * min(math.log(k, TELLING_RANK), 1)).tolist()
    # Past the largest calibrated k, the threshold leaves room for what is not known.
    excess = max(k / high, 1)
    work, stopping = works[-1] * excess**0.75, Stopping(min(thresholds) - 0.25 * math.log(excess), familiar, spread)
    if column.space.sparse:
        stopping = stopping._replace(
            most_remote=most_remote, most_work=min(_SPARSE_OVERRUN * work, _lists_work(column))
        )
    return Effort(max(margins), work, stopping)


def _between(values: list[float], step: float) -> float:
    whole = int(step)
    return values[whole] + (step - whole) * (values[math.ceil(step)] - values[whole])
