import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
from kill_rounds import VECTORS, Group
from prometheus_client.parser import text_string_to_metric_families
from serving import PATIENCE, Remote, Server, ids_of, ok, refusal, run_nearcube, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="several workers need Linux")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("workers")


@pytest.fixture(scope="module")
def pair(data):
    """Its client makes a connection for each request, so requests go to the two workers in turn."""
    with Server("--data", data, workers=2) as server:
        yield server


def workers_of(server):
    """The latest process under each number."""
    return {
        int(number): int(pid) for number, pid in re.findall(r"Worker (\d+) is running as process (\d+)", server.log)
    }


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def mapped_index_files(pid, collection):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {line.split(maxsplit=5)[5] for line in lines if f"/{collection.name}@" in line and ".index" in line}


def replace_worker(server, number):
    old = workers_of(server)[number]
    os.kill(old, signal.SIGKILL)
    wait_until(lambda: workers_of(server)[number] != old, "a new worker")


def samples(server, name):
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    return {tuple(s.labels.values()): s.value for family in families for s in family.samples if s.name == name}


def test_the_next_request_sees_a_write_on_either_worker(pair):
    for dim in (2, 3, 4):
        songs = pair.create(dim, name="songs")
        assert [songs.describe()["dim"] for _ in range(2)] == [dim, dim]
        for version in range(20):
            songs.upsert(["a"], [[version] * dim], [{"version": version}])
            for _ in range(2):  # With the write, an odd number of requests: the workers take turns to write.
                [hit] = songs.search([version] * dim, filter={"version": version})
                assert hit["distance"] == 0
        songs.delete(ids=["a"])
        assert [songs.count(), songs.count()] == [0, 0]
        ok(pair.client.delete(songs.path))
        refusal(pair.client.get(songs.path), 404)
        assert ok(pair.client.get("/v1/collections")) == {"collections": []}


def test_searches_during_replacements_miss_nothing(pair, rng):
    songs, vectors = pair.create(8), rng.normal(size=(300, 8))

    def rewrite():
        for _ in range(40):
            songs.upsert(range(300), vectors, [{"kept": True}] * 300)

    songs.upsert(range(300), vectors, [{"kept": True}] * 300)
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(rewrite) for _ in range(2)]
        while not all(writer.done() for writer in writers):
            for options in ({}, {"filter": {"kept": True}}, {"filter": {f"new{rng.integers(99)}": {"$exists": False}}}):
                assert sorted(map(int, ids_of(songs.search(vectors[0], k=300, recall=1, **options)))) == [*range(300)]
        for writer in writers:
            writer.result()


def test_both_workers_map_the_files_of_one_merge(pair, data, rng):
    songs, vectors = pair.create(16), rng.normal(size=(20_000, 16))
    for start in range(0, 20_000, 1000):
        songs.upsert(range(start, start + 1000), vectors[start : start + 1000])
    songs.delete(ids=list(range(0, 20_000, 3)))
    wait_until(lambda: not (songs.describe()["indexing"] or songs.describe()["indexing"]), "the merges")
    first, second = songs.describe(), songs.describe()
    assert first == second
    assert (first["count"], first["index"]["unfiled"]) == (13_333, 0)
    files = set(map(str, data.glob(f"collections/{songs.name}@*/segments/*.index")))
    assert len(files) == first["index"]["segments"]
    for pid in workers_of(pair).values():
        wait_until(lambda pid=pid: mapped_index_files(pid, songs) == files, "old files to be let go")
    assert songs.search_batch(vectors[:50]) == songs.search_batch(vectors[:50])


def test_metrics_cover_every_worker(pair):
    songs = pair.create(2)
    for _ in range(7):
        songs.search([1, 2])
    assert [samples(pair, "nearcube_search_seconds_count")[songs.name,] for _ in range(2)] == [7, 7]
    assert samples(pair, "process_cpu_seconds_total").keys() == {("0",), ("1",)}
    replace_worker(pair, 1)
    songs.search([1, 2])
    assert samples(pair, "nearcube_search_seconds_count")[songs.name,] == 8


@pytest.mark.parametrize("victim", [0, 1], ids=["the merging worker", "the other"])
def test_a_killed_worker_is_replaced_and_nothing_is_lost(pair, victim, rng):
    collection = pair.create(vectors=VECTORS)
    groups = [Group(number, size) for number, size in enumerate([1, 50, 2000, 3000])]
    old = workers_of(pair)[victim]

    def write_until_replaced(group, rng):
        while workers_of(pair)[victim] == old:
            try:
                group.write(collection, rng)
                time.sleep(0 if psutil.pid_exists(old) else 0.2)  # Leaves the new worker a core to start on.
            except httpx.TransportError:
                wait_until(lambda: not psutil.pid_exists(old), "the kill")
                group.check(collection)

    with ThreadPoolExecutor(len(groups)) as pool:
        writers = [pool.submit(write_until_replaced, *both) for both in zip(groups, rng.spawn(4), strict=True)]
        time.sleep(0.5)
        replace_worker(pair, victim)
        for writer in writers:
            writer.result()
    held = sum(group.check(collection) for group in groups)
    assert [collection.count(), collection.count()] == [held, held]
    vectors = {name: [1] * settings["dim"] for name, settings in VECTORS.items()}
    ok(collection.post("points", {"points": [{"id": n, "vectors": vectors} for n in range(1000)]}))
    collection.settle()
    assert [collection.describe()["index"]["unfiled"] for _ in range(2)] == [0, 0]


def test_workers_end_with_a_killed_supervisor_and_a_restart_works(pair):
    songs = pair.create(2)
    songs.upsert(["a"], [[1, 2]])
    children = [child.pid for child in psutil.Process(pair.process.pid).children()]
    pair.restart(signal.SIGKILL)
    assert all(map(has_ended, children))
    assert [ids_of(songs.search([0, 0])) for _ in range(2)] == [["a"], ["a"]]


def test_sigterm_finishes_requests_on_every_worker(pair):
    songs, pids = Remote(pair.client, pair.create(2).name), workers_of(pair).values()

    def slowly():
        yield b'{"points": [{"id": "a", '
        started.append(True)
        wait_until(lambda: stopped, "the signal")
        time.sleep(0.3)
        yield b'"vector": [1, 2]}]}'

    started, stopped = [], []
    with ThreadPoolExecutor() as pool:
        replies = [pool.submit(pair.client.post, f"{songs.path}/points", content=slowly()) for _ in range(2)]
        wait_until(lambda: len(started) == 2, "the requests")
        for _ in range(2):  # Once these are answered, both workers have the requests before them.
            songs.count()
        pair.process.send_signal(signal.SIGTERM)
        stopped.append(True)
        assert [reply.result().status_code for reply in replies] == [200, 200]
    assert pair.process.wait(PATIENCE) == 0
    assert all(map(has_ended, pids))
    assert "Traceback" not in pair.log


@pytest.mark.parametrize("option", [["--memory"], ["--ray", "127.0.0.1:1"]])
def test_options_that_mean_one_worker_refuse_more(option, tmp_path):
    result = run_nearcube("serve", "--data", tmp_path, *option, env={"NEARCUBE_WORKERS": "2"})
    assert result.returncode == 1
    assert f"{option[0]} runs one worker" in result.stderr


def test_the_api_suite_passes_on_two_workers():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--workers", "2", "tests/api"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stdout[-5000:]
