"""Near-duplicates and the neighbour graph, against brute force."""

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from sklearn.cluster import DBSCAN
from sklearn.manifold import Isomap
from sklearn.neighbors import LocalOutlierFactor

from benchmarks.datasets import distances, unit
from nearcube import Cube, Index, InvalidInputError
from nearcube.index import Subset

every_metric = pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])


def points(rng, count, dim=48, spread=12):
    return np.float32(rng.normal(size=(count, spread)) @ rng.normal(size=(spread, dim)))


def index_of(vectors, metric="l2", cube=None, sealed=False):
    index = Index(vectors.shape[1], metric, cube, maintain=sealed)
    index.add(vectors)
    index.optimize()
    return index


def true_groups(vectors, metric, radius, rows):
    links = np.argwhere(distances(vectors[rows], vectors[rows], metric) <= radius)
    labels = connected_components(coo_array((np.ones(len(links)), links.T), (len(rows),) * 2), directed=False)[1]
    return sorted(rows[labels == label].tolist() for label in np.flatnonzero(np.bincount(labels) > 1))


def listed(groups):
    return [group.tolist() for group in groups]


@every_metric
@pytest.mark.parametrize("cube", [None, Cube(dims=5, epsilon=0.1, nested=False, tables=2)])
def test_groups_are_exact_among_deletes_filters_and_segments(rng, metric, cube):
    vectors = points(rng, 2000) + 3
    index = index_of(vectors[:1950], metric, cube, sealed=True)
    radius = np.quantile(distances(vectors[:500], vectors[500:], metric), 0.001)
    index.remove(np.arange(0, 1950, 30))
    assert listed(index.duplicates(radius, 1)) == true_groups(vectors, metric, radius, index.rows()) != []
    index.add(vectors[1950:])
    odd = Subset(lambda low, high: np.arange(low | 1, high, 2))
    rows = index.rows()
    assert listed(index.duplicates(radius, 1, subset=odd)) == true_groups(vectors, metric, radius, rows[rows % 2 == 1])


@pytest.mark.parametrize("recall", [0.8, 0.98])
@pytest.mark.parametrize("apart", [0, 1000])
def test_recall_holds_for_rare_links_of_the_full_length(rng, recall, apart):
    latent, axes = rng.normal(size=(30_000, 24)), np.linalg.qr(rng.normal(size=(64, 24)))[0].T
    latent[-1000:] = latent[:1000] + 1.99 * unit(rng.normal(size=(1000, 24)))
    # Clusters far apart, and a crowd of copies whose easy links must not stand for the rest.
    vectors = latent @ axes + apart * rng.normal(size=(10, 64))[np.arange(30_000) % 10]
    vectors[5000:8000] = vectors[5000]
    labels = np.arange(30_000)
    for group in index_of(vectors).duplicates(2.0, recall):
        labels[group] = group[0]
    assert (labels[:1000] == labels[-1000:]).mean() >= recall - 0.01


@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("noise", [0, 1e-5])
def test_twenty_thousand_copies_make_one_group(rng, metric, noise):
    vectors = points(rng, 25_000)
    copies = np.sort(rng.permutation(25_000)[:20_000])
    vectors[copies] = vectors[0] + noise * rng.normal(size=(20_000, 48))
    assert listed(index_of(vectors, metric).duplicates(0.001)) == [sorted({0, *copies.tolist()})]


def test_two_crowds_join_only_if_the_radius_spans_their_gap(rng):
    vectors = points(rng, 9000)
    vectors[:6000] = 0
    vectors[3000:6000, 0] = 0.5
    index = index_of(vectors)
    assert listed(index.duplicates(0.5)) == [list(range(6000))]
    assert listed(index.duplicates(0.4999)) == listed(index.duplicates(0)) == [[*range(3000)], [*range(3000, 6000)]]


def test_tiny_and_extreme_cases():
    assert Index(2).duplicates(1) == index_of(np.ones((1, 2))).duplicates(1) == []
    index = index_of(np.array([[4e6, 0], [4e6 + 1, 0], [4e6 + 3, 0], [-1e15, 1e15]]))
    assert listed(index.duplicates(1)) == [[0, 1]]
    assert listed(index.duplicates(1e300)) == [[0, 1, 2, 3]]
    for radius in (-1, float("nan"), "1"):
        with pytest.raises(InvalidInputError, match="radius"):
            index.duplicates(radius)
    with pytest.raises(InvalidInputError, match="below the number of points, 4"):
        index.neighbor_graph(4)


def test_a_checkpoint_ends_the_join(rng):
    calls = []

    def give_up_later():
        calls.append(None)
        if len(calls) > 4:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        index_of(points(rng, 5000)).duplicates(1, checkpoint=give_up_later)


@every_metric
@pytest.mark.parametrize(
    ("count", "k", "recall"), [(3, 2, 1), (700, 60, 1), (9000, 1, 0.9), (9000, 10, 0.95), (5000, 200, 0.05)]
)
def test_the_graph_reaches_its_recall_with_exact_distances(rng, metric, count, k, recall):
    vectors = points(rng, count) + 1
    graph = index_of(vectors, metric).neighbor_graph(k, recall)
    rows = np.arange(min(count, 1000))
    nearest, found = (array.reshape(count, -1)[rows, -k:] for array in (graph.indices, graph.data))
    true = distances(vectors[rows], vectors, metric)
    true[rows, rows] = np.inf
    np.testing.assert_allclose(found, np.take_along_axis(true, nearest, 1), rtol=1e-9, atol=1e-9)
    assert (np.diff(found) >= 0).all()
    assert np.diff(np.sort(nearest)).all()
    reached = (found <= np.partition(true, k - 1)[:, k - 1, None] + 1e-9).mean()
    assert reached >= (recall if recall == 1 else recall - 0.015)


def test_the_graph_keeps_copies_and_skips_removed_rows(rng):
    vectors = points(rng, 8000)
    vectors[:5000] = vectors[0]
    index = index_of(vectors, sealed=True)
    index.remove([1, 7000])
    graph = index.neighbor_graph(5)
    assert np.flatnonzero(np.diff(graph.indptr) != 6).tolist() == [1, 7000]
    assert not np.isin(graph.indices, [1, 7000]).any()
    assert not graph.data[: graph.indptr[5000]].any()
    assert graph.data[graph.indptr[5000] :].reshape(-1, 6)[:, 1:].all()


def test_scikit_learn_and_scipy_accept_the_graph(rng):
    vectors = points(rng, 300, spread=3).astype(np.float64)
    graph = index_of(vectors).neighbor_graph(20)
    outliers = LocalOutlierFactor(20, metric="precomputed").fit(graph).negative_outlier_factor_
    np.testing.assert_allclose(outliers, LocalOutlierFactor(20).fit(vectors).negative_outlier_factor_)
    assert np.array_equal(DBSCAN(3, metric="precomputed").fit_predict(graph), DBSCAN(3).fit_predict(vectors))
    assert Isomap(n_neighbors=20, metric="precomputed").fit_transform(graph).shape == (300, 2)
    whole = np.triu(distances(vectors, vectors, "l2"), 1)
    assert minimum_spanning_tree(graph).sum() == pytest.approx(minimum_spanning_tree(whole).sum())
