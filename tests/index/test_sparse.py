"""Sparse indexes, against brute force on the same vectors made dense."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from serving import wait_until

from benchmarks.datasets import distances
from nearcube import Cube, Index, InvalidInputError
from nearcube.index import Subset

every_metric = pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])


def documents(rng, count, features=400, length=8):
    """Signed vectors of many lengths, whose features are as unevenly used as words."""
    places = np.repeat(np.arange(count), length), rng.zipf(1.3, count * length) % features
    values = rng.normal(0.5, size=count * length) * np.repeat(rng.lognormal(size=count), length)
    return sparse.csr_array((values, places), (count, features)).astype(np.float32)


def spread_out(matrix):
    """The same vectors, with their features all over the 2³²."""
    indices = 2**32 - 1 - matrix.indices.astype(np.int64) * 10_000_019
    return sparse.csr_array((matrix.data.copy(), indices, matrix.indptr), (matrix.shape[0], 2**32))


def assert_exact(index, points, queries, allowed, k=10, radius=None, **options):
    rows, found = index.search(spread_out(queries), k, radius=radius, **options)
    true = distances(queries.toarray(), points.toarray(), index.metric)
    best = np.sort(true[:, allowed])[:, :k]
    np.testing.assert_allclose(found, np.where(best <= (radius or np.inf), best, np.inf), atol=1e-6)
    np.testing.assert_allclose(found[rows >= 0], np.take_along_axis(true, rows, 1)[rows >= 0], atol=1e-6)
    assert np.isin(rows[rows >= 0], allowed).all()


@every_metric
@pytest.mark.parametrize("cube", [None, Cube(dims=5, epsilon=0.1, nested=False)])
def test_exact_search_through_writes_merges_and_filters(rng, metric, cube):
    points, queries = documents(rng, 9500), documents(rng, 30)
    index = Index(2**32, metric, cube, sparse=True)
    for start, stop in [(0, 1), (1, 100), (100, 9400), (9400, 9500)]:
        index.optimize()
        index.add(spread_out(points[start:stop]), remove=np.arange(1, start, 7))
        assert_exact(index, points, queries, index.rows(), min(10, stop), recall=1)
    rows = index.rows()
    for step in (2, 500):
        subset = Subset(lambda low, high, step=step: np.arange(low + -low % step, high, step))
        assert_exact(index, points, queries, rows[rows % step == 0], recall=1, subset=subset)
    radius = float(np.quantile(distances(queries.toarray(), points.toarray(), metric), 0.002))
    assert_exact(index, points, queries, rows, 100, radius, recall=1)
    stored, sent = index.vectors([9499, 0, 200]), spread_out(points[[9499, 0, 200]]).sorted_indices()
    assert all(np.array_equal(getattr(stored, part), getattr(sent, part)) for part in ("data", "indices", "indptr"))
    assert index.stats().buckets > 10
    assert index.hash(spread_out(queries[:1])).buckets


@every_metric
def test_ties_come_in_row_order_and_a_radius_includes_its_edge(metric):
    index = Index(5000, metric, sparse=True)
    index.add(sparse.eye_array(3000, 5000))
    index.optimize()
    rows, found = index.search({"indices": [2500], "values": [1]}, 4, 1)
    assert rows.tolist() == [2500, 0, 1, 2]
    assert index.search({"indices": [2500], "values": [1]}, 4, 1, radius=found[1])[0].tolist() == [2500, 0, 1, 2]
    assert index.search({"indices": [4000], "values": [1]}, 3)[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("scale", [1e-30, 1e14])
@every_metric
def test_extreme_values_are_ranked_exactly(rng, metric, scale):
    points = documents(rng, 600)
    points = (points / abs(points).max() * scale).astype(np.float32)
    index = Index(400, metric, sparse=True)
    index.add(points)
    index.optimize()
    true = np.sort(distances(points[:20].toarray(), points.toarray(), metric))[:, 1:5]
    np.testing.assert_allclose(index.search(points[:20], 5, 1)[1][:, 1:], true, rtol=1e-5, atol=1e-12 * abs(true).max())


def test_a_segment_of_empty_vectors():
    index = Index(10, "l2", sparse=True)
    assert index.hash({"indices": [3], "values": [1]}).cubes
    index.add(sparse.csr_array((600, 10)))
    index.optimize()
    rows, found = index.search({"indices": [3], "values": [2]}, 2)
    assert (rows.tolist(), found.tolist()) == ([0, 1], [2, 2])


@every_metric
def test_cells_are_probed_where_lists_are_long_and_deliver_the_recall(rng, metric):
    topics = rng.normal(size=(500, 150)) * (rng.random((500, 150)) < 0.6)
    dense = topics[rng.integers(500, size=10_300)] * rng.normal(1, 0.3, (10_300, 150))
    points, queries = sparse.csr_array(dense[300:]), sparse.csr_array(dense[:300])
    index = Index(150, metric, sparse=True)
    index.add(points)
    index.optimize()
    true = np.sort(distances(np.float32(dense[:300]), np.float32(dense[300:]), metric))[:, 9, None]
    assert (index.search(queries, 10, 0.95)[1] <= true + 1e-6).mean() >= 0.94
    # Only searches that probe cells are audited.
    wait_until(lambda: index.stats().audited_queries, "an audit")
    assert index.stats().measured_recall > 0.9


@every_metric
def test_duplicates_and_the_graph(rng, metric):
    points = documents(rng, 1500)
    index = Index(2**32, metric, sparse=True, maintain=False)
    index.add(spread_out(points))
    true = distances(points.toarray(), points.toarray(), metric)
    np.fill_diagonal(true, np.inf)
    radius = np.quantile(true, 0.0003) * (1 + 1e-7)
    labels = connected_components(true <= radius, directed=False)[1]
    groups = [np.flatnonzero(labels == label).tolist() for label in np.flatnonzero(np.bincount(labels) > 1)]
    assert [group.tolist() for group in index.duplicates(radius, 1)] == sorted(groups)
    np.testing.assert_allclose(index.neighbor_graph(5).data.reshape(1500, -1)[:, -5:], np.sort(true)[:, :5], atol=1e-6)


def test_duplicates_reach_their_recall_among_many_points(rng):
    places = np.repeat(np.arange(8000), 30), rng.integers(2**20, size=240_000)
    points = sparse.csr_array((np.ones(240_000), places), (8000, 2**20))
    edited = points[:1000]
    edited.data[::15] = 0
    index = Index(2**20, sparse=True, maintain=False)
    index.add(sparse.vstack([points, edited]))
    groups = index.duplicates(0.04, 0.95)
    assert len(groups) >= 940
    assert all(first + 8000 == second for first, second in groups)


@pytest.mark.parametrize(
    ("vectors", "problem"),
    [
        (np.ones((1, 10)), "sparse vectors should be"),
        (np.empty(0, np.float32), "sparse vectors should be"),
        (sparse.eye_array(2, 11), "has 11 features, and should have 200000"),
        ([{"indices": [1], "values": [1]}, {"indices": [2], "values": [-0.0]}], "vector 1 is a zero vector"),
        ({"indices": [200_000], "values": [1]}, "from 0 to 199999"),
        ({"indices": np.arange(100_001), "values": np.ones(100_001)}, "the limit is 100,000"),
    ],
)
def test_bad_vectors_change_nothing(vectors, problem):
    index = Index(200_000, sparse=True)
    index.add({"indices": [5], "values": [1]})
    index.search({"indices": [5], "values": [1]})
    for method in (index.add, index.search):
        with pytest.raises(InvalidInputError, match=problem):
            method(vectors)
    assert len(index) == 1


def test_a_dense_index_says_how_to_take_sparse_vectors():
    with pytest.raises(InvalidInputError, match="sparse=True"):
        Index(3).add(sparse.eye_array(3))
