import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import ids_of, ok, refusal


def test_probes_answer(client):
    assert ok(client.get("/healthz")) == {"status": "ok"}
    assert ok(client.get("/readyz")) == {"status": "ready"}


def test_a_collection_is_created_described_listed_and_deleted(client):
    path = "/v1/collections/Songs_v1.2-a"
    assert client.put(path, json={"dim": 3}).status_code == 201
    assert client.put(path, json={"dim": 3, "metric": "cosine", "cube": {}}).status_code == 200
    assert "dim 3, not 4" in refusal(client.put(path, json={"dim": 4}), 409)
    assert "metric cosine, not l2" in refusal(client.put(path, json={"dim": 3, "metric": "l2"}), 409)
    ok(client.post(f"{path}/points", json={"points": [{"id": "a", "vector": [1, 2, 3]}]}))
    summary = {"name": "Songs_v1.2-a", "dim": 3, "metric": "cosine", "count": 1}
    assert summary.items() <= ok(client.get(path)).items()
    assert summary in ok(client.get("/v1/collections"))["collections"]

    ok(client.delete(path))
    for response in (client.get(path), client.delete(path), client.post(f"{path}/search", json={"id": "a"})):
        assert "Songs_v1.2-a" in refusal(response, 404)
    assert ok(client.put(path, json={"dim": 2}))["count"] == 0
    ok(client.delete(path))


def test_names_that_differ_in_case_are_different_collections(create):
    upper, lower = create(1, name="Twin"), create(1, name="twin")
    upper.upsert(["a"], [[1]])
    assert (upper.count(), lower.count()) == (1, 0)


@pytest.mark.parametrize(
    "name", ["%2E%2E", "%2E%2E%2Fescape", "..%5Cescape", "%2Fetc", ".hidden", "a%00b", "a%0A", "a b", "é", "x" * 129]
)
def test_a_name_that_is_not_a_plain_word_is_refused(client, name):
    before = ok(client.get("/v1/collections"))
    assert client.put(f"/v1/collections/{name}", json={"dim": 2}).status_code in (404, 422)
    assert client.delete(f"/v1/collections/{name}").status_code in (404, 422)
    assert ok(client.get("/v1/collections")) == before


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "dim is required"),
        ({"dim": 0}, "dim should be greater than or equal to 1"),
        ({"dim": 16385}, "16,384"),
        ({"dim": "3"}, "dim should be a valid integer"),
        ({"dim": 3, "metric": "euclid"}, "'cosine'"),
        ({"dim": 3, "distance": "l2"}, "distance is not a known field"),
        ({"dim": 3, "cube": {"epsilon": 0}}, "epsilon"),
        ({"dim": 3, "cube": {"dims": 99}}, "dims"),
    ],
)
def test_bad_settings_are_named(client, body, cause):
    assert cause in refusal(client.put("/v1/collections/unmade", json=body))
    refusal(client.get("/v1/collections/unmade"), 404)


def test_the_textbook_cube_is_a_setting(create, rng):
    cube = {"dims": 5, "epsilon": 0.1, "tables": 2, "nested": False, "projection": "achlioptas", "seed": 7}
    collection, vectors = create(16, cube=cube), rng.normal(size=(6000, 16))
    collection.upsert(range(6000), vectors)
    collection.settle()
    assert collection.describe()["cube"] == cube
    assert ids_of(collection.search(vectors[42], k=1)) == ["42"]
    placement = ok(collection.post("hash", {"vector": vectors[42].tolist()}))
    assert len(placement["buckets"]) == 2
    assert [len(place["cell"]) for place in placement["cubes"]] == [5, 5]


def test_unknown_routes_and_methods_use_the_error_form(client):
    assert "route" in refusal(client.get("/v2/nothing"), 404)
    assert "method" in refusal(client.post("/v1/collections"), 405)


def test_deleting_a_collection_in_use_gives_its_users_404(server, client):
    collection, done = server.create(1), threading.Event()
    calls = [
        ("points", {"points": [{"id": "a", "vector": [1], "metadata": {"n": 1}}]}),
        ("search", {"id": "a", "filter": {"n": 1}}),
        ("search", {"vector": [1]}),
        ("points/delete", {"filter": {"n": 2}}),
    ]

    def keep_calling(action, body):
        statuses = set()
        while not done.is_set():
            statuses.add(collection.post(action, body).status_code)
        return statuses

    with ThreadPoolExecutor(len(calls)) as pool:
        users = [pool.submit(keep_calling, *call) for call in calls]
        try:
            for _ in range(20):
                ok(client.delete(collection.path))
                server.create(1, name=collection.name)
        finally:
            done.set()
    assert set().union(*(user.result() for user in users)) <= {200, 404}
