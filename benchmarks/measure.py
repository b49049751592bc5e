"""Build one contender's index on one set and time its searches. Runs in a process of its own."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from benchmarks.contenders import CONTENDERS, Contender, Search
from benchmarks.datasets import Dataset
from benchmarks.machine import CORES, ROOT, peak_megabytes, resident_megabytes, timed_environment
from benchmarks.sweep import Point, bracket, speed_at

HEADLINE = 0.95
TARGETS = {10: (HEADLINE, 0.99, 0.9), 1: (HEADLINE, 0.99), 100: (HEADLINE, 0.99)}
# A setting is timed for about this long; the headline's k gets three times as much.
SECONDS = 0.12
FEWEST_QUERIES = 100
ROUGH_QUERIES, ROUGH_SECONDS = 200, 0.04
LONGEST_SHORTLIST = 5000
# A setting that falls short of its recall and is slower than this many queries a second for each core ends a sweep.
HOPELESS = 100


class Choice(NamedTuple):
    step: int
    shortlist: int
    qps: float


@dataclass
class Job:
    path: str
    contender: str
    build: dict[str, Any] = field(default_factory=dict)
    ks: list[int] = field(default_factory=lambda: list(TARGETS))
    # For each "k@recall", the step and shortlist that won before, or None if nothing reached it.
    known: dict[str, list[int] | None] = field(default_factory=dict)
    # Stop after the headline figure unless it is above this.
    to_beat: float = 0
    exact: bool = True

    def run(self) -> dict[str, Any]:
        environment = timed_environment(**CONTENDERS[self.contender].environment)
        with tempfile.NamedTemporaryFile("r") as result:
            command = [sys.executable, "-m", "benchmarks.measure", json.dumps(asdict(self)), result.name]
            finished = subprocess.run(command, cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True)
            if finished.returncode:
                raise ChildProcessError(f"exit status {finished.returncode}\n{finished.stderr[-2000:]}")
            return json.load(result)


class Stopwatch:
    """Times search settings for one k, each at most once."""

    def __init__(self, contender: Contender, data: Dataset, queries: np.ndarray, k: int) -> None:
        self.contender, self.data, self.queries, self.k = contender, data, queries, k
        self.seconds = SECONDS * (3 if k == 10 else 1)
        self.points: dict[str, dict[tuple[int, int], Point]] = {"batch": {}, "single": {}}
        self.rough_points: dict[tuple[int, int], Point] = {}
        self.batch_answers: dict[tuple[int, int], Any] = {}

    def batch(self, step: int, shortlist: int) -> Point:
        """All the queries in one call, on all cores: the quickest of the calls that fit in the time."""
        if (step, shortlist) not in self.points["batch"]:
            search = self.contender.searcher(self.k, step, shortlist, CORES)
            search(self.queries[:8])
            passes, deadline = [], perf_counter() + self.seconds / 2
            while (start := perf_counter()) < deadline:
                answers = search(self.queries)
                passes.append((perf_counter() - start, answers))
            seconds, answers = min(passes, key=lambda timed: timed[0])
            self.batch_answers[step, shortlist] = answers
            self.points["batch"][step, shortlist] = self._point(
                self.data.recall(answers, self.k), len(answers) / seconds
            )
        return self.points["batch"][step, shortlist]

    def single(self, step: int, shortlist: int) -> Point:
        """One query a call, on one thread: the quickest whole pass, or as much of one as fits in the time."""
        if (step, shortlist) not in self.points["single"]:
            whole = self.batch(step, shortlist)["recall"]
            search = self.contender.searcher(self.k, step, shortlist, 1)
            queries = list(self.queries[:, None] if self.contender.one_as_matrix else self.queries)
            search(queries[-1])
            passes, deadline = [], perf_counter() + self.seconds
            while perf_counter() < deadline:
                qps, answers = self._pass(partial(map, search), queries, FEWEST_QUERIES, self.seconds)
                if not passes or len(answers) == len(queries):
                    passes.append((qps, answers))
            qps, answers = max(passes, key=lambda timed: timed[0])
            # The batch answered every query. Correct its recall by however these answers differ from its own.
            paired = self.data.recall(self.batch_answers[step, shortlist][: len(answers)], self.k)
            self.points["single"][step, shortlist] = self._point(
                whole + self.data.recall(answers, self.k) - paired, qps
            )
        return self.points["single"][step, shortlist]

    @staticmethod
    def _pass(search: Search, queries: Sequence, chunk: int, seconds: float) -> tuple[float, list]:
        """Answer chunks of queries until they or the seconds run out. Returns the speed and the answers."""
        answers, start = [], perf_counter()
        while len(answers) < len(queries) and perf_counter() - start < seconds:
            answers.extend(search(queries[len(answers) : len(answers) + chunk]))
        return len(answers) / (perf_counter() - start), answers

    @staticmethod
    def _point(recall: float, qps: float) -> Point:
        return Point(recall=round(recall, 5), qps=round(qps, 1))

    def rough(self, step: int, shortlist: int) -> Point:
        """A quick look, on as few queries as a slow setting allows. It steers the sweep and is not reported."""
        if (step, shortlist) not in self.rough_points:
            search = self.contender.searcher(self.k, step, shortlist, CORES)
            search(self.queries[:8])
            qps, answers = self._pass(search, self.queries, ROUGH_QUERIES, ROUGH_SECONDS)
            self.rough_points[step, shortlist] = self._point(self.data.recall(answers, self.k), qps)
        return self.rough_points[step, shortlist]

    def reach(self, probe: Callable[..., Point], target: float, step: int, shortlist: int, floor=0) -> Choice | None:
        probe = partial(probe, shortlist=shortlist)
        found = bracket(probe, target, step, self.contender.last_step, max(floor, HOPELESS * CORES))
        if found is None:
            return None
        return Choice(found, shortlist, speed_at([probe(max(found - 1, 0)), probe(found)], target))

    def explore(self, target: float, step: int, shortlist: int) -> Choice | None:
        """Search the steps, and halve or double the shortlist for as long as that pays."""
        if not self.contender.reranks:
            return self.reach(self.rough, target, step, 0)
        # A shortlist too short for the target shows at a generous step, without a sweep.
        while self.rough(min(step + 9, self.contender.last_step), shortlist)["recall"] < target:
            if shortlist > LONGEST_SHORTLIST:
                break
            shortlist, step = 2 * shortlist, step + 1
        best = self.reach(self.rough, target, step, shortlist)
        for factor in (0.5, 2):
            while best and (length := int(best.shortlist * factor)) >= self.k:
                other = self.reach(self.rough, target, best.step, length, floor=best.qps)
                if other is None or other.qps <= best.qps:
                    break
                best = other
        return best

    def time(self, target: float, step: int, shortlist: int) -> Choice | None:
        """Time the settings on either side of the target, in both modes, starting from a good guess."""
        # The queries that a rough look left out may need a longer shortlist.
        for length in (shortlist, 2 * shortlist):
            if found := self.reach(self.batch, target, step, length):
                bracket(partial(self.single, shortlist=length), target, found.step, self.contender.last_step)
                return found
        return None


def build(job: Job) -> tuple[Contender, dict[str, Any]]:
    contender = CONTENDERS[job.contender](Dataset.metric_of(Path(job.path)))
    before = resident_megabytes()
    points = contender.prepare(Dataset.read(Path(job.path)).train)
    start = perf_counter()
    contender.build(points, **job.build)
    seconds = perf_counter() - start
    del points  # A library that keeps these, in place of a copy, is charged for them.
    return contender, {
        "build_seconds": round(seconds, 3),
        "megabytes": round(resident_megabytes() - before),
        "peak_megabytes": round(peak_megabytes() - before),
    }


def measure(job: Job) -> dict[str, Any]:
    contender, result = build(job)
    result |= {"known": {}, "points": {}}
    data = Dataset.read(Path(job.path))
    queries = contender.prepare(data.test)
    for k in [k for k in contender.ks if k in job.ks and k <= data.neighbors.shape[1] and contender.approximate]:
        watch = Stopwatch(contender, data, queries, k)
        step, shortlist = contender.first_step, 40 + 4 * k
        for target in TARGETS[k]:
            key = f"{k}@{target}"
            guess = job.known[key] if key in job.known else watch.explore(target, step, shortlist)
            best = guess and watch.time(target, *guess[:2])
            result["known"][key] = best and best[:2]
            if best:
                step, shortlist, _ = best
            result["points"][str(k)] = {mode: list(points.values()) for mode, points in watch.points.items()}
            if key == f"10@{HEADLINE}" and (speed_at(watch.points["single"].values(), target) or 0) < job.to_beat:
                return result
    if contender.exact and job.exact:
        watch, step = Stopwatch(contender, data, queries, 10), contender.last_step + 1
        result["exact"] = {"batch": watch.batch(step, 0), "single": watch.single(step, 0)}
    return result


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(measure(Job(**json.loads(sys.argv[1])))))
