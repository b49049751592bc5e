"""Patches in bulk, and compound writes."""

import pytest
from chunks import check_no_reader_sees_half
from serving import ids_of, ok, refusal


@pytest.fixture
def goods(create):
    collection = create(1)
    collection.upsert(range(10), [[n] for n in range(10)], [{"price": n, "old": True} for n in range(10)])
    return collection


def patch(collection, **body):
    return ok(collection.post("points/patch", body))["patched"]


def test_patches_by_id_count_the_points_that_exist(goods):
    changes = [{"id": n, "metadata": {"price": 100 + n, "old": None}} for n in (1, 2, 3, 77)]
    assert patch(goods, points=[*changes, {"id": 1, "vector": [50], "metadata": {"moved": True}}]) == 3
    assert ids_of(goods.search([0], filter={"price": {"$gt": 100}})) == ["2", "3", "1"]
    assert goods.get(1) == {"id": "1", "vector": [50], "metadata": {"price": 101, "moved": True}}
    assert (goods.count(), patch(goods, points=[])) == (10, 0)


def test_a_patch_by_filter_changes_what_passes_and_an_empty_one_nothing(goods):
    assert patch(goods, filter={"price": {"$lt": 4}}, metadata={"price": 9, "sale": {"off": 1}}) == 4
    assert patch(goods, filter={}, metadata={"price": 0}) == 0
    assert [point["metadata"]["price"] for point in goods.list_all()] == [9, 9, 9, 9, 4, 5, 6, 7, 8, 9]
    assert ids_of(goods.search([0], filter={"sale.off": 1})) == list("0123")


def test_operations_apply_in_order(goods):
    assert goods.write(
        {"delete": {"filter": {"price": {"$gte": 3}}}},
        {"upsert": {"points": [{"id": n, "vector": [-n], "metadata": {"new": True}} for n in (2, 3, 4)]}},
        {"patch": {"filter": {"new": True}, "metadata": {"price": 0}}},
        {"delete": {"ids": [0, 4, 9]}},
        {"patch": {"points": [{"id": 3, "metadata": {"price": 5}}, {"id": 4, "metadata": {"price": 5}}]}},
        {"delete": {"filter": {}}},
    ) == [{"deleted": 7}, {"upserted": 3}, {"patched": 3}, {"deleted": 2}, {"patched": 1}, {"deleted": 0}]
    assert goods.write() == []
    assert goods.list_all() == [
        {"id": "1", "vector": [1], "metadata": {"price": 1, "old": True}},
        {"id": "2", "vector": [-2], "metadata": {"new": True, "price": 0}},
        {"id": "3", "vector": [-3], "metadata": {"new": True, "price": 5}},
    ]


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ({}, "operations[1] should have exactly one of"),
        ({"delete": {"ids": []}, "upsert": {"points": []}}, "operations[1] should have exactly one of"),
        ({"insert": {"points": []}}, "operations[1].insert is not a known field"),
        ({"upsert": {"points": [{"id": "x", "vector": [1, 2]}]}}, "operations[1]: points[0] (id 'x'): vector has 2"),
        ({"delete": {"filter": {"price": {"$near": 1}}}}, "operations[1]: "),
        ({"patch": {"filter": {"old": True}}}, "operations[1].patch should have either points, or filter and metadata"),
        ({"patch": {"points": [], "metadata": {}}}, "either points, or filter and metadata"),
        ({"delete": {"ids": [1] * 10_000}}, "10,005 points in all"),
    ],
)
def test_a_bad_operation_is_named_and_none_is_applied(goods, last, cause):
    before = goods.list_all()
    assert cause in refusal(goods.post("write", {"operations": [{"delete": {"ids": list(range(5))}}, last]}))
    assert goods.list_all() == before


@pytest.mark.parametrize("full", range(4))  # On shards, it falls on the first and on others.
def test_a_refusal_that_takes_a_stored_point_undoes_the_rest(goods, full):
    goods.patch(full, {"x": "x" * 65_000})
    before, more = goods.list_all(), {"y": "y" * 1000}
    by_id = {"points": [{"id": n, "metadata": more} for n in range(10)]}
    assert f"points[{full}] (id '{full}')" in refusal(goods.post("points/patch", by_id))
    assert "65,536" in refusal(goods.post("points/patch", {"filter": {"old": True}, "metadata": more}))
    assert "operations[1]" in refusal(
        goods.post("write", {"operations": [{"delete": {"ids": [8, 9]}}, {"patch": by_id}]})
    )
    assert goods.list_all() == before


def test_no_reader_sees_a_documents_chunks_half_replaced(create):
    collection = create(1)
    check_no_reader_sees_half([collection, collection])
