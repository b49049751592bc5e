"""Filters on a point's id, in search, listing, patch and delete."""

import numpy as np
import pytest
from oracle import passes

DAY, MIDNIGHT = "2024-01-01", "2024-01-01T00:00:00Z"
POINTS = {
    **{name: {} for name in ("1", "2", "10", "-3", "007", "1.0", "٢", 'a"\x00b', DAY, MIDNIGHT, str(2**70 + 1))},
    "own": {"id": "1"},
    "3": {"id": None},
    "dated": {"id": MIDNIGHT},
    "nested": {"a": {"id": 2}},
}


def all_but(*ids):
    return POINTS.keys() - set(ids)


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"$id": "1"}, {"1"}),
        ({"$id": 1}, {"1"}),
        ({"$id": {"$in": [2, 7, "own", -3, 'a"\x00b', 2**70 + 1]}}, {"2", "own", "-3", 'a"\x00b', str(2**70 + 1)}),
        ({"$id": 2**70}, set()),
        ({"$id": {"$ne": 10}}, all_but("10")),
        ({"$id": {"$nin": ["1", 2]}}, all_but("1", "2")),
        ({"$id": {"$gte": 2, "$lte": 10}}, {"2", "3", "10"}),
        ({"$id": {"$gt": "1", "$lt": "2"}}, {"1.0", "10", str(2**70 + 1)}),
        ({"$id": {"$not": {"$lt": 2}}}, all_but("1", "-3")),
        ({"$id": {"$exists": True}}, all_but()),
        ({"$id": DAY}, {DAY}),
        ({"$id": {"$gt": DAY, "$lt": "2025"}}, {MIDNIGHT}),
        ({"id": "1"}, {"1", "own"}),
        ({"id": 1}, {"1"}),
        ({"id": 3}, set()),
        ({"id": None}, {"3"}),
        ({"id": True}, set()),
        ({"id": DAY}, {DAY, "dated"}),
        ({"id": {"$nin": ["1", "2"]}}, all_but("1", "2", "own")),
        ({"id": {"$lt": 5}}, {"1", "2", "-3"}),
        ({"id": {"$exists": False}}, set()),
        ({"a.id": 2}, {"nested"}),
        ({"$or": [{"$id": "own"}, {"$not": {"id": {"$ne": 2}}}]}, {"own", "2"}),
    ],
    ids=lambda value: ascii(value) if isinstance(value, dict) else "",
)
def test_search_listing_and_delete_agree(blocking, name, conditions, expected):
    assert {point_id for point_id, document in POINTS.items() if passes(point_id, document, conditions)} == expected
    points = blocking.create_collection(name, 1, "l2")
    points.upsert(POINTS, np.ones((len(POINTS), 1)), POINTS.values())
    assert {hit.id for hit in points.search([0], 100, filter=conditions)} == expected
    assert {point.id for point in points.points(filter=conditions)} == expected
    assert points.patch_many(filter=conditions, metadata={"seen": True}) == len(expected)
    assert points.delete(filter=conditions) == len(expected)
    assert {point.id for point in points.points()} == all_but(*expected)
