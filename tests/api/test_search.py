import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import mean_recall, true_distances
from serving import ids_of, ok, packed, refusal


def clustered(rng, count, dim=24):
    centres = np.random.default_rng(1).normal(size=(40, dim))
    return (centres[rng.integers(40, size=count)] + 0.5 * rng.normal(size=(count, dim))).astype(np.float32)


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_search_agrees_with_brute_force(create, rng, metric):
    collection, vectors, queries = create(24, metric), clustered(rng, 10_000), clustered(rng, 100)
    collection.upsert(range(len(vectors)), vectors)
    collection.settle()
    assert mean_recall(collection.search_batch(queries, recall=0.9), vectors, queries, metric=metric) >= 0.87
    for query, hits in zip(queries[:5], collection.search_batch(queries[:5], recall=1), strict=True):
        distances = true_distances(vectors, query, metric)
        nearest = np.argsort(distances)[:10]
        assert ids_of(hits) == ids_of(collection.search(query, recall=1)) == [str(row) for row in nearest]
        assert [hit["distance"] for hit in hits] == pytest.approx(distances[nearest], rel=1e-5, abs=1e-6)


def test_recall_holds_under_common_rare_and_misleading_filters(create, rng):
    collection, vectors, queries = create(24), clustered(rng, 30_000), clustered(rng, 400)
    queries = queries[queries[:, 0] > 0][:60]
    collection.upsert(range(len(vectors)), vectors, [{"n": n % 1000, "x": float(v[0])} for n, v in enumerate(vectors)])
    collection.settle()
    n = np.arange(len(vectors)) % 1000
    for conditions, among in [
        ({"n": {"$lt": 500}}, n < 500),
        ({"n": {"$lt": 50}}, n < 50),
        ({"n": 7}, n == 7),
        ({"x": {"$lt": -0.5}}, vectors[:, 0] < -0.5),
    ]:
        results = collection.search_batch(queries, recall=0.95, filter=conditions)
        assert all(among[int(hit["id"])] for hits in results for hit in hits)
        assert mean_recall(results, vectors, queries, among=among) >= 0.92


def test_the_options(create):
    collection = create(2)
    collection.upsert("abcd", [[0, 0], [3, 4], [6, 8], [0, 0]], [{"n": n} for n in range(4)])
    assert ids_of(collection.search([0, 0], radius=5)) == ["a", "d", "b"]
    assert collection.search([3, 4], k=1, include=[]) == [{"id": "b", "distance": 0}]
    everything = {"id": "b", "distance": 0, "vector": [3, 4], "metadata": {"n": 1}}
    assert collection.search([3, 4], k=1, include=["vector", "metadata"]) == [everything]
    assert collection.search_batch([[9, 9], [3, 4]], radius=1, include=["vector", "metadata"]) == [[], [everything]]
    assert ok(collection.post("search", {"vector": packed([6, 8]), "k": 1, "filter": {}}))["hits"][0]["id"] == "c"
    assert collection.search_batch([]) == []


def test_search_by_id_leaves_the_point_itself_out(create):
    collection = create(1)
    collection.upsert(range(10_002), np.arange(10_002)[:, None] // 2)
    assert ids_of(ok(collection.post("search", {"id": 1, "k": 2}))["hits"]) == ["0", "2"]
    assert len(ok(collection.post("search", {"id": 1, "k": 10_000}))["hits"]) == 10_000
    assert "'nobody'" in refusal(collection.post("search", {"id": "nobody"}), 404)


@pytest.mark.parametrize(
    ("action", "body", "cause"),
    [
        ("search", "", "JSON is broken"),
        ("search", "[]", "the body should be an object"),
        ("search", {}, "either vector or id"),
        ("search", {"vector": [1, 2], "id": "a"}, "either vector or id"),
        ("search", {"vector": [1, 2, 3]}, "vector has 3 dimensions, and should have 2"),
        ("search", {"vector": [0, 0]}, "zero"),
        ("search", '{"vector": [1, NaN]}', "NaN"),
        ("search", {"vector": [1, 2], "k": 0}, "k should be greater"),
        ("search", {"vector": [1, 2], "recall": 95}, "recall should be less than or equal to 1"),
        ("search", '{"vector": [1, 2], "recall": NaN}', "recall"),
        ("search", '{"vector": [1, 2], "radius": NaN}', "radius should be a finite number"),
        ("search", {"vector": [1, 2], "top_k": 3}, "top_k is not a known field"),
        (
            "search",
            {"vector": [1, 2], "include": ["payload"]},
            "include[0] should be 'metadata', 'vector' or 'vectors'",
        ),
        ("search/batch", {"vectors": [[1, 2], [1]]}, "vectors[1] has 1 dimensions"),
        ("search/batch", {"vectors": [[1, 2], [0, 0]]}, "vectors[1]"),
        ("search/batch", {"vectors": [[1, 2]] * 101, "k": 10_000}, "limit is 1,000,000"),
        ("search/batch", {"vectors": [[1, 2]] * 10_001}, "at most 10000"),
        ("hash", {"vector": [1]}, "vector has 1 dimensions"),
        ("hash", '{"vector": [1, NaN]}', "NaN"),
    ],
)
def test_a_bad_search_is_named(create, action, body, cause):
    assert cause in refusal(create(2, "cosine").post(action, body))


def test_points_that_are_being_replaced_never_go_missing(create):
    collection, done = create(1), threading.Event()
    ids = [f"{n:02}" for n in range(20)]

    def replace(version):
        collection.upsert(ids, np.arange(20)[:, None], [{"version": version, "tag": "x"}] * 20)

    def read():
        while not done.is_set():
            version = collection.get("00")["metadata"]["version"]
            for points in (
                collection.search([0], k=20),
                collection.search([0], k=20, filter={"tag": "x"}),
                collection.search([0], k=20, filter={"version": {"$gte": version - 1}}),
                collection.search_batch([[0], [0]], k=20, filter={"tag": "x"})[1],
                collection.list_all(),
                collection.list_all(filter='{"tag": "x"}'),
            ):
                assert ids_of(points) == ids
                assert len({point["metadata"]["version"] for point in points}) == 1

    replace(0)
    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        try:
            for version in range(1, 300):
                replace(version)
        finally:
            done.set()
        for reader in readers:
            reader.result()
