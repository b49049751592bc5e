import asyncio
import inspect
import subprocess
import sys
from datetime import date

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from oracle import true_distances
from serving import clean_environment

from nearcube import AsyncClient, Client, Cube
from nearcube.client import encoding
from nearcube.errors import AccessError, ConflictError, InvalidInputError, NotFoundError


class Awaited:
    """Lets the tests of the blocking client drive the async one."""

    def __init__(self, target, run):
        self._target, self._run = target, run

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(self._target, name)(*arguments, **options)
            if inspect.isasyncgen(result):
                return self._run(drain(result))
            result = result if name == "collection" else self._run(result)
            return Awaited(result, self._run) if name in ("collection", "create_collection") else result

        return call


async def drain(points):
    return [point async for point in points]


@pytest.fixture(params=["blocking", "async"])
def remote(request, server):
    with asyncio.Runner() as runner:
        client = Client(server.url) if request.param == "blocking" else Awaited(AsyncClient(server.url), runner.run)
        yield client
        client.close()


@pytest.fixture
def songs(remote):
    yield remote.create_collection("client.songs", dim=8, metric="l2")
    remote.delete_collection("client.songs")


def ids_of(points):
    return [point.id for point in points]


def test_a_collections_life(remote, songs, rng):
    vectors = rng.standard_normal((1000, 8))
    assert songs.upsert(range(1000), vectors, [{"n": n, "odd": n % 2 == 1} for n in range(1000)]) == 1000
    songs.wait_until_indexed()
    assert remote.is_ready()
    assert {entry["name"]: entry["count"] for entry in remote.list_collections()}["client.songs"] == 1000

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
def test_any_layout_or_type_is_the_same_vectors(server, create, arrange):
    vectors = np.arange(24, dtype=np.float32).reshape(3, 8)
    songs = Client(server.url).collection(create(8).name)
    songs.upsert(np.arange(3), arrange(vectors))
    assert [point.vector.tolist() for point in songs.points()] == vectors.tolist()


def test_sparse_vectors_duplicates_and_projections(remote, monkeypatch):
    monkeypatch.setattr(encoding, "REQUEST_BYTES", 3000)
    matrix = scipy.sparse.random_array((50, 1000), density=0.02, format="csc", rng=0)
    words = remote.create_collection("client.words", metric="l2", sparse=True)
    words.upsert(range(50), matrix)
    words.upsert(["copy"], [words.get([3])[0].vector])
    distances = true_distances(matrix.toarray(), matrix.toarray()[7])
    assert [hit.distance for hit in words.search(matrix.tocsr()[7], 2, recall=1)] == pytest.approx(
        np.sort(distances)[:2]
    )
    assert [hits[0].id for hits in words.search_batch(matrix, 1, recall=1)] == list(map(str, range(50)))
    assert words.duplicates(0, recall=1) == [["3", "copy"]]
    assert len(words.inspect(id=3, k=2)["probe"]["neighbors"]) == 2
    remote.delete_collection("client.words")

    assert remote.projection_dimension(10_000, 0.1) == 7895
    sparse, dense = remote.project(matrix, 64, seed=1), remote.project(matrix.toarray(), 64, seed=1)
    assert (sparse.vectors.shape, sparse.seed) == ((50, 64), 1)
    np.testing.assert_allclose(sparse.vectors, dense.vectors, atol=1e-5)


def test_awkward_ids_and_metadata_survive(songs):
    ids = [".", "..", "a/b", "a b?c#d%2F", "é\n", '"']
    metadata = {"big": 2**70 + 1, "day": date(2024, 5, 1), "n": np.int64(3), "list": np.arange(2), "on": np.True_}
    songs.upsert(ids, np.ones((6, 8)), [metadata] * 6)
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
        ("vectors", [1e39] * 8, "infinity"),
        ("vectors", [2e15] * 8, "past"),
        ("vectors", [1e-60] * 8, "zero"),
        ("ids", "", "id should"),
        ("ids", 1.5, "id should"),
        ("metadata", {"x": float("nan")}, "NaN"),
        ("metadata", {"x": "x" * 70_000}, "limit"),
        ("metadata", {"x": object()}, "object"),
        ("metadata", "text", "dict"),
    ],
)
def test_a_fault_late_in_a_split_upload_stores_nothing(server, create, monkeypatch, column, value, message):
    monkeypatch.setattr(encoding, "REQUEST_BYTES", 500)
    songs = Client(server.url).collection(create(8, "cosine").name)
    upload = {"ids": list(range(100)), "vectors": np.ones((100, 8)), "metadata": [None] * 100}
    upload[column][97] = value
    with pytest.raises(InvalidInputError, match=f"position 97: .*{message}"):
        songs.upsert(**upload)
    assert songs.count() == 0


def test_exceptions_carry_the_servers_message(remote, songs):
    with pytest.raises(ConflictError, match="already exists with"):
        remote.create_collection("client.songs", 8, "l2", cube=Cube(dims=5))
    with pytest.raises(NotFoundError, match="no collection named 'absent'"):
        remote.collection("absent").count()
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
        (lambda songs: songs.search("some text"), "real numbers"),
    ],
)
def test_mistakes_are_named(server, create, call, message):
    with pytest.raises(InvalidInputError, match=message):
        call(Client(server.url).collection(create(8).name))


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
