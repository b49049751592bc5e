import numpy as np
import pytest
from clouds import METRICS, all_distances, built, cloud, recall_of, subset_of

from nearcube import Cube, Index

pytestmark = pytest.mark.usefixtures("no_audit")


@pytest.fixture(scope="module", params=METRICS)
def loaded(request):
    vectors, queries = cloud(np.random.default_rng(1), 30_000, queries=1000)
    return built(vectors, request.param), vectors, queries, all_distances(vectors, queries, request.param)


@pytest.mark.parametrize("k", [1, 4, 10, 30, 100, 1000])
def test_recall_is_delivered_for_any_k(loaded, k):
    index, _, queries, distances = loaded
    count = 1000 if k <= 10 else 200
    for recall in (0.8, 0.95, 0.99):
        assert recall_of(index.search(queries[:count], k, recall)[0], distances[:count]) >= recall - 0.01


def test_an_easy_query_is_not_charged_for_a_high_recall(loaded):
    index, _, queries, distances = loaded
    assert recall_of(index.search(queries, 10, 0.9)[0], distances) < 0.97
    assert recall_of(index.search(queries, 10, 0.95)[0], distances) < 0.99


def test_one_query_at_a_time_gives_the_batch_answer(loaded):
    index, _, queries, _ = loaded
    batch = index.search(queries[:50], 7, 0.85, threads=2)[0]
    assert [index.search(query, 7, 0.85)[0].tolist() for query in queries[:50]] == batch.tolist()


def test_recall_holds_within_a_radius(loaded):
    index, _, queries, _ = loaded
    radius = float(np.median(index.search(queries[:300], 5, 1)[1][:, -1]))
    exact, found = ((index.search(queries[:300], 200, recall, radius=radius)[0] >= 0).sum(1) for recall in (1, 0.9))
    assert (found[exact > 0] / exact[exact > 0]).mean() >= 0.89


@pytest.mark.parametrize("share", [0.5, 0.2, 0.02])
def test_recall_holds_under_a_filter_that_leads_away(loaded, share):
    index, vectors, queries, distances = loaded
    allowed, far = vectors[:, 0] > np.quantile(vectors[:, 0], 1 - share), queries[:, 0].argsort()[:300]
    for recall in (0.9, 0.98):
        rows = index.search(queries[far], 10, recall, subset=subset_of(allowed))[0]
        assert recall_of(rows, np.where(allowed, distances[far], np.inf)) >= recall - 0.01


@pytest.mark.parametrize("share", [0.5, 0.15])
def test_recall_holds_under_a_scattered_filter_with_a_crowded_part(loaded, share):
    index, vectors, queries, distances = loaded
    crowded = distances[0] < np.quantile(distances[0], 0.02)
    allowed = crowded | (np.random.default_rng(0).random(len(vectors)) < share)
    for some in (np.arange(300), distances[:, crowded].min(axis=1).argsort()[:100]):
        rows = index.search(queries[some], 10, 0.9, subset=subset_of(allowed))[0]
        assert recall_of(rows, np.where(allowed, distances[some], np.inf)) >= 0.89


def clusters_in_order(rng):
    return np.concatenate([rng.normal(size=(1000, 32)) + 30 * rng.normal(size=32) for _ in range(20)])


def late_and_tight(rng):
    return np.r_[rng.normal(size=(1000, 32)), rng.normal(50, 0.01, (20_000, 32))]


def two_scales(rng):
    return np.r_[cloud(rng, 10_000, 32) * 1e-3 + 100, cloud(rng, 10_000, 32) - 100]


def with_outliers(rng):
    return cloud(rng, 20_000, 32) * np.where(rng.random((20_000, 1)) < 0.002, 1e9, 1)


def with_one_repeated(rng):
    return np.r_[cloud(rng, 10_000, 32), np.ones((20_000, 32))]


def without_structure(rng):
    return rng.normal(size=(15_000, 128))


def on_a_plane(rng):
    return rng.random((30_000, 2))


@pytest.mark.parametrize(
    "make",
    [clusters_in_order, late_and_tight, two_scales, with_outliers, with_one_repeated, without_structure, on_a_plane],
)
def test_recall_holds_on_awkward_data(rng, make):
    points = make(rng).astype(np.float32)
    held = np.arange(len(points)) % (len(points) // 400) == 0
    vectors, queries = points[~held], points[held]
    queries = queries[abs(queries).max(axis=1) < 1e6]
    index = Index(points.shape[1], "l2")
    for batch in np.array_split(vectors, 20):
        index.add(batch)
    index.optimize()
    assert recall_of(index.search(queries, 10, 0.95)[0], all_distances(vectors, queries)) >= 0.94


def test_twins_do_not_flatter_calibration(rng):
    vectors, queries = cloud(rng, 15_000, queries=1000)
    vectors = np.tile(vectors, (2, 1))
    assert recall_of(built(vectors).search(queries, 1, 0.95)[0], all_distances(vectors, queries).round(6)) >= 0.94


@pytest.mark.parametrize(
    "cube",
    [
        Cube(dims=5, epsilon=0.1, nested=False),
        Cube(dims=4, epsilon=0.25, tables=3, nested=False, projection="achlioptas"),
        Cube(dims=2, epsilon=0.1, tables=2, projection="rademacher"),
        Cube(epsilon=1),
    ],
)
def test_recall_holds_with_any_cube(rng, cube):
    vectors, queries = cloud(rng, 15_000, queries=400)
    rows = built(vectors, cube=cube).search(queries, 10, 0.9)[0]
    assert recall_of(rows, all_distances(vectors, queries)) >= 0.89


def test_recall_holds_over_several_segments_and_after_churn(rng):
    vectors, queries = cloud(rng, 42_000, queries=500)
    index = built(vectors[:40_000])
    index.add(vectors[40_000:])
    index.optimize()
    assert index.stats().segments == 2
    assert recall_of(index.search(queries, 10, 0.9)[0], all_distances(vectors, queries)) >= 0.89

    drifted, queries = cloud(rng, 20_000, queries=500)
    index.add(drifted, remove=np.arange(20_000))
    index.optimize()
    distances = all_distances(np.r_[vectors, drifted], queries, allowed=np.arange(62_000) >= 20_000)
    assert recall_of(index.search(queries, 10, 0.9)[0], distances) >= 0.89
