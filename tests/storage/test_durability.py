import os
import signal
import subprocess
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import apsw
import numpy as np
import psutil
import pytest
from kill_rounds import run_rounds
from serving import Server, ids_of, ok, packed, refusal, run_nearcube, wait_until


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def disk_use(root):
    return int(subprocess.run(["du", "-sk", root], capture_output=True).stdout.split()[0]) << 10


def test_killing_the_server_loses_and_tears_nothing(tmp_path):
    assert run_rounds(tmp_path, rounds=3, seed=0).acknowledged > 0


def test_a_restart_keeps_what_was_acknowledged_and_rebuilds_damaged_index_files(start_server, tmp_path, rng):
    server, vectors = start_server("--data", tmp_path), rng.normal(size=(20_000, 8))
    damages = {
        "sound": lambda path: None,
        "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
        "emptied": lambda path: os.truncate(path, 0),
        "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
        "changed": lambda path: path.write_bytes(b"\xff" * 64 + path.read_bytes()[64:]),
        "missing": Path.unlink,
    }
    collections = [server.create(8, name=name) for name in damages]
    for collection in collections:
        collection.upsert(range(len(vectors)), vectors)
    for collection in collections:
        collection.settle()
        collection.delete(ids=[0])
        collection.patch(1, {"patched": True})
        torn = [{"id": n, "vector": [1] * size} for n, size in [("x", 8), ("y", 8), ("z", 7)]]
        assert "points[2]" in refusal(collection.post("points", {"points": torn}))
        assert collection.count() == len(vectors) - 1
    expected = collections[0].search_batch(vectors[:20], recall=1)
    ok(server.client.delete(server.create(1, name="dropped").path))
    server.stop(signal.SIGKILL)
    for name, damage in damages.items():
        files = list(tmp_path.glob(f"collections/{name}@*/segments/*.index"))
        assert files
        for file in files:
            damage(file)

    server.start()
    assert "Rebuilding" in server.log
    assert "sound@" not in server.log
    assert [entry["name"] for entry in ok(server.client.get("/v1/collections"))["collections"]] == sorted(damages)
    for collection in collections:
        assert collection.count() == len(vectors) - 1
        assert collection.search_batch(vectors[:20], recall=1) == expected
        collection.settle()
        assert list(tmp_path.glob(f"collections/{collection.name}@*/segments/*.index"))


def test_a_damaged_or_newer_database_is_left_alone_and_the_rest_are_served(start_server, tmp_path):
    server = start_server("--data", tmp_path)
    damaged, newer, sound = (server.create(1, name=name) for name in ("damaged", "newer", "sound"))
    server.stop()
    next(tmp_path.glob("collections/damaged@*/shard.db")).write_bytes(b"not a database" * 1000)
    connection = apsw.Connection(str(next(tmp_path.glob("collections/newer@*/shard.db"))))
    connection.pragma("user_version", 3)
    connection.close()
    before = {path: path.read_bytes() for path in tmp_path.glob("collections/[dn]*/shard.db")}
    server.start()
    assert sound.count() == 0
    assert "format 3" in server.log
    for collection, cause in [(damaged, "is damaged"), (newer, "format 3")]:
        assert cause in refusal(collection.post("search", {"vector": [1]}), 503)
        refusal(server.client.put(collection.path, json={"dim": 1}), 503)
    assert before == {path: path.read_bytes() for path in before}
    ok(server.client.delete(damaged.path))


def test_a_newer_format_is_refused_untouched(tmp_path):
    (tmp_path / "nearcube-format").write_text("3\n")
    before = contents(tmp_path)
    result = run_nearcube("serve", "--port", 0, "--data", tmp_path)
    assert result.returncode == 1
    assert "format 3" in result.stderr
    assert contents(tmp_path) == before


def test_a_backup_taken_while_serving_restores_whole_batches(start_server, tmp_path):
    data, file, restored = tmp_path / "data", tmp_path / "backup.zip", tmp_path / "restored"
    server, done = start_server("--data", data), threading.Event()
    collection = server.create(2, "dot", cube={"seed": 5})

    def write(version):
        collection.upsert(range(500), np.full((500, 2), version), [{"version": version}] * 500)

    def keep_writing(version=1):
        while not done.is_set():
            write(version := version + 1)

    write(1)
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(keep_writing)
        backup = run_nearcube("backup", file, "--data", data)
        done.set()
        writer.result()
    assert backup.returncode == 0, backup.stderr
    assert "already exists" in run_nearcube("backup", file, "--data", data).stderr
    for command in (["serve", "--port", 0], ["restore", file]):
        second = run_nearcube(*command, "--data", data)
        assert second.returncode == 1
        assert f"another Nearcube process is using {data}" in second.stderr

    spoilt = bytearray(file.read_bytes())
    spoilt[len(spoilt) // 2] ^= 1
    (tmp_path / "spoilt.zip").write_bytes(spoilt)
    assert "damaged" in run_nearcube("restore", tmp_path / "spoilt.zip", "--data", restored).stderr
    assert run_nearcube("restore", file, "--data", restored).returncode == 0
    assert "already holds collections" in run_nearcube("restore", file, "--data", restored).stderr

    points = start_server("--data", restored).create(2, "dot", collection.name, cube={"seed": 5}).list_all()
    version = points[0]["metadata"]["version"]
    assert [(p["vector"], p["metadata"]) for p in points] == [([version, version], {"version": version})] * 500


@pytest.mark.parametrize(("version", "cause"), [("1", "is not a Nearcube backup"), ("3", "format 3")])
def test_a_foreign_or_newer_backup_restores_nothing(tmp_path, version, cause):
    with zipfile.ZipFile(tmp_path / "backup.zip", "w") as archive:
        archive.writestr("nearcube-format", version)
        archive.writestr("../outside/points.db", "")
    assert cause in run_nearcube("restore", tmp_path / "backup.zip", "--data", tmp_path / "data").stderr
    assert not list(tmp_path.rglob("points.db"))


def test_a_full_disk_refuses_writes_while_reads_go_on_and_then_recovers(start_server, tmp_path, rng):
    # The small disk is mounted where only the server sees it, and goes away with the server.
    launcher = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=8m none "$0" && exec "$@"', str(tmp_path)]
    if subprocess.run(["env", *launcher, "true"], capture_output=True).returncode:
        pytest.skip("this system does not let a process mount a small disk of its own")
    server = start_server("--data", tmp_path, launcher=launcher)
    collection, vectors = server.create(64), rng.normal(size=(3000, 64))
    collection.upsert(range(1000), vectors[:1000], [{"n": n} for n in range(1000)])
    ballast = Path(f"/proc/{server.process.pid}/root{tmp_path}/ballast")
    with pytest.raises(OSError, match="No space"):
        ballast.write_bytes(bytes(8 << 20))

    body = {"points": [{"id": n, "vector": packed(vector)} for n, vector in enumerate(vectors)]}
    assert "disk is full" in refusal(collection.post("points", body), 507)
    assert "disk is full" in refusal(server.client.put("/v1/collections/more", json={"dim": 1}), 507)
    assert collection.count() == len(collection.list_all()) == 1000
    assert ids_of(collection.search(vectors[7], filter={"n": 7})) == ["7"]

    ballast.unlink()
    ok(collection.post("points", body))
    assert ids_of(collection.search(vectors[2999], k=1)) == ["2999"]


def test_memory_and_disk_level_off_under_churn(start_server, tmp_path, rng):
    server = start_server("--data", tmp_path)
    collection, process = server.create(128), psutil.Process(server.process.pid)
    vectors = [packed(vector) for vector in rng.normal(size=(10_000, 128))]
    memory, disk = [], []
    for turn in range(50):
        ids = range(turn * 10_000, (turn + 1) * 10_000)
        points = ",".join(
            f'{{"id":{n},"vector":"{v}","metadata":{{"n":{n}}}}}' for n, v in zip(ids, vectors, strict=True)
        )
        ok(collection.post("points", f'{{"points":[{points}]}}'))
        assert collection.delete(**({"ids": list(ids)} if turn % 2 else {"filter": {"n": {"$gte": 0}}})) == 10_000
        memory.append(process.memory_info().rss)
        disk.append(disk_use(tmp_path))
    # Keeping the last 25 rounds would take 128 MB for their vectors alone.
    # Memory rises between the times that it is trimmed, so the troughs are compared.
    assert min(memory[-15:]) - min(memory[10:25]) < 50e6
    assert max(disk[25:]) - max(disk[:25]) < 20e6
    wait_until(lambda: disk_use(tmp_path) < 1e6, "the disk space to be given back")


def test_a_memory_only_server_writes_no_files(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    with Server("--memory") as server:
        collection, vectors = server.create(8), rng.normal(size=(20_000, 8))
        collection.upsert(range(len(vectors)), vectors, [{"odd": n % 2} for n in range(len(vectors))])
        collection.settle()
        assert collection.delete(filter={"odd": 0}) == 10_000
        assert ids_of(collection.search(vectors[7], k=1, filter={"odd": 1})) == ["7"]
        assert not [file for file in psutil.Process(server.process.pid).open_files() if "shard.db" in file.path]
    assert not list(tmp_path.iterdir())
