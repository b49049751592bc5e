"""`--ray local`. The API's own tests run against it too, with `pytest tests/api --shards 3`."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import apsw
import numpy as np
import psutil
import pytest
from chunks import CHUNKS, replacing
from oracle import true_distances
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist, squareform
from serving import Remote, Server, ids_of, ok, refusal, run_nearcube, wait_until

from benchmarks.networks import tried_to_leave
from nearcube.cluster.layout import shard_of


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("local")


@pytest.fixture(scope="module")
def server(network, data):
    with Server("--ray", "local", "--data", data) as running:
        yield running


def family(server):
    parent = psutil.Process(server.process.pid)
    return [parent, *parent.children(recursive=True)]


def test_the_hash_of_an_id_never_changes():
    assert [shard_of(point_id, 251) for point_id in ("a", "7", "é", "so-what")] == [150, 119, 93, 250]


def test_shards_is_a_setting(create, client):
    collection = create(2, shards=2)
    assert (collection.describe()["shards"], create(2).describe()["shards"]) == (2, 1)
    assert ok(client.put(collection.path, json={"dim": 2, "metric": "l2"}))["shards"] == 2
    assert "shards 2, not 3" in refusal(client.put(collection.path, json={"dim": 2, "metric": "l2", "shards": 3}), 409)


def test_ray_listens_on_loopback_only_and_nothing_reports_home(server, create):
    create(1, shards=2).upsert("abcd", np.ones((4, 1)))
    sockets = psutil.net_connections("inet")  # Of this namespace, which has another address to listen on.
    assert len([each for each in sockets if each.status == psutil.CONN_LISTEN]) >= 6
    addresses = {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert not [process for process in family(server) if "dashboard.py" in " ".join(process.cmdline()[:3])]
    assert not tried_to_leave(server.process.pid)


def test_concurrent_searches_each_get_their_own_answer(create, rng):
    collection, vectors, queries = create(8, "cosine", shards=2), rng.normal(size=(500, 8)), rng.normal(size=(200, 8))
    collection.upsert(range(500), vectors)
    queries[::10] = 0

    def check(number):
        body = {"vector": queries[number].tolist(), "k": 3 + number % 2, "recall": 1}
        if not queries[number].any():
            assert "zero" in refusal(collection.post("search", body))
            return
        nearest = np.argsort(true_distances(vectors, queries[number], "cosine"))[: body["k"]]
        assert ids_of(ok(collection.post("search", body))["hits"]) == [str(row) for row in nearest]

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(check, range(len(queries))))


@pytest.mark.parametrize("shards", [1, 2, 5, 6])
def test_duplicates_are_found_across_shards(create, rng, shards):
    collection, vectors = create(2, shards=shards), rng.uniform(0, 60, (1500, 2)).astype(np.float32)
    collection.upsert(range(1500), vectors, [{"kept": n < 1200} for n in range(1500)])
    _, labels = connected_components(squareform(pdist(vectors[:1200].astype(np.float64))) <= 1)
    groups = (sorted(map(str, np.flatnonzero(labels == label))) for label in set(labels))
    found = ok(collection.post("duplicates", {"radius": 1, "recall": 1, "filter": {"kept": True}}))["groups"]
    assert found == sorted(group for group in groups if len(group) > 1)


def test_the_consoles_picture_and_the_metrics_work(create, client):
    collection = create(2, shards=2)
    collection.upsert(range(40), np.arange(80).reshape(40, 2))
    for point_id in range(4):
        picture = ok(collection.post("inspect", {"id": point_id, "k": 3}))
        assert len(picture["positions"]) == sum(shard_of(str(n), 2) == shard_of(str(point_id), 2) for n in range(40))
        assert len(picture["probe"]["neighbors"]) == 3
    assert f'nearcube_points{{collection="{collection.name}"}} 40' in client.get("/metrics").text


def host_of(server, data, collection, shard):
    """The process that holds a shard, and the shard's database."""
    [database] = data.glob(f"shards/*/collections/{collection.name}.*.{shard}@*/shard.db")
    lock = str(database.parents[2] / "nearcube-lock")
    [host] = [each for each in family(server) if lock in [file.path for file in each.open_files()]]
    return host, database


@pytest.mark.parametrize("body", [{"ids": list(range(20))}, {"filter": {"old": True}}], ids=["by id", "by filter"])
def test_a_delete_during_which_a_shard_fails_is_told_apart_and_not_sent_again(server, data, create, body):
    collection = create(1, shards=2)
    collection.upsert(range(20), np.ones((20, 1)), [{"old": True}] * 20)
    first, second = ([str(n) for n in range(20) if shard_of(str(n), 2) == shard] for shard in range(2))
    host, database = host_of(server, data, collection, 1)
    with ThreadPoolExecutor(1) as pool:
        with closing(apsw.Connection(str(database))) as holding_it_up:
            holding_it_up.execute("BEGIN IMMEDIATE")
            deleting = pool.submit(collection.post, "points/delete", body)
            wait_until(lambda: server.client.get(collection.point_path(first[0])).status_code == 404, "the first part")
            host.kill()
            wait_until(lambda: not is_running(host), "the shard to end")
        response = deleting.result()
    assert "partly applied (1 of its 2 shards" in refusal(response, 503)
    assert response.json()["error"]["code"] == "partial_write"
    assert "Retry-After" not in response.headers
    wait_until(lambda: server.client.get(collection.path).is_success, "the shard to return")
    assert ids_of(collection.list_all()) == sorted(second)


def test_changes_that_were_given_up_on_as_unavailable_are_not_made_later(server, data, create):
    collection = create(1, shards=2)
    collection.upsert(range(20), np.ones((20, 1)))
    before = collection.list_all()
    registry = next(each for each in family(server) if "".join(each.cmdline()[:1]).startswith("ray::Registry"))
    paused = [host_of(server, data, collection, 1)[0], registry]
    for process in paused:
        process.suspend()
    try:
        with ThreadPoolExecutor(3) as pool:
            asked = [
                pool.submit(collection.post, "points/delete", {"ids": list(range(10))}),
                pool.submit(collection.post, "points", {"points": [{"id": n, "vector": [2]} for n in range(10, 20)]}),
                pool.submit(server.client.delete, collection.path),
            ]
    finally:
        for process in paused:
            process.resume()
    assert [each.result().json()["error"]["code"] for each in asked] == ["unavailable"] * 3
    # Whatever was on its way has arrived by the time that these are done.
    ok(server.client.put(collection.path, json={"dim": 1, "metric": "l2"}))
    assert collection.delete(filter={"absent": True}) == 0
    assert collection.list_all() == before


@pytest.mark.parametrize("victim", [0, 1], ids=["the deciding shard", "another"])
def test_a_compound_write_during_which_a_shard_dies_is_on_all_shards_or_none(server, data, create, victim):
    collection = create(1, shards=2)
    collection.write(*replacing("old"))
    host, _ = host_of(server, data, collection, victim)
    _, database = host_of(server, data, collection, 1)
    with ThreadPoolExecutor(1) as pool:
        with closing(apsw.Connection(str(database))) as holding_it_up:
            holding_it_up.execute("BEGIN IMMEDIATE")
            writing = pool.submit(collection.post, "write", {"operations": replacing("new")})
            with pytest.raises(TimeoutError):
                writing.result(0.5)
            host.kill()
            wait_until(lambda: not is_running(host), "the shard to end")
        response = writing.result()
    wait_until(lambda: server.client.get(collection.path).is_success, "the shard to return")
    [version] = {point_id.partition("-")[0] for point_id in ids_of(collection.list_all())}
    assert collection.count() == CHUNKS
    code = "ok" if response.is_success else response.json()["error"]["code"]
    assert code == "partial_write" or (code, version) in [("ok", "new"), ("unavailable", "old")]
    assert collection.write(*replacing("newer")) == [{"deleted": CHUNKS}, {"upserted": CHUNKS}]


def test_a_compound_write_of_one_operation_waits_for_every_shard_too(server, data, create):
    collection = create(1, shards=2)
    collection.upsert(range(20), np.ones((20, 1)))
    _, database = host_of(server, data, collection, 1)
    _, first_database = host_of(server, data, collection, 0)
    with ThreadPoolExecutor(1) as pool, closing(apsw.Connection(str(first_database))) as watching:
        with closing(apsw.Connection(str(database))) as holding_it_up:
            holding_it_up.execute("BEGIN IMMEDIATE")
            version = watching.pragma("data_version")
            deleting = pool.submit(collection.write, {"delete": {"ids": list(range(20))}})
            with pytest.raises(TimeoutError):
                deleting.result(0.5)
            assert watching.pragma("data_version") == version
        assert deleting.result() == [{"deleted": 20}]
        assert watching.pragma("data_version") != version


def test_a_volume_in_format_1_opens_whole(network, start_server, tmp_path):
    """The archive is a volume as release 0.1.0 left it."""
    shutil.unpack_archive(Path(__file__).with_name("format1-volume.zip"), tmp_path)
    server = start_server("--ray", "local", "--data", tmp_path)
    songs, notes = Remote(server.client, "songs"), Remote(server.client, "notes")
    expected = [{"id": str(n), "vector": [n, n % 7], "metadata": {"n": n}} for n in range(1400)]
    expected[3]["metadata"]["live"] = True
    assert songs.list_all() == sorted(expected, key=lambda point: point["id"])
    assert ids_of(songs.search([700, 0], k=3, recall=1)) == ["700", "701", "702"]
    assert (
        server.client.put(songs.path, json={"dim": 2, "metric": "l2", "cube": {"seed": 7}, "shards": 2}).status_code
        == 200
    )
    assert ids_of(ok(notes.post("search", {"vector": {"indices": [1000], "values": [1]}}))["hits"]) == list(
        "9876543210"
    )
    assert songs.write({"delete": {"filter": {"n": {"$gte": 10}}}}, {"delete": {"ids": [0]}})[0] == {"deleted": 1390}
    server.create(vectors={"a": {"dim": 1}, "b": {"dim": 2}}, name="added")  # This rewrites the list of collections.
    server.restart()
    listed = ok(server.client.get("/v1/collections"))["collections"]
    assert [(each["name"], each["count"]) for each in listed] == [("added", 0), ("notes", 10), ("songs", 9)]
    assert not list(tmp_path.rglob("points.db"))


def test_a_backup_restores_and_a_shard_without_its_files_is_never_empty(server, data, tmp_path):
    kept, harmed = server.create(1, name="kept", shards=2), server.create(1, name="harmed", shards=2)
    for collection in (kept, harmed):
        collection.upsert(range(50), np.arange(50)[:, None], [{"n": n} for n in range(50)])
    points = kept.list_all()
    assert run_nearcube("backup", tmp_path / "backup.zip", "--data", data).returncode == 0

    processes = family(server)
    hosts = [process for process in processes if process.cmdline()[0].startswith("ray::Host")]
    server.stop(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, hosts)), "the shards to end with the server")
    for process in filter(is_running, processes):  # Ray's idle agents would linger for a minute.
        with suppress(psutil.NoSuchProcess):
            process.kill()
    shutil.rmtree(data)
    assert run_nearcube("restore", tmp_path / "backup.zip", "--data", data).returncode == 0
    assert "--ray" in run_nearcube("serve", "--port", 0, "--data", data).stderr
    shutil.rmtree(next(data.glob("shards/1/collections/harmed.*")))
    server.start()

    assert kept.list_all() == points
    assert "not on its volume" in refusal(harmed.post("search", {"vector": [0]}), 503)
    batch = {"points": [{"id": n, "vector": [0]} for n in range(50)]}
    assert "not on its volume" in refusal(harmed.post("points", batch), 503)
    unharmed = next(n for n in range(1, 50) if shard_of(str(n), 2) == 0)
    assert harmed.get(unharmed)["vector"] == [unharmed]
    for collection in (kept, harmed):
        ok(server.client.delete(collection.path))
    assert not list(data.rglob("shard.db"))


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["serve", "--port", 0, "--ray", "local", "--memory"], "does not go with --memory"),
        (["serve", "--port", 0, "--shards", 2], "needs --ray"),
        (["serve", "--port", 0, "--ray", "ray://127.0.0.1:10001"], "HOST:PORT"),
        (["node", "--join", "127.0.0.1:1"], "no Ray head answers"),
        (["node"], "set RAY_AUTH_TOKEN"),
    ],
)
def test_a_bad_start_is_explained(network, tmp_path, arguments, cause):
    result = run_nearcube(*arguments, "--data", tmp_path, env={"HOME": str(tmp_path)})
    assert result.returncode == 1
    assert cause in result.stderr
