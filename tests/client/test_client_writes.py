"""Named vectors, patches in bulk and compound writes."""

import numpy as np
import pytest
import scipy.sparse
from oracle import true_distances

from nearcube.client import inputs
from nearcube.errors import InvalidInputError

VECTORS = {"title": {"dim": 2, "metric": "l2"}, "terms": {"sparse": True, "dim": 50, "metric": "dot"}}
TERMS = {"indices": [3, 7], "values": [0.1, 2.0]}


@pytest.fixture
def docs(either, name):
    docs = either.create_collection(name, vectors=VECTORS)
    vectors = {"title": [[0, 0], [1, 0], None], "terms": [None, TERMS, TERMS]}
    docs.upsert(["a", "b", "c"], vectors, [{"doc": 1}, {"doc": 1}, {"doc": 2}])
    return docs


def state_of(docs):
    return {
        point.id: {name: v.tolist() if name == "title" else v for name, v in point.vectors.items()} | point.metadata
        for point in docs.points()
    }


BEFORE = {
    "a": {"title": [0, 0], "doc": 1},
    "b": {"title": [1, 0], "terms": TERMS, "doc": 1},
    "c": {"terms": TERMS, "doc": 2},
}


def test_each_named_vector_is_searched_among_the_points_that_have_it(either, name, rng, monkeypatch):
    monkeypatch.setattr(inputs, "REQUEST_BYTES", 4000)
    docs = either.create_collection(name, vectors=VECTORS)
    titles, terms = rng.standard_normal((60, 2)), scipy.sparse.random_array((60, 20), density=0.3, format="csr", rng=0)
    docs.upsert(range(60), {"title": [None if n % 3 else title for n, title in enumerate(titles)], "terms": terms})
    nearest = 3 * true_distances(titles[::3], titles[1]).argsort()
    assert [int(hit.id) for hit in docs.search(titles[1], 60, using="title", recall=1)] == nearest.tolist()
    for hits, query in zip(docs.search_batch(terms, 3, using="terms", recall=1), terms.toarray(), strict=True):
        expected = np.sort(true_distances(terms.toarray(), query, "dot"))[:3]
        assert [hit.distance for hit in hits] == pytest.approx(expected, abs=1e-6)
    [hit] = docs.search(titles[3], 1, using="title", include=["vector"])
    assert (hit.vector, hit.metadata, hit.vectors.keys()) == (None, None, {"title", "terms"})
    assert docs.describe()["vectors"]["terms"]["metric"] == "dot"
    assert docs.hash(titles[0], using="title")["buckets"]
    with pytest.raises(InvalidInputError, match="using should name"):
        docs.search(titles[0])


def test_patches_change_only_what_they_name(docs):
    assert state_of(docs) == BEFORE
    assert docs.duplicates(1, recall=1, using="title") == [["a", "b"]]
    assert docs.patch_many(["a", "absent", "c"], [{"n": 1}, {"n": 2}, {"doc": None}]) == 2
    assert docs.patch_many(["b", "c"], {"both": True}, {"title": [None, [5, 5]]}) == 2
    assert docs.patch_many(filter={"doc": 1}, metadata={"doc": 3}) == 2
    assert docs.patch_many(filter={}, metadata={"doc": 4}) == docs.patch_many([], []) == 0
    assert (
        docs.patch_many(points=[{"id": "a", "vectors": {"terms": TERMS}}, {"id": "c", "vectors": {"terms": None}}]) == 2
    )
    assert state_of(docs) == {
        "a": {"title": [0, 0], "terms": TERMS, "doc": 3, "n": 1},
        "b": {"terms": TERMS, "doc": 3, "both": True},
        "c": {"title": [5, 5], "both": True},
    }


def test_a_large_patch_is_checked_whole(blocking, name, monkeypatch):
    monkeypatch.setattr(inputs, "REQUEST_BYTES", 300)
    songs, vectors = blocking.create_collection(name, 2, "l2"), np.ones((50, 2))
    songs.upsert(range(50), vectors)
    vectors[48] = np.nan
    with pytest.raises(InvalidInputError, match=r"points\[48\]"):
        songs.patch_many(range(50), {"n": -1}, vectors)
    assert not any(point.metadata for point in songs.points())
    assert songs.patch_many(np.arange(60), ({"n": n} for n in range(60))) == 50
    assert [point.metadata["n"] for point in songs.get(range(50))] == list(range(50))


def test_a_compound_write_applies_in_order(docs):
    operations = [
        {"delete": {"filter": {"doc": 1}}},
        {"upsert": {"ids": ["a", "d"], "vectors": {"title": np.eye(2)}, "metadata": [{"doc": 1}] * 2}},
        {
            "upsert": {
                "points": [{"id": "e", "vectors": {}}, {"id": 6, "vectors": {"terms": TERMS}, "metadata": {"doc": 1}}]
            }
        },
        {"patch": {"filter": {"doc": 1}, "metadata": {"new": True}}},
        {"patch": {"points": [{"id": "b", "metadata": {"gone": True}}]}},
        {"delete": {"ids": ["d"]}},
        {"delete": {"filter": {}}},
    ]
    assert docs.write(operations) == [2, 2, 2, 3, 0, 1, 0]
    assert docs.write([]) == []
    new = {"doc": 1, "new": True}
    assert state_of(docs) == {"6": {"terms": TERMS} | new, "a": {"title": [1, 0]} | new, "c": BEFORE["c"], "e": {}}


def test_a_bad_operation_stops_the_whole_write(docs):
    large = {"patch": {"ids": ["c"], "metadata": {"x": "x" * 40_000}}}
    for bad, message in [
        ({"upsert": {"ids": ["x"], "vectors": {"title": [[1, 2, 3]]}}}, "vectors.title has 3 dimensions"),
        ({"upsert": {"ids": ["x"], "vectors": {"body": [[1, 2]]}}}, "vectors.body is not one of"),
        ({"upsert": {"ids": ["x"], "vectors": {"terms": [{"indices": [50], "values": [1]}]}}}, "the index 50"),
        ({"upsert": {"points": [{"id": "x", "payload": {}}]}}, "payload is not a known field"),
        ({"patch": {"ids": ["c"], "metadata": {"y": "y" * 40_000}}}, "limit"),
        ({"patch": {"filter": {"doc": 2}, "vectors": {"title": [[1, 2]]}}}, "only metadata"),
        ({"patch": {"ids": ["c"]}}, "a patch takes"),
        ({"delete": {"fliter": {"doc": 2}}}, "fliter is not a known field"),
        ({"delete": {"filter": {"doc": {"$like": 2}}}}, "not an operator"),
        ({"remove": {"ids": ["c"]}}, "one key"),
    ]:
        with pytest.raises(InvalidInputError, match=rf"operations\[2\].*{message}"):
            docs.write([{"delete": {"ids": ["a"]}}, large, bad])
    with pytest.raises(InvalidInputError, match="limit for one write"):
        docs.write([{"delete": {"ids": range(6000)}}] * 2)
    assert state_of(docs) == BEFORE


@pytest.mark.parametrize("point", [{"id": "a", "metadata": {"doc": 9}}, {"id": "a", "vector": None}])
def test_an_upsert_that_forgets_its_vector_erases_nothing(docs, point):
    for attempt in (lambda: docs.upsert(points=[point]), lambda: docs.write([{"upsert": {"points": [point]}}])):
        with pytest.raises(InvalidInputError, match=r"points\[0\].vector is required"):
            attempt()
    assert state_of(docs) == BEFORE
    docs.upsert(points=[{"id": "a", "vectors": {}}])
    assert state_of(docs)["a"] == {}
