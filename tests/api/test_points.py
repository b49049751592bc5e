import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from serving import ids_of, ok, packed, refusal

ODD_IDS = [
    *["a/b", "/", "a//b/", ".", "..", "../x", "100%", "%2F", "%b", "a?b#c", " ", "a+b", "a\n", "\n", "a\0b", "a\0c"],
    *['"\\', "é", "e\u0301", "😀", "\u2028", "\x7f\x1f", "delete", "get", "007", "7", "1e3", "ｘ" * 2048],
]


def test_a_point_comes_back_as_it_was_sent(create):
    collection = create(3, "cosine")
    metadata = {"big": 2**80 + 1, "float": 0.1, "text": "NaN 100%\n\0", "nested": {"list": [1, None, {"a": True}]}}
    points = [{"id": "a", "vector": [0.1, -2e-30, 300], "metadata": metadata}, {"id": 7, "vector": packed([1, 2, 3])}]
    assert ok(collection.post("points", {"points": points})) == {"upserted": 2}
    assert collection.get("a") == points[0]
    assert collection.get("7") == {"id": "7", "vector": [1, 2, 3], "metadata": {}}
    assert "'b'" in refusal(collection.client.get(collection.point_path("b")), 404)


def test_every_bit_of_a_vector_survives(create, rng):
    vectors = rng.integers(0, 0x58000000, (50, 64), np.uint32).view(np.float32)
    vectors[:, ::3] = 0
    collection = create(64)
    collection.upsert(range(50), vectors)
    found = ok(collection.post("points/get", {"ids": list(range(50))}))["points"]
    assert np.array_equal(np.array([point["vector"] for point in found], np.float32), vectors)


def test_any_string_is_an_id(create):
    collection = create(1)
    collection.upsert(ODD_IDS, [[i] for i in range(len(ODD_IDS))])
    assert ids_of(collection.search([0], k=100)) == ODD_IDS
    assert ids_of(collection.list_all(limit=1)) == sorted(ODD_IDS)
    for position, point_id in enumerate(ODD_IDS):
        collection.patch(point_id, {"n": position})
        assert collection.get(point_id) == {"id": point_id, "vector": [position], "metadata": {"n": position}}
    assert collection.delete(ids=ODD_IDS) == len(ODD_IDS)


def test_an_upsert_replaces_the_whole_point(create):
    collection = create(1)
    collection.upsert(["a", "b"], [[1], [2]], [{"old": 1}, None])
    collection.upsert(["a"], [[3]], [{"new": 1}])
    assert collection.search([0]) == [
        {"id": "b", "distance": 2, "metadata": {}},
        {"id": "a", "distance": 3, "metadata": {"new": 1}},
    ]


def test_a_patch_merges_and_the_next_search_sees_it(create):
    collection = create(1)
    collection.upsert(["a"], [[1]], [{"keep": 1, "drop": 2, "deep": {"x": 1, "y": 2}}])
    assert collection.search([0], filter={"deep.y": 3}) == []
    merged = {"keep": 1, "deep": {"x": 1, "y": 3}, "new": [1]}
    assert collection.patch("a", {"drop": None, "deep": {"y": 3}, "new": [1]})["metadata"] == merged
    assert collection.search([0], filter={"deep.y": 3}) == [{"id": "a", "distance": 1, "metadata": merged}]
    refusal(collection.client.patch(collection.point_path("b"), json={"metadata": {}}), 404)


def test_patches_cannot_grow_metadata_past_the_limit(create):
    collection = create(1)
    collection.upsert(["a"], [[1]], [{"x": "x" * 40_000}])
    too_much = collection.client.patch(collection.point_path("a"), json={"metadata": {"y": "y" * 40_000}})
    assert "65,536" in refusal(too_much)
    assert list(collection.get("a")["metadata"]) == ["x"]


def test_concurrent_patches_of_one_point_all_count(create):
    collection = create(1)
    collection.upsert(["a"], [[1]])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: collection.patch("a", {f"key{n}": n}), range(64)))
    assert collection.get("a")["metadata"] == {f"key{n}": n for n in range(64)}
    assert ids_of(collection.search([0])) == ["a"]


def test_a_delete_counts_what_existed_and_an_empty_one_deletes_nothing(create):
    collection = create(1)
    collection.upsert(range(10), np.arange(10)[:, None], [{"n": n} for n in range(10)])
    assert (collection.delete(ids=[]), collection.delete(filter={}), collection.count()) == (0, 0, 10)
    for body in ({}, {"filter": None}, {"ids": [1], "filter": {"n": 1}}, {"filter": {"$and": [{}]}}):
        refusal(collection.post("points/delete", body))
    assert collection.delete(ids=[0, "0", "missing"]) == 1
    assert collection.delete(filter={"n": {"$lt": 5}}) == 4
    assert collection.delete(filter={"n": {"$lt": 5}}) == 0
    assert ids_of(collection.search([0])) == list("56789")


def test_listing_is_steady_while_points_change(create):
    collection = create(1)
    collection.upsert([f"{n:02}" for n in range(30)], np.zeros((30, 1)))
    seen, cursor = [], ""
    while cursor is not None:
        page = ok(collection.client.get(f"{collection.path}/points", params={"limit": 10, "cursor": cursor}))
        seen, cursor = seen + ids_of(page["points"]), page["cursor"]
        collection.patch(seen[-1], {"seen": True})
    assert seen == [f"{n:02}" for n in range(30)]


@pytest.mark.parametrize("every", [2, 7, 500])
def test_listing_takes_common_and_rare_filters(create, every):
    collection = create(1)
    collection.upsert(range(3000), np.zeros((3000, 1)), [{"rest": n % every} for n in range(3000)])
    points = collection.list_all(limit=100 // every + 2, filter='{"rest": 1}', include="metadata")
    assert points == [{"id": n, "metadata": {"rest": 1}} for n in sorted(map(str, range(1, 3000, every)))]


@pytest.mark.parametrize(
    ("query", "cause"),
    [("limit=10001", "10000"), ("cursor=*", "cursor"), ("filter=[", "filter"), ("filtr={}", "filtr is not a known")],
)
def test_a_bad_listing_is_named(create, query, cause):
    collection = create(1)
    assert cause in refusal(collection.client.get(f"{collection.path}/points?{query}"))


@pytest.mark.parametrize(
    ("point", "cause"),
    [
        ('{"id": "b"}', "points[1].vector is required"),
        ('{"id": "", "vector": [1, 2]}', "points[1].id should be an integer, or a string of 1 to 2,048"),
        (json.dumps({"id": 10**2048, "vector": [1, 2]}), "points[1].id should be"),
        (json.dumps(dict.fromkeys(range(20_000))), "20,001 unknown or bad fields"),
        ('{"id": true, "vector": [1, 2]}', "points[1].id should be"),
        ('{"id": 1.5, "vector": [1, 2]}', "points[1].id should be"),
        ('{"id": "\\ud800", "vector": [1, 2]}', "JSON is broken"),
        ('{"id": "b", "vector": [1, null]}', "points[1].vector[1] should be a valid number"),
        ('{"id": "b", "vector": [[1, 2]]}', "points[1].vector[0] should be a valid number"),
        ('{"id": "b", "vector": 5}', "points[1].vector should be a list of numbers, or base64"),
        ('{"id": "b", "vector": "1,2"}', "points[1].vector should be a list of numbers, or base64"),
        ('{"id": "b", "vector": "AAAA"}', "multiple of 4"),
        ('{"id": "b", "vector": []}', "points[1] (id 'b'): vector has 0 dimensions"),
        (json.dumps({"id": "b", "vector": packed([1, np.inf])}), "points[1] (id 'b'): vector"),
        (json.dumps({"id": "b", "vector": [0] * 16385}), "points[1].vector should have at most 16384"),
        (json.dumps({"id": "b", "vector": [1, 10**400]}), "points[1]"),
        ('{"id": "b", "vector": [1, 2], "payload": {}}', "points[1].payload is not a known field"),
        ('{"id": "b", "vector": [1, 2], "metadata": []}', "points[1].metadata should be an object"),
        ('{"id": "b", "vector": [1, 2], "metadata": {"a": [1e999]}}', "should be finite"),
        (json.dumps({"id": "b", "vector": [1, 2], "metadata": {"a": "x" * 65536}}), "limit is 65,536"),
        ('{"id": "b", "vector": [1, 2], "metadata": {"a": ' + "[" * 9999 + "]" * 9999 + "}}", "recursion limit"),
        ('{"id": "b", "vector": [1, 2', "JSON is broken"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_point_is_named_and_nothing_is_stored(create, point, cause):
    collection = create(2)
    assert cause in refusal(collection.post("points", f'{{"points": [{{"id": "a", "vector": [1, 2]}}, {point}]}}'))
    assert collection.count() == 0


def test_the_deepest_metadata_that_parses_can_be_filtered_and_patched(create):
    collection = create(1)
    deep = json.loads('{"a":' * 197 + "1" + "}" * 197)
    collection.upsert(["a"], [[1]], [deep])
    assert collection.patch("a", deep)["metadata"] == deep
    assert ids_of(collection.search([0], filter={".".join("a" * 197): 1})) == ["a"]


@pytest.mark.parametrize("content_type", ["application/x-www-form-urlencoded", "text/plain"])
def test_a_body_is_json_whatever_its_label_and_may_start_with_a_byte_order_mark(create, content_type):
    collection = create(1)
    for action, body in [("points", '{"points": [{"id": "é", "vector": [1]}]}'), ("points/delete", '{"ids": ["é"]}')]:
        sent = {"content": body.encode("utf-8-sig"), "headers": {"Content-Type": content_type}}
        assert list(ok(collection.client.post(f"{collection.path}/{action}", **sent)).values()) == [1]
