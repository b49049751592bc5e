"""Check that every kind of query gets the recall that it asks for, with no audit behind it."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from benchmarks import machine, workloads
from benchmarks.datasets import TIE, Dataset
from benchmarks.results import RESULTS, save
from benchmarks.tables import promise_table
from benchmarks.texts import definitions, passages, tf_idf
from nearcube import Index
from nearcube.index import Subset
from nearcube.settings import Metric
from nearcube.shard.audit import Auditor

QUERIES = 500
ASKED = [(10, 0.9), (10, 0.95), (10, 0.98), (1, 0.98), (100, 0.98), (1000, 0.98)]
ALLOWANCE = 0.01
FILTERED = "a new filter on each"


class Case(NamedTuple):
    name: str
    metric: Metric
    points: Any
    # By kind. Each of the kind `FILTERED` may return its own random half of the points.
    queries: dict[str, Any]


def dense_cases(folder: Path, random: np.random.Generator) -> Iterator[Case]:
    for name in ("fashion", "minilm", "mpnet", "sift", "words", "words-dot"):
        data = Dataset.read(folder / f"{name}.hdf5")
        kinds = {"held out": data.test}
        for kind in ("questions", "keywords"):
            if (path := folder / f"{name}-{kind}.hdf5").exists():
                kinds[kind] = Dataset.read(path).test
        made = workloads.derived(data.train, data.metric, QUERIES, random)
        made |= workloads.rescaled(data.test) if data.metric == "l2" else {}
        filtered = {FILTERED: kinds["questions"]} if "questions" in kinds else {}
        yield Case(name, data.metric, data.train, kinds | made | filtered)
        if name == "minilm":
            for noise in (0.1, 0.5):
                points = workloads.families(random.permutation(data.train)[:5000], 12, noise, random)
                yield Case(f"5,000 of minilm × 12, noise {noise}", "cosine", points, kinds | {FILTERED: data.test})
        if name == "fashion":
            yield Case("4,000 of fashion × 12 brightnesses", "l2", workloads.brightnesses(data.train[:4000], 12), kinds)


def sparse_case(folder: Path, random: np.random.Generator) -> Case:
    texts = definitions(folder)
    stored = random.permutation(passages(texts, 16, random)).tolist()
    kinds = {
        "held out": stored[:QUERIES],
        "four words": [" ".join(random.permutation(text.split())[:4]) for text in stored[:QUERIES]],
        "unseen passages": random.permutation(passages(texts[len(texts) // 2 :], 1, random))[:QUERIES].tolist(),
    }
    matrix = tf_idf([text for some in kinds.values() for text in some] + stored[QUERIES:], "trigrams")
    queries = {kind: matrix[QUERIES * n : QUERIES * (n + 1)] for n, kind in enumerate(kinds)}
    return Case("edited passages, sparse", "cosine", matrix[QUERIES * len(kinds) :], queries)


def delivered(index: Index, case: Case, kind: str, random: np.random.Generator) -> dict[str, float]:
    """Mean recall for each of `ASKED`, against exact search, which the tests hold to brute force in float64."""
    queries, subsets = case.queries[kind][:QUERIES], []
    if kind == FILTERED:
        subsets = [_subset(np.flatnonzero(random.random(len(index)) < 0.5)) for _ in queries]

    def search(k: int, recall: float) -> np.ndarray:
        each = [index.search(query, k, recall, subset=own)[1] for own, query in zip(subsets, queries, strict=False)]
        return np.array(each) if each else index.search(queries, k, recall)[1]

    true = search(max(k for k, _ in ASKED), 1)
    limits = true + TIE * abs(true)
    return {f"k = {k}, {recall}": round((search(k, recall) <= limits[:, k - 1 : k]).mean(), 4) for k, recall in ASKED}


def _subset(rows: np.ndarray) -> Subset:
    return Subset(lambda low, high: rows[(low <= rows) & (rows < high)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where `recipes` has put the data sets")
    parser.add_argument("--seed", type=int, default=0, help="for the points and queries that are made up")
    parser.add_argument("--results", type=Path, default=RESULTS, help="the folder that keeps the measurements")
    options = parser.parse_args()
    random, runs, broken = np.random.default_rng(options.seed), [], []

    def check(case: Case) -> None:
        index = Index(case.points.shape[1], case.metric, sparse=sparse.issparse(case.points))
        index.add(case.points)
        index.optimize()
        for kind in case.queries:
            recalls = delivered(index, case, kind, random)
            print(case.name, kind, *recalls.values(), file=sys.stderr)
            runs.append({**machine.stamp(), "data": case.name, "queries": kind, "delivered": recalls})
            for (_, asked), (label, got) in zip(ASKED, recalls.items(), strict=True):
                if got < asked - ALLOWANCE:
                    broken.append(f"{case.name}: {kind} got {got} at {label}")

    Auditor.sample = lambda *_: None
    for case in dense_cases(options.folder, random):
        check(case)
    check(sparse_case(options.folder, random))
    save(options.results / "promise.json", runs)
    print(promise_table(options.results))
    sys.exit("\n".join(broken) or None)


if __name__ == "__main__":
    main()
