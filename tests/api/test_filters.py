import functools
import json

import numpy as np
import pytest
from serving import ids_of, refusal

DOCUMENTS = {
    "a": {"v": 1, "tags": ["x", "y"], "at": "2024-01-01T12:00:00Z", "who": {"name": "Ann"}},
    "b": {"v": 1.5, "tags": [], "at": "2024-01-01T13:00:00+02:00", "who": [{"name": "Bo"}, {"name": "Ann"}]},
    "c": {"v": "1", "tags": "x", "at": "2024-01-01", "who.name": "Cy"},
    "d": {"v": True, "at": "2024-01-01T12:00:00.000000001Z"},
    "e": {"v": None, "at": "soon", 'it\'s "$odd"': 1},
    "f": {"v": 2**64 + 1, "at": "2024-13-45"},
    "g": {},
}


@pytest.fixture(scope="module")
def collection(server):
    collection = server.create(1)
    collection.upsert(DOCUMENTS, np.arange(len(DOCUMENTS))[:, None], DOCUMENTS.values())
    return collection


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"v": 1}, "a"),
        ({"v": 1.0}, "a"),
        ({"v": "1"}, "c"),
        ({"v": True}, "d"),
        ({"v": None}, "e"),
        ({"v": {"$ne": 1}}, "bcdefg"),
        ({"v": {"$gte": 1, "$lt": 2}}, "ab"),
        ({"v": {"$gt": 1, "$lte": 1.5}}, "b"),
        ({"v": {"$gt": 2**64}}, "f"),
        ({"v": float(2**64)}, ""),
        ({"v": {"$lt": 10**400}}, "abf"),
        ({"v": {"$in": [True, "1", 1.5]}}, "bcd"),
        ({"v": {"$in": []}}, ""),
        ({"v": {"$nin": [1, None]}}, "bcdfg"),
        ({"v": {"$exists": False}}, "g"),
        ({"v": {"$not": {"$gt": 1}}}, "acdeg"),
        ({"tags": {"$exists": True}}, "abc"),
        ({"tags": "x"}, "ac"),
        ({"tags": {"$ne": "y"}}, "bcdefg"),
        ({"who.name": "Ann"}, "ab"),
        ({"who.name": {"$gt": "B"}}, "bc"),
        ({"at": "2024-01-01T07:00:00-05:00"}, "a"),
        ({"at": {"$lt": "2024-01-01T12:00:00Z"}}, "bc"),
        ({"at": {"$gt": "2024-01-01 12:00"}}, "d"),
        ({"at": {"$gte": "2024", "$lt": "2025"}}, "abcdf"),
        ({'it\'s "$odd"': 1}, "e"),
        ({"nowhere": 1}, ""),
        ({"v": 1, "tags": "z"}, ""),
        ({"$or": [{"v": True}, {"$and": [{"tags": "x"}, {"tags": "y"}]}]}, "ad"),
        ({"$not": {"$or": [{"v": {"$exists": False}}, {"tags": "x"}]}}, "bdef"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_search_batch_and_listing_agree_on_a_filter(collection, conditions, expected):
    assert ids_of(collection.search([0], filter=conditions)) == list(expected)
    assert ids_of(collection.search_batch([[0]], filter=conditions)[0]) == list(expected)
    assert ids_of(collection.list_all(filter=json.dumps(conditions))) == list(expected)


@pytest.mark.parametrize(
    ("conditions", "cause"),
    [
        ({"v": {"$regex": "a"}}, "filter.v.$regex is not an operator"),
        ({"who": {"name": "Ann"}}, "to reach a nested key"),
        ({"$nor": []}, "filter.$nor is not known"),
        ({"v": [1, 2]}, "$in takes a list"),
        ({"v": {}}, "at least one condition"),
        ({"$id": {"$nin": [None]}}, "filter.$id.$nin[0] should be an id"),
        ({"$id": ["a", "b"]}, "$in takes a list"),
        ({"$or": []}, "one or more filters"),
        ({"$and": [{"v": 1}, 5]}, "filter.$and[1] should be an object"),
        ({"v": {"$in": 1}}, "filter.v.$in should be a list"),
        ({"v": {"$gt": True}}, "filter.v.$gt should be a number"),
        ({"v": {"$exists": 1}}, "true or false"),
        ({"v": float("nan")}, "finite"),
        (functools.reduce(lambda inner, _: {"$not": inner}, range(16), {"v": 1}), "limit of 16 levels"),
        ({"$or": [{"v": n} for n in range(257)]}, "limit of 256 conditions"),
        ({"v": {"$in": list(range(10_001))}}, "limit of 10,000 values"),
        ({"v" * 1025: 1}, "limit of 1,024 characters"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_filter_is_named_and_deletes_nothing(collection, conditions, cause):
    assert cause in refusal(collection.post("search", json.dumps({"vector": [0], "filter": conditions})))
    assert cause in refusal(collection.post("points/delete", json.dumps({"filter": conditions})))
    assert collection.count() == len(DOCUMENTS)
