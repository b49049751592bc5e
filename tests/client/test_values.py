"""Python's numbers stay the numbers that they were written as, in metadata, patches and filters."""

import enum
import json
from collections import deque
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from fractions import Fraction
from types import MappingProxyType

import numpy as np
import pytest
from pydantic import BaseModel

from nearcube.errors import InvalidInputError


@dataclass
class Offer:
    price: Decimal


class Listing(BaseModel):
    price: Decimal


class Rate(enum.Enum):
    LOW = Decimal("0.07")


@pytest.fixture
def points(blocking, name):
    return blocking.create_collection(name, 1, "l2")


def ids_of(points):
    return [point.id for point in points]


@pytest.mark.parametrize(
    ("given", "number"),
    [
        (Decimal("19.99"), 19.99),
        (Decimal("20.00"), 20),
        (Decimal(2**70 + 1), 2**70 + 1),
        (Fraction(1, 4), 0.25),
        (Fraction(2**71 + 2, 2), 2**70 + 1),
        (np.float32(4.1), 4.1),
        (np.float16(0.1), 0.1),
        (np.array(4.1, ">f4"), 4.1),
        (np.float64(0.1) + 0.2, 0.1 + 0.2),
        (np.longdouble(2.5), 2.5),
        (np.uint64(2**64 - 1), 2**64 - 1),
        (Rate.LOW, 0.07),
    ],
    ids=repr,
)
def test_a_number_is_the_same_in_metadata_patches_and_filters(points, given, number):
    points.upsert(["given", "patched", "plain"], [[0], [1], [2]], [{"n": given}, {"n": "none"}, {"n": number}])
    assert json.dumps(points.patch("patched", {"n": given})) == json.dumps({"n": number})
    assert json.dumps([point.metadata for point in points.points()]) == json.dumps([{"n": number}] * 3)
    for conditions in ({"n": number}, {"n": given}, {"$or": [{"n": {"$gte": given, "$lte": given}}]}):
        assert len(points.search([0], filter=conditions)) == 3
        assert len(points.search_batch([[0]], filter=conditions)[0]) == 3
        assert len(list(points.points(filter=conditions))) == 3
        assert len(points.duplicates(5, recall=1, filter=conditions)[0]) == 3
    assert points.delete(filter={"n": {"$nin": (given,)}}) == 0
    assert points.delete(filter={"n": {"$in": [given]}}) == 3


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (np.float32([[4.1, 0.3]]), [[4.1, 0.3]]),
        (np.float16([0.1]), [0.1]),
        (np.array([Decimal("0.5"), np.float32(4.1)], object), [0.5, 4.1]),
        (np.array(["2024-05-01T09:30"], "datetime64[ns]"), ["2024-05-01T09:30:00.000000000"]),
        ([({Decimal("0.5")}, deque([np.float32(4.1)]))], [[[0.5], [4.1]]]),
        (MappingProxyType({np.int64(7): Fraction(1, 2), date(2024, 5, 1): 1}), {"7": 0.5, "2024-05-01": 1}),
        ([Offer(Decimal("1.5")), Listing(price=Decimal("1.5"))], [{"price": 1.5}] * 2),
    ],
)
def test_numbers_at_any_depth(points, given, stored):
    points.upsert(["a"], [[0]], [{"v": given}])
    assert points.patch("a", {"w": given}) == {"v": stored, "w": stored}


def test_options_are_numbers_too(points):
    points.upsert(["a", "b"], [[0], [1]], [{"n": 4.1}, {"n": 0.3}])
    assert ids_of(points.search([0], np.int8(2), recall=Fraction(1), radius=Decimal("0.5"))) == ["a"]
    assert ids_of(points.search([0], filter={"n": {"$in": np.float32([0.3, 9])}})) == ["b"]


LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    "value",
    [Decimal("NaN"), Decimal("sNaN"), Decimal("1e999999999"), np.float32("inf"), Fraction(10**400, 3), 1j, LOOP],
)
def test_what_is_no_finite_number_is_refused(points, value):
    points.upsert(["a"], [[0]], [{"n": 1}])
    for call in (
        lambda: points.upsert(["a"], [[0]], [{"n": value}]),
        lambda: points.patch("a", {"n": value}),
        lambda: points.delete(filter={"n": {"$ne": value}}),
    ):
        with pytest.raises(InvalidInputError):
            call()
    assert points.get(["a"])[0].metadata == {"n": 1}
