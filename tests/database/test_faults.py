"""Fails each write, sync and rename in turn, then checks what a restart, and a power cut, would find."""

import itertools
import shutil

import numpy as np
import pytest
from databases import contents, deleting, fill_disk, nearest, opened, patching, upserting, write
from serving import wait_until

from nearcube.errors import DiskFullError, StorageError, UnavailableError
from nearcube.index.column import Column
from nearcube.model.filters import parse_filter
from nearcube.model.operations import DeleteMatching
from nearcube.model.queries import Count, Describe
from nearcube.model.schema import Schema
from nearcube.shard import merger, merging

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
SCHEMA = Schema.single(2, "l2")


def writing(*operations):
    return lambda database: write(database.get("c"), *operations)


def version(number, ids):
    return upserting(ids, np.ones((len(ids), 2)), {"v": number})


def merge(database):
    database.get("c").optimize()


# Each is a step, and the state after it: each point's version, or None for no collection.
STEPS = [
    (lambda database: database.create("c", SCHEMA), {}),
    (writing(version(1, "abc")), {"a": 1, "b": 1, "c": 1}),
    (merge, {"a": 1, "b": 1, "c": 1}),
    (writing(patching("ab", {"v": 2})), {"a": 2, "b": 2, "c": 1}),
    (merge, {"a": 2, "b": 2, "c": 1}),
    (writing(deleting("b"), version(3, "cd"), patching("d", {"v": 4})), {"a": 2, "c": 3, "d": 4}),
    (merge, {"a": 2, "c": 3, "d": 4}),
    (writing(DeleteMatching(parse_filter({"v": {"$gt": 2}}))), {"a": 2}),
    (lambda database: database._connections.close(), {"a": 2}),
    (lambda database: database.drop("c"), None),
]


def state_of(database):
    if "c" not in database.names():
        return None
    points = contents(database.get("c"))
    assert sorted(nearest(database.get("c"), [0, 0], 100)) == list(points)
    return {point_id: metadata["v"] for point_id, (_, metadata) in points.items()}


def run_steps(disk, root, fail_at):
    """Run the steps, repeating the one that fails. Returns images of the folder, each with the states it may hold."""
    root.mkdir()
    disk.reset(fail_at)
    try:
        started = opened(root)
    except StorageError:
        started = opened(root)
    images, state = [], None

    def crash(*allowed):
        images.extend((image, allowed) for image in disk.crash(root, root.with_name(f"{root.name}-{len(images)}")))

    with started as database:
        for step, after in STEPS:
            before = len(disk.operations)
            if fail_at is None:
                disk.before_each = lambda allowed=(state, after): crash(*allowed)
            try:
                step(database)
            except StorageError:
                # A refused write is not seen now. A crash may bring it back, but only whole.
                crash(state, after)
                assert state is None or state_of(database) == state
                step(database)
            state = after
            assert state_of(database) == state
            if fail_at is None or before <= fail_at < len(disk.operations):
                crash(state)
    return images


def test_a_failure_or_a_crash_at_any_write_sync_or_rename_loses_nothing(disk, tmp_path, monkeypatch):
    monkeypatch.setattr(merging, "FEWEST_TO_SEAL", 2)
    for fail_at in itertools.chain([None], itertools.count()):
        images = run_steps(disk, tmp_path / f"data-{fail_at}", fail_at)
        operations = disk.operations
        disk.reset()
        for image, allowed in images:
            with opened(image) as database:
                assert state_of(database) in allowed, image
            shutil.rmtree(image)
        if fail_at == len(operations):
            break
    assert set(operations) == {"write", "sync", "rename"}


def test_writes_that_wait_together_share_a_commit(disk, tmp_path):
    with opened(tmp_path) as database:
        database.create("c", SCHEMA)
        collection = database.get("c")
        disk.reset()
        queued = [collection.write([version(n, [n])]) for n in range(500)]
        assert [each.result()[0].points for each in queued] == [1] * 500
        assert 0 < disk.operations.count("sync") < 250


def test_a_write_that_the_index_cannot_take_is_refused_whole(tmp_path, monkeypatch):
    def fail(*_):
        raise MemoryError

    with opened(tmp_path) as database:
        database.create("c", SCHEMA)
        write(database.get("c"), version(1, "a"))
        with monkeypatch.context() as patch:
            patch.setattr(Column, "fill", fail)
            with pytest.raises(UnavailableError, match="nothing was changed"):
                write(database.get("c"), version(2, "ab"))
            assert state_of(database) == {"a": 1}
        write(database.get("c"), version(3, "c"))
    with opened(tmp_path) as database:
        with monkeypatch.context() as patch:
            patch.setattr(Column, "fill", fail)
            with pytest.raises(UnavailableError, match="could not be opened"):
                database.get("c")
        assert state_of(database) == {"a": 1, "c": 3}


def test_a_merge_that_runs_out_of_memory_is_reported_and_tried_again(tmp_path, monkeypatch, rng):
    def fail(column):
        raise MemoryError

    monkeypatch.setattr(merger, "FIRST_RETRY_SECONDS", 0.01)
    with opened(tmp_path) as database:
        database.create("c", SCHEMA)
        collection = database.get("c")
        with monkeypatch.context() as patch:
            patch.setattr(merging, "seal", fail)
            write(collection, upserting(range(17_000), rng.normal(size=(17_000, 2))))
            wait_until(lambda: collection.read(Describe()).indexing_error == "MemoryError", "the report")
            assert collection.read(Describe()).indexing
        wait_until(lambda: not collection.read(Describe()).indexing, "the merge")
        described = collection.read(Describe())
        assert (described.index.unfiled, described.indexing_error) == (0, None)


def use_a_full_disk(root):
    vectors = np.random.default_rng(0).normal(size=(1000, 64))
    with opened(root / "data") as database:
        for name in ("busy", "idle"):
            database.create(name, Schema.single(64))
        write(database.get("idle"), upserting(range(10), vectors[:10]))
    with opened(root / "data") as database:
        merger.QUIET_SECONDS = merger.BUSY_SECONDS = 3600
        busy = database.get("busy")
        write(busy, upserting(range(1000), vectors))
        ballast = fill_disk(root)
        for step in (busy.optimize, lambda: write(busy, upserting(range(1000, 2000), vectors))):
            with pytest.raises(DiskFullError):
                step()
        assert not list(root.glob("data/collections/*/segments/*"))
        assert nearest(busy, vectors[7], 1) == nearest(database.get("idle"), vectors[7], 1) == ["7"]
        with pytest.raises(DiskFullError):
            write(database.get("idle"), deleting([7]))
        ballast.unlink()
        busy.optimize()
        assert write(database.get("idle"), deleting([7])) == [1]
        assert busy.read(Count()) == 1000


def test_on_a_full_disk_collections_still_open_and_merges_wait(on_small_disk):
    on_small_disk(use_a_full_disk)
