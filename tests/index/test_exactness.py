import numpy as np
import pytest
from clouds import METRICS, assert_exact, built, cloud, subset_of
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from oracle import true_distances

from nearcube import Cube, Index, InvalidInputError


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dim", [1, 2, 17, 64, 100, 448, 1100, 16_384])
def test_recall_one_is_exact_at_every_width(rng, metric, dim):
    vectors, queries = cloud(rng, 600, dim, queries=5)
    assert_exact(built(vectors, metric), vectors, queries, 10)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (1e-42, 0), (1e13, 0), (1, 4e6), (1e-3, 1e3)])
def test_extreme_magnitudes_stay_exact(rng, metric, scale, offset):
    vectors, queries = ((part * scale + offset).astype(np.float32) for part in cloud(rng, 1500, queries=6))
    assert_exact(built(vectors, metric), vectors, queries, 10)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.data(), st.sampled_from(METRICS), st.integers(1, 20), st.integers(1, 12))
def test_any_small_input_is_exact(data, metric, dim, k):
    numbers = st.floats(-(2.0**49), 2.0**49, width=32) | st.integers(-2, 2).map(float)
    points = data.draw(arrays(np.float32, (data.draw(st.integers(6, 30)), dim), elements=numbers))
    if metric == "cosine":
        points[~points.any(axis=1)] = 1
    index = Index(dim, metric)
    index.add(points[5:6])
    index.add(points[6:])
    assert_exact(index, points[5:], points[:5], k)


@pytest.mark.parametrize("metric", METRICS)
def test_estimated_searches_return_exact_distances_in_order(rng, metric):
    vectors, queries = cloud(rng, 20_000, queries=20)
    rows, distances = built(vectors, metric).search(queries, 20, 0.7)
    for query, some_rows, some_distances in zip(queries, rows, distances, strict=True):
        np.testing.assert_allclose(some_distances, true_distances(vectors[some_rows], query, metric), atol=1e-11)
    assert (np.diff(distances) >= 0).all()


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_a_point_is_at_zero_from_itself(rng, metric):
    vectors = cloud(rng, 5000, 50)
    rows, distances = built(vectors, metric).search(vectors[:200], 1)
    assert rows[:, 0].tolist() == list(range(200))
    assert not distances.any()


def test_the_largest_k(rng):
    vectors, queries = cloud(rng, 12_000, queries=2)
    assert_exact(built(vectors), vectors, queries, 10_000)


@pytest.mark.parametrize("metric", METRICS)
def test_a_radius_is_inclusive(rng, metric):
    vectors, queries = cloud(rng, 5000, queries=5)
    index = built(vectors, metric)
    for query in queries:
        rows, distances = index.search(query, 30, 1)
        assert index.search(query, 1000, 1, radius=distances[-1])[0].tolist() == rows.tolist()
        assert index.search(query, 1000, 1, radius=np.nextafter(distances[0], -np.inf))[0].size == 0


def test_ties_come_in_row_order(rng):
    vectors = np.tile(cloud(rng, 10), (600, 1))
    index = built(vectors)
    assert index.search(vectors[3] + 0.5, 50, 1)[0].tolist() == list(range(3, 500, 10))
    assert index.search(vectors[3], 50, 1)[0].tolist() == list(range(3, 500, 10))


@pytest.mark.parametrize("share", [0, 0.001, 0.1, 0.7])
def test_subsets_and_removals_are_exact(rng, share):
    vectors, queries = cloud(rng, 6000, queries=6)
    index, chosen, gone = built(vectors[:5900]), rng.random(6000) < share, rng.random(6000) < 0.05
    subset = subset_of(chosen)
    for start in range(5900, 6000, 25):
        index.search(queries[0], subset=subset)
        index.add(vectors[start : start + 25])
    assert index.remove(np.flatnonzero(gone)) == gone.sum()
    assert_exact(index, vectors, queries, 10, chosen & ~gone, subset=subset)


def test_without_leaves_one_row_out(rng):
    vectors = cloud(rng, 300)
    assert_exact(built(vectors), vectors, vectors[:8], 5, np.arange(300) != 2, without=2)


def test_an_empty_index_finds_nothing():
    index = Index(3)
    assert index.search([1, 2, 3])[0].shape == (0,)
    assert (index.search(np.ones((20, 3)), k=4)[0] == np.full((20, 4), -1)).all()


def test_any_layout_or_number_type_gives_the_same_answer(rng):
    vectors = rng.integers(-9, 9, (400, 8))
    index = built(np.asfortranarray(vectors))
    expected = index.search(vectors[7].astype(np.float32))[0].tolist()
    strided = np.repeat(vectors[7].astype(np.float32), 2)[::2]
    for query in (vectors[7], vectors[7].tolist(), vectors[7].astype(">f4"), vectors[7].astype(np.float16), strided):
        assert index.search(query)[0].tolist() == expected


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ([1, 2], "should have 3"),
        ([1, np.nan, 2], "NaN"),
        ([1, np.inf, 2], "overflow"),
        ([1, 1e39, 2], "overflow"),
        ([1, 1e16, 2], "overflow"),
        ([0, 0, 0], "zero vector"),
        (["1", "2", "3"], "real numbers"),
        ([True, False, True], "real numbers"),
    ],
)
def test_bad_vectors_are_refused_and_change_nothing(bad, cause):
    index = built(np.eye(3), "cosine")
    index.search(np.ones(3, np.float32))
    with np.errstate(over="ignore"):
        array = np.array(bad, np.float32) if cause != "real numbers" else np.array(bad)
    for attempt in (lambda: index.add([bad], remove=[0]), lambda: index.search(bad), lambda: index.search(array)):
        with pytest.raises(InvalidInputError, match=cause):
            attempt()
    assert index.rows().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "options", [{"k": 0}, {"k": 10_001}, {"k": 2.5}, {"recall": 0}, {"recall": 1.1}, {"radius": np.nan}, {"threads": 0}]
)
def test_bad_options_are_named(options):
    with pytest.raises(InvalidInputError, match=next(iter(options))):
        built(np.eye(3)).search([1, 0, 0], **options)


@pytest.mark.parametrize(
    "options", [{"dims": 0}, {"epsilon": 0}, {"tables": 17}, {"projection": "x"}, {"epsilon": 0.001, "dims": 8}]
)
def test_bad_cubes_are_named(options):
    with pytest.raises(InvalidInputError, match=next(iter(options))):
        Cube(**options)
