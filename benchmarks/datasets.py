"""Read ann-benchmarks HDF5 files, and score answers against their exact neighbours."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np

from nearcube.settings import Metric

METRICS: dict[str, Metric] = {"euclidean": "l2", "angular": "cosine", "dot": "dot"}
QUERIES = 1000
DEPTH = 100
# Two distances this close, relative to their size, are a tie: float32 arithmetic cannot order them.
TIE = 1e-6


def unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
    return vectors / np.where(lengths > 0, lengths, 1)


def distances(queries: np.ndarray, points: np.ndarray, metric: Metric) -> np.ndarray:
    """Every query's distance to every point, in float64."""
    queries, points = queries.astype(np.float64), points.astype(np.float64)
    if metric == "cosine":
        return 1 - unit(queries) @ unit(points).T
    products = queries @ points.T
    if metric == "dot":
        return -products
    return np.sqrt(((queries**2).sum(1)[:, None] - 2 * products + (points**2).sum(1)).clip(0))


def exact_neighbors(queries: np.ndarray, points: np.ndarray, metric: Metric, k: int = DEPTH) -> np.ndarray:
    """The rows of each query's k nearest points, nearest first, by brute force in bounded memory."""
    rows, best = np.empty((len(queries), 0), np.int64), np.empty((len(queries), 0))
    for start in range(0, len(points), 16_384):
        block = distances(queries, points[start : start + 16_384], metric)
        worst = best.max(axis=1, keepdims=True) if best.shape[1] == k else np.inf
        (useful,) = np.nonzero((block < worst).any(axis=0))
        best = np.hstack([best, block[:, useful]])
        rows = np.hstack([rows, np.broadcast_to(start + useful, (len(queries), len(useful)))])
        keep = np.argpartition(best, min(k, best.shape[1]) - 1, axis=1)[:, :k]
        rows, best = np.take_along_axis(rows, keep, 1), np.take_along_axis(best, keep, 1)
    return np.take_along_axis(rows, best.argsort(axis=1), 1)


@dataclass
class Dataset:
    name: str
    metric: Metric
    train: np.ndarray
    test: np.ndarray
    neighbors: np.ndarray

    @staticmethod
    def metric_of(path: Path) -> Metric:
        with h5py.File(path) as file:
            distance = file.attrs["distance"]
        if distance not in METRICS:
            raise SystemExit(f"{path} uses the distance {distance!r}; it should be one of {', '.join(METRICS)}")
        return METRICS[distance]

    @classmethod
    def read(cls, path: Path) -> "Dataset":
        """Read the points and the first 1,000 queries."""
        metric = cls.metric_of(path)
        with h5py.File(path) as file:
            train, test = file["train"].astype(np.float32)[:], file["test"].astype(np.float32)[:QUERIES]
            return cls(path.stem, metric, train, test, file["neighbors"][:QUERIES, :DEPTH])

    def write(self, path: Path) -> None:
        partial = path.with_suffix(".part")
        with h5py.File(partial, "w") as file:
            file.attrs["distance"] = next(name for name, metric in METRICS.items() if metric == self.metric)
            file["train"], file["test"], file["neighbors"] = self.train, self.test, self.neighbors
            file["distances"] = self._true_distances
        partial.rename(path)

    @classmethod
    def solve(cls, name: str, metric: Metric, train: np.ndarray, test: np.ndarray) -> "Dataset":
        """Make a set from points and queries by finding the exact neighbours."""
        train, test = np.asarray(train, np.float32), np.asarray(test, np.float32)
        return cls(name, metric, train, test, exact_neighbors(test, train, metric))

    def _distances_to(self, query: int, rows: np.ndarray) -> np.ndarray:
        return distances(self.test[query, None], self.train[rows], self.metric)[0]

    @cached_property
    def _true_distances(self) -> np.ndarray:
        return np.array([self._distances_to(query, rows) for query, rows in enumerate(self.neighbors)])

    def query_recall(self, query: int, found, k: int) -> float:
        """The share of the k nearest that were found. A point as near as the kth counts, and a row counts once."""
        hits, true = set(found[:k]), self._true_distances[query]
        others = hits.difference(self.neighbors[query, :k].tolist())
        count, limit = len(hits) - len(others), true[k - 1] + TIE * abs(true[k - 1])
        if others and (k == len(true) or true[k] <= limit):
            others = [row for row in others if 0 <= row < len(self.train)]
            count += int((self._distances_to(query, others) <= limit).sum())
        return count / k

    def recall(self, answers, k: int) -> float:
        """Mean recall of one answer, a sequence of rows, for each of the first queries."""
        scores = [self.query_recall(query, np.ravel(found).tolist(), k) for query, found in enumerate(answers)]
        return float(np.mean(scores))


def synthetic(count: int, dim: int = 128, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Points and queries from 1,000 overlapping clusters, each spread along 16 axes of its own, with some noise."""
    rng = np.random.default_rng(seed)
    points = np.empty((count + QUERIES, dim), np.float32)
    cluster_of = rng.integers(1000, size=len(points))
    members = np.split(cluster_of.argsort(kind="stable"), np.cumsum(np.bincount(cluster_of))[:-1])
    shared_axes = rng.standard_normal((32, dim), np.float32) / np.float32(np.sqrt(32))
    for rows in members:
        centre = rng.standard_normal(32, np.float32) @ shared_axes
        axes = rng.standard_normal((16, dim), np.float32) / 4
        spread = rng.standard_normal((len(rows), 16), np.float32) @ axes
        points[rows] = centre + spread + rng.standard_normal((len(rows), dim), np.float32) / 10
    return points[:count], points[count:]
