import json

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from serving import Server, ok, refusal, wait_until


@pytest.fixture(scope="module")
def watched():
    with Server("--memory", "--access-log", key="secret") as server:
        yield server


def scrape(server):
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_metrics_count_each_reply_once(watched, rng):
    songs, vectors = watched.create(16, name="songs"), rng.standard_normal((20_000, 16))
    songs.upsert(range(20_000), vectors)
    songs.settle()
    for row in range(7):
        songs.search(vectors[row] + 0.1, recall=0.9)
        ok(songs.post("search", {"id": row}))  # This one is started twice: on the spot, and then as a task.
    refusal(songs.post("search", {"vector": [1]}))
    refusal(watched.client.post("/v1/collections/made-up/search", json={"id": 1}), 404)
    refusal(watched.client.get("/made-up"), 404)
    refusal(watched.client.get("/metrics", headers={"Authorization": ""}), 401)
    wait_until(lambda: ("nearcube_measured_recall", "songs") in scrape(watched), "an audit")
    metrics = scrape(watched)
    assert [metrics["nearcube_requests_total", "search", status] for status in ("200", "404", "422")] == [14, 1, 1]
    assert metrics["nearcube_requests_total", "create_collection", "201"] == 1
    assert metrics["nearcube_request_seconds_count", "search"] == 16
    assert metrics["nearcube_search_seconds_bucket", "songs", "+Inf"] == 14
    assert metrics["nearcube_search_seconds_sum", "songs"] > 0
    assert [metrics[f"nearcube_{name}", "songs"] for name in ("points", "indexing", "collection_up")] == [20_000, 0, 1]
    assert 0.5 < metrics["nearcube_measured_recall", "songs"] <= 1
    assert "made-up" not in str(metrics)
    ok(watched.client.delete(songs.path))
    watched.create(16, name="songs")
    assert ("nearcube_search_seconds_count", "songs") not in scrape(watched)


def test_replies_and_log_lines_share_request_ids(watched):
    search = {"method": "POST", "url": f"{watched.create(2).path}/search", "json": {"vector": [1, 2]}}
    replies = [
        watched.client.request(**search),
        watched.client.request(**search, headers={"X-Request-ID": "from-the-proxy"}),
        watched.client.request(**search, headers={"X-Request-ID": 'a "quoted" id'}),
        watched.client.get("/v1/collections/a%0Ab"),
        watched.client.get("/v1/collections", headers={"Authorization": ""}),
    ]
    ids = [reply.headers["x-request-id"] for reply in replies]
    assert ids[1] == "from-the-proxy"
    assert "quoted" not in ids[2]
    assert len(set(ids)) == 5
    wait_until(lambda: ids[-1] in watched.log, "the last line")
    entries = {entry.get("request_id"): entry for entry in map(json.loads, watched.log.splitlines())}
    assert [entries[name]["status"] for name in ids] == [200, 200, 200, 404, 401]
    assert entries[ids[0]]["route"] == "search"


@pytest.mark.parametrize("cube", [None, {"dims": 4, "epsilon": 0.125, "nested": False}])
def test_inspection_shows_the_buckets_that_a_search_opens(create, rng, cube):
    songs, vectors = create(4, cube=cube), rng.standard_normal((20_000, 4))
    if songs.describe()["shards"] > 1:
        pytest.skip("this reads the picture of one index, and each shard has its own")
    songs.upsert(range(20_000), vectors, [{"n": n} for n in range(20_000)])
    songs.settle()
    search = {"id": 5, "k": 5, "recall": 0.9}
    picture = ok(songs.post("inspect", search | {"points": 20_000}))
    probe, hits = picture["probe"], ok(songs.post("search", search))["hits"]
    rows = [int(hit["id"]) for hit in hits]
    assert sum(picture["bars"]) == songs.describe()["index"]["buckets"]
    assert probe["neighbors"] == [picture["positions"][row] for row in rows]
    assert all(probe["lit"][row] for row in rows if picture["buckets"][row] >= 0)
    assert 0 < sum(probe["lit"]) == probe["probed_points"] < 5000
    top = ok(songs.post("hash", {"vector": vectors[5].tolist()}))["cubes"][0]
    np.testing.assert_allclose(probe["position"], top["position"], atol=1e-4)
    exact = ok(songs.post("inspect", search | {"recall": 1, "filter": {"n": {"$lt": 100}}}))["probe"]
    assert (exact["probed_buckets"], exact["scanned_points"], any(exact["lit"])) == (0, 100, False)


def test_inspection_of_an_empty_collection(create):
    songs = create(3, "cosine")
    picture = ok(songs.post("inspect", {"vector": [1, 2, 3]}))
    assert (picture["bars"], picture["positions"], picture["probe"]["neighbors"]) == ([], [], [])
    assert "zero" in refusal(songs.post("inspect", {"vector": [0, 0, 0]}))
    refusal(songs.post("inspect", {"id": "absent"}), 404)
