import json
import subprocess
import sys
from datetime import date

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from oracle import true_distances
from serving import clean_environment

from nearcube import Client, Cube
from nearcube.client import inputs
from nearcube.errors import AccessError, ConflictError, InvalidInputError, NotFoundError, UnavailableError


@pytest.fixture
def songs(either, name):
    return either.create_collection(name, dim=8, metric="l2")


def ids_of(points):
    return [point.id for point in points]


def test_a_collections_life(either, name, songs, rng):
    vectors = rng.standard_normal((1000, 8))
    assert songs.upsert(range(1000), vectors, [{"n": n, "odd": n % 2 == 1} for n in range(1000)]) == 1000
    songs.wait_until_indexed()
    assert either.is_ready()
    assert {entry["name"]: entry["count"] for entry in either.list_collections()}[name] == 1000

    distances = true_distances(vectors, vectors[4])
    nearest_odd = [row for row in distances.argsort() if row % 2][:5]
    hits = songs.search(vectors[4], k=5, recall=1, filter={"odd": True}, include=["metadata", "vector"])
    assert [hit.metadata["n"] for hit in hits] == nearest_odd
    assert [hit.distance for hit in hits] == pytest.approx(distances[nearest_odd])
    assert (hits[0].vector == vectors[nearest_odd[0]].astype(np.float32)).all()
    assert ids_of(songs.search(id=4, k=3, recall=1)) == [str(row) for row in distances.argsort()[1:4]]
    assert ids_of(songs.search(vectors[4:5], radius=0)) == ["4"]
    assert [hits[0].id for hits in songs.search_batch(vectors, k=60)] == [str(row) for row in range(1000)]
    assert len(songs.hash(vectors[0])["buckets"]) == 1

    assert ids_of(songs.get([*range(1100)][::-1])) == [str(row) for row in range(1000)][::-1]
    assert ids_of(songs.points(filter={"odd": False}, include=[])) == sorted(map(str, range(0, 1000, 2)))
    assert songs.patch(4, {"odd": None, "live": True}) == {"n": 4, "live": True}
    assert songs.delete(range(990, 12_000)) == 10
    assert songs.delete(filter={"n": {"$lt": 90}}) == 90
    assert (songs.delete([]), songs.delete(filter={}), songs.upsert([], [])) == (0, 0, 0)
    assert songs.count() == 900


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        pd.DataFrame,
        lambda vectors: pd.Series(list(vectors)),
        lambda vectors: np.repeat(vectors, 2, axis=1)[:, ::2],
        *(lambda vectors, kind=kind: vectors.astype(kind) for kind in ("f2", ">f4", ">f8", np.longdouble, "u1")),
    ],
)
def test_any_layout_or_type_is_the_same_vectors(blocking, name, arrange):
    vectors = np.arange(24, dtype=np.float32).reshape(3, 8)
    songs = blocking.create_collection(name, 8, "l2")
    songs.upsert(np.arange(3), arrange(vectors))
    assert [point.vector.tolist() for point in songs.points()] == vectors.tolist()


def test_sparse_vectors_duplicates_and_projections(either, name, monkeypatch):
    monkeypatch.setattr(inputs, "REQUEST_BYTES", 3000)
    matrix = scipy.sparse.random_array((50, 1000), density=0.02, format="csc", rng=0)
    words = either.create_collection(name, metric="l2", sparse=True)
    words.upsert(range(50), matrix)
    words.upsert(["copy"], [words.get([3])[0].vector])
    distances = true_distances(matrix.toarray(), matrix.toarray()[7])
    assert [hit.distance for hit in words.search(matrix.tocsr()[7], 2, recall=1)] == pytest.approx(
        np.sort(distances)[:2]
    )
    assert [hits[0].id for hits in words.search_batch(matrix, 1, recall=1)] == list(map(str, range(50)))
    assert words.duplicates(0, recall=1) == [["3", "copy"]]
    assert len(words.inspect(id=3, k=2)["probe"]["neighbors"]) == 2

    assert either.projection_dimension(10_000, 0.1) == 7895
    sparse, dense = either.project(matrix, 64, seed=1), either.project(matrix.toarray(), 64, seed=1)
    assert (sparse.vectors.shape, sparse.seed) == ((50, 64), 1)
    np.testing.assert_allclose(sparse.vectors, dense.vectors, atol=1e-5)


def test_awkward_ids_and_metadata_survive(songs):
    ids = [".", "..", "a/b", "a b?c#d%2F", "é\n", '"']
    metadata = {"big": 2**70 + 1, "day": date(2024, 5, 1), "n": np.int64(3), "list": np.arange(2), "on": np.True_}
    songs.upsert(ids, np.arange(1, 49).reshape(6, 8), [metadata] * 6)
    stored = {"big": 2**70 + 1, "day": "2024-05-01", "n": 3, "list": [0, 1], "on": True}
    for point_id in ids:
        assert songs.patch(point_id, {"id": point_id}) == stored | {"id": point_id}
    assert ids_of(songs.search(np.ones(8), np.int64(6), filter={"n": np.int64(3)})) == ids


def test_a_large_upload_is_split_and_shows_progress(songs, rng, capsys):
    metadata = [{"text": "x" * 60_000} if row < 1200 else None for row in range(12_000)]
    assert songs.upsert(range(12_000), rng.standard_normal((12_000, 8)), metadata, progress=True) == 12_000
    assert songs.count() == 12_000
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("vectors", [np.nan] * 8, "NaN"),
        ("vectors", [1e39] * 8, "overflow"),
        ("vectors", [2e15] * 8, "overflow"),
        ("vectors", [1e-60] * 8, "zero"),
        ("ids", "", "id should"),
        ("ids", 1.5, "id should"),
        ("metadata", {"x": float("nan")}, "NaN"),
        ("metadata", {"x": "x" * 70_000}, "limit"),
        ("metadata", {"x": object()}, "object"),
        ("metadata", {"x": "\ud800"}, "surrogate"),
        ("metadata", {"x": 10**5000}, "read again"),
        ("metadata", {"x": json.loads("[" * 200 + "]" * 200)}, "read again"),
        ("metadata", "text", "dict"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_fault_late_in_a_split_upload_stores_nothing(blocking, name, monkeypatch, column, value, message):
    monkeypatch.setattr(inputs, "REQUEST_BYTES", 500)
    songs = blocking.create_collection(name, 8)
    upload = {"ids": list(range(100)), "vectors": np.ones((100, 8)), "metadata": [None] * 100}
    upload[column][97] = value
    with pytest.raises(InvalidInputError, match=rf"points\[97\] .*{message}"):
        songs.upsert(**upload)
    assert songs.count() == 0


def test_exceptions_carry_the_servers_message(either, name, songs):
    with pytest.raises(ConflictError, match="already exists with"):
        either.create_collection(name, 8, "l2", cube=Cube(dims=5))
    with pytest.raises(NotFoundError, match="no collection named 'absent'"):
        either.collection("absent").count()
    with pytest.raises(InvalidInputError, match="has 3 dimensions"):
        songs.search([1, 2, 3])
    with pytest.raises(InvalidInputError, match="fliter"):
        songs.search(np.ones(8), fliter={})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda songs: songs.delete("abc"), "should be a list"),
        (lambda songs: songs.delete(), "either ids or filter"),
        (lambda songs: songs.upsert(["a"], np.ones((2, 8))), "ids has 1 entries, and vectors has 2"),
        (lambda songs: songs.upsert(["a"], np.ones((1, 8)), []), "metadata has 0"),
        (lambda songs: songs.upsert(["a", "b"], [[1, 2], [1]]), "one length"),
        (lambda songs: songs.upsert(["a"], np.ones((1, 8), complex)), "real numbers"),
        (lambda songs: songs.search(np.ones((2, 4))), "shape"),
        (lambda songs: songs.upsert(["a"]), "ids, vectors"),
        (lambda songs: songs.upsert(["a"], np.ones((1, 8)), {"n": 1}), "a dict for each point"),
        (lambda songs: songs.patch(["a", "b"], {"n": 1}), "patch_many"),
        (lambda songs: songs.search(), "either vector or id"),
        (lambda songs: songs.search("some text"), "real numbers"),
    ],
)
def test_mistakes_are_named(blocking, name, call, message):
    with pytest.raises(InvalidInputError, match=message):
        call(blocking.create_collection(name, 8, "l2"))


def test_the_caller_keeps_its_arrays(blocking, name):
    songs, vectors = blocking.create_collection(name, 2, "l2"), np.float32([[1, 2]])
    songs.upsert(["a"], vectors)
    songs.write([{"upsert": {"ids": ["b"], "vectors": vectors}}])
    vectors[:] = 9
    songs.get(["a"])[0].vector[:] = 7
    assert [(hit.distance, hit.vector.tolist()) for hit in songs.search([1, 2], include=["vector"])] == [
        (0, [1, 2])
    ] * 2


def test_a_closed_client_says_so(backend):
    client = Client(**backend)
    songs = client.collection("songs")
    client.close()
    client.close()
    assert not client.is_ready()
    with pytest.raises(UnavailableError, match="closed"):
        songs.count()


def test_the_key_and_the_url_come_from_the_environment(start_server, monkeypatch):
    server = start_server("--memory", key="secret")
    monkeypatch.setenv("NEARCUBE_URL", server.url)
    monkeypatch.setenv("NEARCUBE_API_KEY", "secret")
    assert Client().list_collections() == []
    assert "secret" not in repr(Client())
    with pytest.raises(AccessError, match="key is wrong"):
        Client(api_key="guess").list_collections()


def test_importing_loads_nothing_heavy():
    code = "import sys, nearcube.cli; from nearcube import Client; Client(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, env=clean_environment()).split()
    assert "httpx" in loaded
    assert not {"numba", "scipy", "fastapi", "pyarrow", "h5py"} & set(loaded)
