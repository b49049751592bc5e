import json
import signal

import pytest
from serving import Remote, ids_of, ok, refusal


def vector(**values):
    return {"indices": [int(name[1:]) for name in values], "values": list(values.values())}


def upsert(collection, vectors):
    points = [{"id": name, "vector": each, "metadata": {"name": name}} for name, each in vectors.items()]
    return collection.post("points", json.dumps({"points": points}))


def search(collection, **body):
    return ok(collection.post("search", body))["hits"]


def test_every_route_takes_sparse_vectors(create):
    notes = create(2**32, sparse=True)
    assert ok(notes.post("hash", {"vector": vector(f1=1)}))["buckets"]
    ok(upsert(notes, {"a": vector(f4294967295=4, f7=3), "b": vector(f7=3), "empty": vector(), "c": vector(f7=3.5)}))
    assert notes.get("a")["vector"] == vector(f7=3, f4294967295=4)
    assert [point["vector"] for point in notes.list_all()][1:] == [vector(f7=3), vector(f7=3.5), vector()]
    hits = search(notes, vector=vector(f7=3), include=["vector"])
    assert [(hit["id"], hit["distance"]) for hit in hits] == [("b", 0), ("c", 0.5), ("empty", 3), ("a", 4)]
    assert hits[1]["vector"] == vector(f7=3.5)
    assert ids_of(search(notes, id="b", k=2, filter={"name": {"$ne": "c"}})) == ["empty", "a"]
    batch = ok(notes.post("search/batch", {"vectors": [vector(), vector(f7=9)], "k": 1, "include": ["vector"]}))
    assert [result["hits"][0]["vector"] for result in batch["results"]] == [vector(), vector(f7=3.5)]
    assert len(ok(notes.post("inspect", {"vector": vector(f7=3), "k": 2}))["probe"]["neighbors"]) == 2
    notes.patch("b", {"seen": True})
    assert [sorted(group) for group in ok(notes.post("duplicates", {"radius": 0.5}))["groups"]] == [["b", "c"]]
    ok(notes.post("points", {"points": [{"id": "c", "vector": vector(f1=step)} for step in (1, 2)]}))
    assert notes.get("c")["vector"] == vector(f1=2)


def test_settings(client):
    notes = Remote(client, "sparse-settings")
    made = ok(client.put(notes.path, json={"sparse": True}))
    assert (made["sparse"], made["dim"]) == (True, 2**32)
    assert "sparse True, not False" in refusal(client.put(notes.path, json={"dim": 4}), 409)
    assert "dim" in refusal(client.put(notes.path, json={"dim": 2**32 + 1, "sparse": True}))
    ok(client.delete(notes.path))


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        ({"indices": [3, 1, 3], "values": [1, 1, 1]}, "index 3 twice"),
        (vector(f100=1), "indices should be from 0 to 99"),
        ({"indices": [-1], "values": [1]}, "indices[0] should be greater"),
        ({"indices": [1.5], "values": [1]}, "indices[0] should be"),
        ({"indices": [1, 2], "values": [1]}, "2 indices and 1 values"),
        ({"indices": [1]}, "values is required"),
        (vector(f1=float("nan")), "NaN"),
        (vector(f1=1e39), "overflow"),
        (vector(f1=0), "zero vector"),
        ([1, 2], "should be sparse"),
    ],
)
def test_bad_vectors_are_named_and_nothing_is_stored(create, bad, problem):
    notes = create(100, "cosine", sparse=True)
    message = refusal(upsert(notes, {"good": vector(f1=1), "bad": bad}))
    assert "points[1]" in message
    assert problem in message
    assert problem in refusal(notes.post("search", json.dumps({"vector": bad})))
    assert notes.count() == 0


def test_a_dense_collection_refuses_sparse_vectors(create):
    assert "is sparse, and should be dense" in refusal(create(2).post("search", {"vector": vector(f1=1)}))


def test_points_survive_a_kill_and_the_loss_of_the_index(start_server, tmp_path, rng):
    server = start_server("--data", tmp_path)
    notes = server.create(1000, "cosine", sparse=True)
    vectors = {
        str(number): {"indices": rng.permutation(1000)[:20].tolist(), "values": rng.random(20).tolist()}
        for number in range(2500)
    }
    ok(upsert(notes, vectors))
    notes.settle()
    ok(upsert(notes, {"late": vectors["0"]}))
    before = search(notes, vector=vectors["0"], recall=1, include=["vector"])
    assert ids_of(before)[:2] == ["0", "late"]
    for lose_index in (False, True):
        server.stop(signal.SIGKILL)
        [file] = tmp_path.rglob("*.index")
        if lose_index:
            file.unlink()
        server.start()
        assert search(notes, vector=vectors["0"], recall=1, include=["vector"]) == before
