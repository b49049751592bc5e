"""Made-up points for the engine's tests, and float64 checks of its answers."""

import numpy as np
from oracle import true_distances

from nearcube import Index
from nearcube.index import Subset

METRICS = ("l2", "cosine", "dot")


def cloud(rng, count, dim=48, queries=0):
    """Overlapping clusters in 14 directions, like embeddings: cells help, but neighbours cross their walls."""
    total = count + queries
    hidden = rng.normal(size=(40, 14))[rng.integers(40, size=total)] + rng.normal(size=(total, 14))
    points = (hidden @ rng.normal(size=(14, dim)) + 0.1 * rng.normal(size=(total, dim)) + 1).astype(np.float32)
    return (points[:count], points[count:]) if queries else points


def built(vectors, metric="l2", cube=None, **options):
    index = Index(vectors.shape[1], metric, cube, **options)
    index.add(vectors)
    index.optimize()
    return index


def subset_of(allowed):
    rows = np.flatnonzero(allowed)
    return Subset(lambda low, high: rows[(low <= rows) & (rows < high)])


def all_distances(vectors, queries, metric="l2", allowed=True):
    """Quick, and precise enough to judge recall by."""
    vectors, queries = vectors.astype(np.float64), queries.astype(np.float64)
    if metric == "cosine":
        vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    if metric == "l2":
        vectors, queries = vectors - queries.mean(axis=0), queries - queries.mean(axis=0)
    scores = (metric == "l2") * (vectors**2).sum(axis=1) - 2 * queries @ vectors.T
    return np.where(allowed, scores, np.inf)


def recall_of(rows, distances):
    k = rows.shape[1]
    assert rows.min() >= 0
    assert (np.diff(np.sort(rows), axis=1) > 0).all()
    return (np.take_along_axis(distances, rows, 1) <= np.partition(distances, k - 1)[:, k - 1 : k]).mean()


def assert_exact(index, vectors, queries, k, allowed=True, **options):
    """Alone and in a batch, the answers have brute force's distances, and each belongs to its row."""
    many_rows, many_distances = index.search(queries, k, 1, **options)
    for query, batch_rows, batch_distances in zip(queries, many_rows, many_distances, strict=True):
        truth = np.where(allowed, true_distances(vectors, query, index.metric), np.inf)
        expected = np.sort(truth[np.isfinite(truth)])[:k]
        rounding = {"l2": 0, "cosine": 1e-14, "dot": 1e-14 * float(abs(vectors).max()) * float(abs(query).sum())}
        rows, distances = index.search(query, k, 1, **options)
        np.testing.assert_allclose(distances, expected, rtol=1e-12, atol=rounding[index.metric])
        np.testing.assert_allclose(distances, truth[rows], rtol=1e-12, atol=rounding[index.metric])
        assert len(set(rows)) == len(rows)
        assert batch_rows.tolist() == [*rows, *[-1] * (k - len(rows))]
        assert batch_distances.tolist() == [*distances, *[np.inf] * (k - len(rows))]


def texts(rng, count, queries, dim=128, words=4000, topics=60):
    """Passages, keywords and questions, embedded as sums of words. Most of a passage's words belong to its topic."""
    meanings = rng.normal(size=(words, dim)) + 0.9 * rng.normal(size=(topics, dim))[np.arange(words) % topics]
    own = rng.integers(topics, size=(count, 1)) + topics * rng.integers(words // topics, size=(count, 6))
    chosen = np.where(rng.random(own.shape) < 0.2, rng.integers(words, size=own.shape), own)
    keywords, what_does_it_mean = meanings[rng.choice(words, queries, replace=False)], 0.7 * meanings[0]
    return (some.astype(np.float32) for some in (meanings[chosen].sum(axis=1), keywords, keywords + what_does_it_mean))
