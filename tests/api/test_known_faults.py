"""Kinds of fault that other vector stores have shipped. Those that need a disk are in tests/storage."""

import numpy as np
import pytest
from oracle import mean_recall
from serving import ids_of, refusal

# Enough other points that the cells are used, and not only a scan.
PADDING = 12_000


def pad(collection, rng, dim, centre=0.0):
    collection.upsert([f"pad{n}" for n in range(PADDING)], centre + rng.normal(size=(PADDING, dim)))
    collection.settle()
    assert collection.describe()["index"]["buckets"] > 1


def test_many_copies_of_few_vectors(create, rng):
    collection, distinct = create(16), rng.normal(size=(10, 16))
    collection.upsert(range(1000), np.repeat(distinct, 100, axis=0))
    pad(collection, rng, 16)
    hits = collection.search(distinct[3], k=200)
    assert len(hits) == 200
    assert [(hit["id"], hit["distance"]) for hit in hits[:100]] == [(str(n), 0) for n in range(300, 400)]


def test_twenty_thousand_copies_do_not_hide_the_others(create, rng):
    vectors = rng.normal(size=(25_000, 16))
    vectors[5000:] = vectors[5000]
    collection = create(16)
    collection.upsert(range(len(vectors)), vectors)
    collection.settle()
    queries = vectors[:100] + 0.01
    assert mean_recall(collection.search_batch(queries), vectors, queries) >= 0.95


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_order_of_clusters_does_not_matter(create, rng, shuffled):
    centres = 5 * rng.normal(size=(20, 16))
    vectors = np.repeat(centres, 1000, axis=0) + rng.normal(size=(20_000, 16))
    queries = np.repeat(centres, 5, axis=0) + rng.normal(size=(100, 16))
    collection = create(16)
    for rows in np.split(rng.permutation(20_000) if shuffled else np.arange(20_000), 20):
        collection.upsert(rows.tolist(), vectors[rows])
    collection.settle()
    assert mean_recall(collection.search_batch(queries), vectors, queries) >= 0.96


def test_late_points_far_from_the_first(create, rng):
    vectors = np.concatenate([rng.normal(size=(1000, 16)), rng.normal(50, 0.01, (50_000, 16))])
    queries = rng.normal(50, 0.01, (60, 16))
    collection = create(16)
    for rows in (range(1000), range(1000, 51_000)):
        collection.upsert(rows, vectors[rows])
        collection.settle()
    assert mean_recall(collection.search_batch(queries), vectors, queries) >= 0.96


def test_deleted_neighbours_do_not_use_up_k(create, rng):
    collection = create(2)
    collection.upsert(range(1000), [[n, 0] for n in range(1000)])
    pad(collection, rng, 2, centre=5000)
    assert collection.delete(ids=list(range(500))) == 500
    assert ids_of(collection.search([0, 0])) == [str(n) for n in range(500, 510)]


def test_a_filter_reaches_far_points(create, rng):
    collection = create(16)
    collection.upsert(range(10), 100 + rng.normal(size=(10, 16)), [{"tag": "far"}] * 10)
    pad(collection, rng, 16)
    assert sorted(ids_of(collection.search(np.zeros(16), filter={"tag": "far"}))) == list("0123456789")


def test_large_coordinates_keep_small_distances(create, rng):
    collection, origin = create(3), np.full(3, 4_000_000)
    collection.upsert("abc", origin + np.array([[1, 0, 0], [0, 3, 4], [2, 3, 6]]))
    pad(collection, rng, 3, centre=4_000_100)
    for hits in (collection.search(origin, k=3), *collection.search_batch([origin] * 32, k=3)):
        assert [(hit["id"], hit["distance"]) for hit in hits] == [("a", 1), ("b", 5), ("c", 7)]


def test_a_batch_on_an_empty_collection(create, rng):
    assert create(4).search_batch(rng.normal(size=(20, 4))) == [[]] * 20


def test_a_zero_vector_under_cosine_is_named(create):
    points = [{"id": "fine", "vector": [1, 0]}, {"id": "blank", "vector": [0, 0]}]
    message = refusal(create(2, "cosine").post("points", {"points": points}))
    assert "'blank'" in message
    assert "zero" in message


@pytest.mark.parametrize(
    "fields",
    [
        *(f'"vector": [1, {value}]' for value in ("1e39", "NaN", '"NaN"', "true")),
        '"vector": [1, 2], "metadata": {"a": NaN}',
    ],
)
def test_what_is_not_a_finite_number_is_refused(create, fields):
    collection = create(2)
    assert "points[0]" in refusal(collection.post("points", f'{{"points": [{{"id": "a", {fields}}}]}}'))
    assert collection.count() == 0


def test_an_enormous_k_is_refused_with_the_limit(create):
    assert "k should be less than or equal to 10000" in refusal(create(1).post("search", {"vector": [1], "k": 10**17}))


def test_equal_vectors_are_each_listed_once(create):
    collection = create(2)
    collection.upsert(range(25), np.ones((25, 2)))
    assert ids_of(collection.list_all(limit=10)) == sorted(map(str, range(25)))


def test_big_integers_and_booleans_keep_their_identity(create, rng):
    collection = create(4)
    documents = [{"t": 2**53 + 1, "v": True}, {"t": 2**53, "v": False}, {"v": 1}]
    collection.upsert("abc", rng.normal(size=(3, 4)), documents)
    pad(collection, rng, 4)
    assert ids_of(collection.search(np.zeros(4), filter={"t": {"$gt": 2**53}})) == ["a"]
    assert ids_of(collection.search(np.zeros(4), filter={"v": True})) == ["a"]


def test_the_later_of_two_points_with_one_id_wins(create):
    collection = create(1)
    collection.upsert(["7", "other", 7], [[1], [5], [2]], [{"n": 1}, None, {"n": 2}])
    assert collection.count() == 2
    assert collection.search([0], k=1) == [{"id": "7", "distance": 2, "metadata": {"n": 2}}]
