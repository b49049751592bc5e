import numpy as np
import pytest
from oracle import true_distances
from serving import ids_of, ok, packed, refusal

VECTORS = {
    "title": {"dim": 2, "metric": "l2"},
    "image": {"dim": 3},
    "terms": {"sparse": True, "metric": "dot"},
}
TERMS = {"indices": [7, 90210], "values": [1, 2]}
POINTS = [
    {"id": "a", "vectors": {"title": [0, 0], "image": [1, 0, 0], "terms": TERMS}, "metadata": {"n": 1}},
    {"id": "b", "vectors": {"title": [3, 4]}, "metadata": {"n": 2}},
    {"id": "c", "vectors": {"image": [2, 0, 0], "terms": TERMS}, "metadata": {}},
    {"id": "d", "vectors": {}, "metadata": {"n": 4}},
]


@pytest.fixture
def articles(create):
    collection = create(vectors=VECTORS)
    assert ok(collection.post("points", {"points": POINTS})) == {"upserted": 4}
    return collection


def test_the_settings_are_described_listed_and_compared(articles, client):
    [listed] = [each for each in ok(client.get("/v1/collections"))["collections"] if each["name"] == articles.name]
    for shown in (articles.describe(), listed):
        assert shown["count"] == 4
        assert all(VECTORS[name].items() <= shown["vectors"][name].items() for name in VECTORS)
    assert client.put(articles.path, json={"vectors": VECTORS}).status_code == 200
    other = {"vectors": VECTORS | {"image": {"dim": 4}}}
    assert "dim 3 for 'image', not 4" in refusal(client.put(articles.path, json=other), 409)
    assert f'nearcube_points{{collection="{articles.name}"}} 4' in client.get("/metrics").text


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"vectors": {}}, "1 to 16"),
        ({"vectors": {"a": {}}}, "vectors.a: dim is required"),
        ({"vectors": {"a": {"dim": 2, "size": 2}}}, "vectors.a.size is not a known field"),
        ({"vectors": {'a"b': {"dim": 2}}}, "a vector's name"),
        ({"vectors": {"a": {"dim": 2}}, "metric": "l2"}, "metric should be given for each"),
    ],
)
def test_bad_settings_are_named(client, body, cause):
    assert cause in refusal(client.put("/v1/collections/unmade", json=body))


def test_points_come_back_with_the_vectors_that_they_have(articles):
    assert articles.list_all(limit=3) == [articles.get(name) for name in "abcd"] == POINTS
    assert ok(articles.post("points/get", {"ids": ["d", "x", "b"]}))["points"] == [POINTS[3], POINTS[1]]
    assert articles.search([3, 4], using="title", k=1, include=["vectors", "metadata"]) == [POINTS[1] | {"distance": 0}]
    ok(articles.post("points", {"points": [{"id": "a"}, {"id": "b", "vectors": {"image": packed([1, 2, 3])}}]}))
    assert [articles.get(name)["vectors"] for name in "ab"] == [{}, {"image": [1, 2, 3]}]


def test_every_query_takes_using_and_sees_only_points_with_that_vector(articles):
    assert ids_of(articles.search([3, 3], using="title")) == ["b", "a"]
    assert list(map(ids_of, articles.search_batch([[0, 1], [3, 3]], using="title", filter={"n": 1}))) == [["a"]] * 2
    hits = ok(articles.post("search", {"vector": {"indices": [7], "values": [3]}, "using": "terms"}))["hits"]
    assert [(hit["id"], hit["distance"]) for hit in hits] == [("a", -3), ("c", -3)]
    for using, neighbor in [("title", "b"), ("image", "c"), ("terms", "c")]:
        assert ids_of(ok(articles.post("search", {"id": "a", "using": using}))["hits"]) == [neighbor]
        ok(articles.post("inspect", {"id": "a", "using": using}))
    for using, groups in [("title", []), ("image", [["a", "c"]])]:
        assert ok(articles.post("duplicates", {"radius": 0.1, "recall": 1, "using": using}))["groups"] == groups
    ok(articles.post("hash", {"vector": [1, 2, 3], "using": "image"}))


@pytest.mark.parametrize(
    ("action", "body", "cause"),
    [
        *[
            (action, body | using, "using should name one of the collection's vectors ('title', 'image', 'terms')")
            for using in ({}, {"using": "body"})
            for action, body in [
                ("search", {"vector": [1, 2]}),
                ("search", {"id": "a"}),
                ("search/batch", {"vectors": [[1, 2]]}),
                ("duplicates", {"radius": 1}),
                ("hash", {"vector": [1, 2]}),
                ("inspect", {}),
            ]
        ],
        ("search", {"vector": [1, 2], "using": "image"}, "vector has 2 dimensions, and should have 3"),
        ("search", {"id": "b", "using": "image"}, "has no vectors.image"),
        (
            "points",
            {"points": [{"id": "x"}, {"id": "y", "vectors": {"body": [1]}}]},
            "points[1] (id 'y'): vectors.body",
        ),
        (
            "points",
            {"points": [{"id": "x"}, {"id": "y", "vectors": {"title": [1]}}]},
            "[1] (id 'y'): vectors.title has 1",
        ),
        ("points", {"points": [{"id": "x"}, {"id": "y", "vectors": {"image": [0, 0, 0]}}]}, "points[1] (id 'y')"),
        ("points", {"points": [{"id": "x", "vectors": {"title": TERMS}}]}, "is sparse, and should be dense"),
        ("points", {"points": [{"id": "x", "vectors": {"terms": [1]}}]}, "should be sparse"),
        ("points", {"points": [{"id": "x", "vectors": {"title": [1, "2"]}}]}, "points[0].vectors.title[1] should be"),
        ("points", {"points": [{"id": "x", "vector": [1, 2]}]}, "vector should be named"),
        ("points/patch", {"points": [{"id": "a", "vectors": {"body": None}}]}, "vectors.body is not one"),
    ],
)
def test_a_bad_request_is_named_and_changes_nothing(articles, action, body, cause):
    assert cause in refusal(articles.post(action, body))
    assert articles.list_all() == POINTS


def test_a_patch_adds_replaces_and_drops_vectors(articles):
    changes = [{"id": "a", "vectors": {"title": [9, 9], "terms": None}}, {"id": "d", "vectors": {"title": [1, 1]}}]
    assert ok(articles.post("points/patch", {"points": changes})) == {"patched": 2}
    assert articles.get("a") == {"id": "a", "vectors": {"title": [9, 9], "image": [1, 0, 0]}, "metadata": {"n": 1}}
    assert ids_of(articles.search([0, 0], using="title")) == ["d", "b", "a"]
    assert ids_of(ok(articles.post("search", {"vector": TERMS, "using": "terms"}))["hits"]) == ["c"]


def test_a_plain_collection_is_the_case_of_one_vector_with_no_name(create):
    collection = create(vectors={"": {"dim": 1, "metric": "l2"}})
    points = [{"id": "a", "vector": [1]}, {"id": "b", "vectors": {"": [2]}}, {"id": "c", "vectors": {}}]
    ok(collection.post("points", {"points": points}))
    assert [point["vector"] for point in collection.list_all()] == [[1], [2], None]
    assert ids_of(collection.search([0], using="")) == ids_of(collection.search([0])) == ["a", "b"]
    assert "twice" in refusal(collection.post("points", {"points": [{"id": "a", "vector": [1], "vectors": {"": [2]}}]}))


def test_indexed_vectors_that_some_points_lack_agree_with_brute_force(create, rng):
    collection = create(vectors={"a": {"dim": 8, "metric": "l2"}, "b": {"dim": 12}})
    vectors = {"a": rng.normal(size=(6000, 8)), "b": rng.normal(size=(6000, 12))}
    has = {name: rng.random(6000) < 0.7 for name in vectors}
    points = [{"id": n, "vectors": {v: packed(vectors[v][n]) for v in vectors if has[v][n]}} for n in range(6000)]
    ok(collection.post("points", {"points": points}))
    collection.settle()
    for name, metric in [("a", "l2"), ("b", "cosine")]:
        queries = rng.normal(size=(5, vectors[name].shape[1]))
        for query, hits in zip(queries, collection.search_batch(queries, using=name, recall=1), strict=True):
            distances = np.where(has[name], true_distances(vectors[name], query, metric), np.inf)
            assert ids_of(hits) == [str(row) for row in np.argsort(distances)[:10]]
