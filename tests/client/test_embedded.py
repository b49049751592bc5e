"""What only an embedded database does, and that it answers as a server does."""

import asyncio
import dataclasses
import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from programs import run_program
from serving import PATIENCE

from nearcube import AsyncClient, Client
from nearcube.errors import InvalidInputError, NearcubeError, StorageError

TERMS = {"indices": [9, 2], "values": [0.1, 3]}
CALLS = [
    lambda client, name: client.collection(name).count(),
    lambda client, name: client.delete_collection(name),
    lambda client, name: client.create_collection(name),
    lambda client, name: client.create_collection(name, 2, "manhattan"),
    lambda client, name: client.create_collection(name, 2, vectors={"a": {"dim": 2}}),
    lambda client, name: client.create_collection("no/slash", 2),
    lambda client, name: client.create_collection(name, 3).describe(),
    lambda client, name: client.create_collection(name, 4),
    lambda client, name: client.create_collection(name, 3, shards=2),
    lambda client, name: client.collection(name).upsert("abc", np.eye(3)),
    lambda client, name: client.collection(name).upsert([1, "é", 1], np.eye(3) + 0.1, [{"n": 2**70}, None, {"n": 1.0}]),
    lambda client, name: client.collection(name).upsert(["none"], {}),
    lambda client, name: client.collection(name).upsert(["a", "b"], [[1, 2, 3], [0, 0, 0]]),
    lambda client, name: client.collection(name).upsert(["a"], [[1, 2]]),
    lambda client, name: client.collection(name).upsert(["a"], [[1e39, 2, 3]]),
    lambda client, name: client.collection(name).upsert(["a"], [TERMS]),
    lambda client, name: client.collection(name).upsert(["a"], {"title": [[1, 2, 3]]}),
    lambda client, name: client.collection(name).patch(1, {"m": {"k": [1]}, "n": None}),
    lambda client, name: client.collection(name).patch("absent", {"n": 1}),
    lambda client, name: client.collection(name).patch_many(["é"], vectors=[[0.3, 2, 1]]),
    lambda client, name: [entry for entry in client.list_collections() if entry["name"] == name],
    lambda client, name: client.collection(name).get(["none", "é", "absent", 1, 1]),
    lambda client, name: client.collection(name).get([1], include=[]),
    lambda client, name: client.collection(name).get([1], include=["payload"]),
    lambda client, name: client.collection(name).page(limit=1),
    lambda client, name: client.collection(name).page("MQ", include=[]),
    lambda client, name: client.collection(name).page("?"),
    lambda client, name: client.collection(name).page(limit=0),
    lambda client, name: client.collection(name).search([1, 2, 3], include=["vector", "metadata"]),
    lambda client, name: client.collection(name).search(np.arange(6, dtype=">f2")[::2]),
    lambda client, name: client.collection(name).search(np.array([1e39, 0, 0])),
    lambda client, name: client.collection(name).search(id=1, radius=0.9, recall=None),
    lambda client, name: client.collection(name).search([1, 2, 3], radius=np.inf),
    lambda client, name: client.collection(name).search(id="absent"),
    lambda client, name: client.collection(name).search(id="none"),
    lambda client, name: client.collection(name).search([]),
    lambda client, name: client.collection(name).search([1, 2]),
    lambda client, name: client.collection(name).search([0, 0, 0]),
    lambda client, name: client.collection(name).search(TERMS),
    lambda client, name: client.collection(name).search([1, 2, 3], k=True),
    lambda client, name: client.collection(name).search([1, 2, 3], using="title"),
    lambda client, name: client.collection(name).search([1, 2, 3], using=5),
    lambda client, name: client.collection(name).search([1, 2, 3], filter="n"),
    lambda client, name: client.collection(name).search_batch(np.eye(3), radius=0.2),
    lambda client, name: client.collection(name).search_batch([]),
    lambda client, name: client.collection(name).search_batch([[1, 2, 3], [np.nan, 0, 0]]),
    lambda client, name: client.collection(name).duplicates(2, recall=1),
    lambda client, name: client.collection(name).duplicates("far"),
    lambda client, name: client.collection(name).hash([1, 2, 3]),
    lambda client, name: client.collection(name).inspect([1, 2, 3])["probe"]["neighbors"],
    lambda client, name: client.delete_collection(name),
    lambda client, name: client.create_collection(name, vectors={"t": {"sparse": True, "dim": 10}}).describe(),
    lambda client, name: client.collection(name).upsert(["a", "b"], {"t": [TERMS, None]}),
    lambda client, name: client.collection(name).upsert(["a"], {"t": [{"indices": [10], "values": [1]}]}),
    lambda client, name: client.collection(name).upsert(["a"], {"t": [[1, 2]]}),
    lambda client, name: client.collection(name).upsert(["a"], [TERMS]),
    lambda client, name: [entry for entry in client.list_collections() if entry["name"] == name],
    lambda client, name: list(client.collection(name).points()),
    lambda client, name: client.collection(name).search(TERMS, include=["vector"]),
    lambda client, name: client.collection(name).search({"indices": [10], "values": [1]}),
    lambda client, name: client.delete_collection(name),
    lambda client, _: client.projection_dimension(1000, 0.2, never_shrink=True),
    lambda client, _: client.project(np.eye(3), 2, seed=5),
    lambda client, _: client.project([TERMS, {"indices": [1], "values": [1]}], 4, kind="hadamard", input_dim=16),
    lambda client, _: client.project(np.eye(3), 2, input_dim=4),
]


def outcome(call, *arguments):
    def spelt(value):
        return dataclasses.asdict(value) if dataclasses.is_dataclass(value) else [value.dtype.name, value.tolist()]

    try:
        return json.dumps(call(*arguments), default=spelt, sort_keys=True)
    except NearcubeError as error:
        return f"{type(error).__name__.replace('Point', 'Input').replace('Vector', 'Input')}: {error}"


def test_results_and_errors_are_those_of_a_server(start_server):
    with Client(start_server("--memory").url) as remote, Client(path=":memory:") as embedded:
        served, own = ([outcome(call, client, "songs") for call in CALLS] for client in (remote, embedded))
    assert [pair for pair in zip(own, served, strict=True) if pair[0] != pair[1]] == []
    assert 20 < sum("Error: " in each for each in own) < len(CALLS) - 20


def test_a_server_and_a_client_take_turns_on_a_folder(tmp_path, start_server, monkeypatch):
    with monkeypatch.context() as patched:
        patched.delattr(socket, "socket")
        with Client(path=tmp_path) as client:
            client.create_collection("songs", 2, "l2").upsert(["a"], [[1, 2]], [{"n": 1}])
            with pytest.raises(StorageError, match="is using"):
                Client(path=tmp_path)
    server = start_server("--data", tmp_path)
    with Client(server.url) as client:
        assert client.collection("songs").patch("a", {"m": 2}) == {"n": 1, "m": 2}
    with pytest.raises(StorageError, match="is using"):
        Client(path=tmp_path)
    server.stop()
    with Client(path=str(tmp_path)) as client:
        [hit] = client.collection("songs").search([1, 2])
    assert (hit.id, hit.distance, hit.metadata) == ("a", 0, {"n": 1, "m": 2})


WRITER = """
import os, signal, sys
import numpy as np
from nearcube import Client

songs = Client(path=sys.argv[1]).create_collection("songs", 8)
songs.upsert(range(9000), np.random.default_rng(0).normal(size=(9000, 8)))
songs.patch_many(range(10), {"n": 1})
assert not {"fastapi", "uvicorn"} & set(sys.modules)
if sys.argv[2] == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize(("ending", "status"), [("killed", -signal.SIGKILL), ("unclosed", 0)])
def test_writes_outlive_a_program_that_never_closes(tmp_path, ending, status):
    assert "Traceback" not in run_program(WRITER, tmp_path, ending, status=status)
    with Client(path=tmp_path) as client:
        songs = client.collection("songs")
        assert (songs.count(), len(list(songs.points(filter={"n": 1})))) == (9000, 10)


def test_a_dropped_client_lets_go_of_its_folder(tmp_path):
    songs = Client(path=tmp_path).create_collection("songs", 1)
    assert songs.upsert(["a"], [[1]]) == 1
    with pytest.raises(StorageError, match="is using"):
        Client(path=tmp_path)
    del songs
    with Client(path=tmp_path) as client:
        assert client.collection("songs").count() == 1


def test_databases_in_memory_are_apart_and_leave_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Client(path=":memory:") as one, Client(path=":memory:") as other:
        one.create_collection("songs", 1).upsert(["a"], [[1]])
        assert other.list_collections() == []
    assert not list(tmp_path.iterdir())


def test_a_bad_place_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="cannot be used as a data folder"):
        Client(path=tmp_path / "file")
    for arguments in ({"path": ""}, {"path": 5}, {"path": tmp_path, "url": "127.0.0.1"}):
        with pytest.raises(InvalidInputError, match="path"):
            Client(**arguments)


def test_threads_never_see_half_a_write():
    def replace(version):
        chunks = {"ids": [f"{version}-{n}" for n in range(5)], "vectors": np.eye(5), "metadata": [{"v": version}] * 5}
        docs.write([{"delete": {"filter": {"v": {"$exists": True}}}}, {"upsert": chunks}])
        return [hit.metadata["v"] for hit in docs.search(np.ones(5), 20, recall=1)]

    with Client(path=":memory:") as client, ThreadPoolExecutor(4) as pool:
        docs = client.create_collection("docs", 5)
        for versions in pool.map(replace, range(100)):
            assert versions == [versions[0]] * 5


async def test_the_event_loop_turns_between_searches():
    async def search(label):
        for _ in range(20):
            await songs.search([1])
            order.append(label)

    order = []
    async with AsyncClient(path=":memory:") as client:
        songs = await client.create_collection("songs", 1)
        await songs.upsert(["a"], [[1]])
        await asyncio.gather(search("one"), search("other"))
    assert order[:20] != [order[0]] * 20


async def test_a_cancelled_read_stops(monkeypatch):
    def endless(snapshot, query, checkpoint):
        began.set()
        try:
            while not over.wait(0.001):
                checkpoint()
        finally:
            ended.set()

    began, ended, over = (threading.Event() for _ in range(3))
    async with AsyncClient(path=":memory:") as client:
        songs = await client.create_collection("songs", 1)
        monkeypatch.setattr("nearcube.database.collection.run_query", endless)
        task = asyncio.create_task(songs.duplicates(0.1))
        await asyncio.to_thread(began.wait, PATIENCE)
        task.cancel()
        stopped = await asyncio.to_thread(ended.wait, 30)
        over.set()
    assert stopped


def test_a_first_use_that_compiles_says_so(tmp_path):
    program = "from nearcube import Client; Client(path=':memory:').project([[1, 2], [3, 5]], 1)"
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert run_program(program, env=cache).count("is compiling") == 1
    assert run_program(program, env=cache) == ""
