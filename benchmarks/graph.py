"""Time the 10-neighbour graph beside pynndescent's, from raw vectors and on every core; then near-duplicates."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from pynndescent import NNDescent

from benchmarks import markdown
from benchmarks.datasets import QUERIES, TIE, Dataset, distances, exact_neighbors
from benchmarks.machine import stamp
from nearcube import Index

T = TypeVar("T")
K, RECALL = 10, 0.95


def timed(run: Callable[[], T]) -> tuple[T, float]:
    """The result, and the best time of up to three runs: no more begin after five seconds."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < 5:
        began = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - began)
    return result, min(times)


def index_of(points: np.ndarray, metric: str) -> Index:
    index = Index(points.shape[1], metric, maintain=False)
    index.add(points)
    return index


def ours(points: np.ndarray, metric: str) -> np.ndarray:
    return index_of(points, metric).neighbor_graph(K, RECALL).indices.reshape(len(points), -1)


def theirs(points: np.ndarray, metric: str, width: int) -> np.ndarray:
    name = "euclidean" if metric == "l2" else metric
    return NNDescent(points, name, n_neighbors=width, low_memory=False, n_jobs=-1, random_state=0).neighbor_graph[0]


def scorer(points: np.ndarray, metric: str) -> Callable[[np.ndarray], float]:
    """Gives a graph's recall on a sample, by brute force. A point is not its own neighbour, and ties count."""
    sample = np.random.default_rng(1).choice(len(points), QUERIES, replace=False)

    def lengths(lists: np.ndarray) -> np.ndarray:
        pairs = zip(sample, lists, strict=True)
        return np.array([distances(points[row, None], points[near[near != row][:K]], metric)[0] for row, near in pairs])

    limits = lengths(exact_neighbors(points[sample], points, metric, K + 1)).max(axis=1, keepdims=True)
    return lambda graph: float((lengths(graph[sample]) <= limits * (1 + TIE) + 1e-12).mean())


def graph_rows(data: Dataset, widths: list[int]) -> list[list[str]]:
    points, metric = data.train, data.metric
    recall_of = scorer(points, metric)
    ours(points[:5000], metric), theirs(points[:50_000], metric, widths[0])
    graph, seconds = timed(partial(ours, points, metric))
    rows = [[data.name, "Nearcube", f"{recall_of(graph):.3f}", markdown.figure(seconds), ""]]
    for width in widths:
        graph, slower = timed(partial(theirs, points, metric, width))
        name, recall = f"pynndescent, n_neighbors {width}", recall_of(graph)
        rows.append([data.name, name, f"{recall:.3f}", markdown.figure(slower), markdown.times(slower / seconds)])
        if recall >= RECALL:
            break
    return rows


def duplicate_rows(data: Dataset, radius: float) -> list[list[str]]:
    points, rows = data.train, []
    cases = [(0, 1.0), (0, 0.98), (20_000, 0.98), (200_000, 0.98)]
    for copies, recall in cases:
        index = index_of(np.r_[points, points[:1].repeat(copies, axis=0)], data.metric)
        groups, seconds = timed(partial(index.duplicates, radius, recall))
        counts = [copies, recall, len(groups), sum(map(len, groups))]
        rows.append([*(f"{count:,}" for count in counts), markdown.figure(seconds)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="an HDF5 set")
    widths = "pynndescent's n_neighbors, tried in order until one reaches the recall"
    parser.add_argument("--widths", type=int, nargs="+", default=[*range(13, 20), 22, 25, 30, 40, 60], help=widths)
    parser.add_argument("--radius", type=float, help="also find near-duplicates at this distance")
    options = parser.parse_args()
    data = Dataset.read(options.file)
    print(stamp(), end="\n\n")
    print(markdown.table(["Set", "Builder", "Recall", "Seconds", "Over Nearcube"], graph_rows(data, options.widths)))
    if options.radius is not None:
        header = ["Copies added", "Recall asked", "Groups", "Points in them", "Seconds"]
        print("", markdown.table(header, duplicate_rows(data, options.radius)), sep="\n")


if __name__ == "__main__":
    main()
