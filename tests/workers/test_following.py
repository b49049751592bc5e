"""Two databases on one folder in one process, so that a test can choose the moment of each step."""

import sys
from contextlib import ExitStack, closing

import numpy as np
import pytest
from serving import wait_until

from nearcube.database.local import LocalDatabase
from nearcube.errors import NotFoundError, UnavailableError
from nearcube.model.filters import parse_filter
from nearcube.model.operations import Delete, Patch, Upsert
from nearcube.model.points import Points
from nearcube.model.queries import Count, Describe, Get, Nearest, Search
from nearcube.model.schema import Schema
from nearcube.shard import durable
from nearcube.shard.counters import ChangeCounters
from nearcube.storage.folder import DataFolder, WorkerFolder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="several workers need Linux")

DIM = 8


@pytest.fixture
def counters(tmp_path):
    with closing(DataFolder(tmp_path)):
        yield ChangeCounters()


@pytest.fixture
def databases(tmp_path, counters):
    """The one that merges and another. Since they are not loaded, neither looks for changes unless it is asked."""
    with ExitStack() as stack:
        both = [
            stack.enter_context(closing(LocalDatabase(WorkerFolder(tmp_path, n), counters, merges=n == 0)))
            for n in range(2)
        ]
        both[1].create("songs", Schema.single(DIM, "l2"))
        yield both


@pytest.fixture
def views(databases):
    return [database.get("songs") for database in databases]


def write(collection, operation):
    return collection.write([operation]).result()[0].points


def upsert(collection, ids, vectors, **metadata):
    return write(collection, Upsert(Points.of(list(map(str, ids)), {"": vectors}, [metadata] * len(ids))))


def nearest(collection, query, k=10, **options):
    return list(map(int, collection.read(Nearest(query, Search(k, recall=1, **options))).points.ids))


@pytest.mark.parametrize("spare", [durable.SPARE_EDIT_WEIGHT, -(1 << 40)], ids=["by the log", "past the log"])
def test_random_writes_and_merges_agree_with_brute_force(views, rng, monkeypatch, spare):
    monkeypatch.setattr(durable, "SPARE_EDIT_WEIGHT", spare)
    model, liked = {}, set()
    for _ in range(120):
        view, ids = views[rng.integers(2)], rng.choice(2500, rng.choice([1, 20, 400]), replace=False).tolist()
        if (action := rng.random()) < 0.45:
            vectors = rng.normal(size=(len(ids), DIM)).astype(np.float32)
            upsert(view, ids, vectors)
            model |= zip(ids, vectors, strict=True)
            liked -= set(ids)
        elif action < 0.6:
            patch = Patch(Points.of(list(map(str, ids)), metadata=[{"liked": True}] * len(ids)))
            assert write(view, patch) == len(model.keys() & ids)
            liked |= set(ids)
        elif action < 0.75:
            assert write(view, Delete(list(map(str, ids)))) == sum(model.pop(i, None) is not None for i in ids)
        elif action < 0.85:
            views[0].optimize()
        elif model:
            query, ids = rng.normal(size=DIM).astype(np.float32), list(model)
            distances = np.linalg.norm(np.array(list(model.values()), np.float64) - query, axis=1)
            in_order = [ids[place] for place in np.argsort(distances)]
            assert view.read(Count()) == len(model)
            assert nearest(view, query) == in_order[:10]
            assert (
                nearest(view, query, filter=parse_filter({"liked": True})) == [i for i in in_order if i in liked][:10]
            )
    views[0].optimize()
    assert views[1].read(Describe()) == views[0].read(Describe())


def test_a_commit_whose_writer_died_before_announcing_it(views, counters, rng):
    merging, other = views
    vectors = rng.normal(size=(3, DIM))
    upsert(merging, [0], vectors[:1], kept=True)
    assert other.read(Count()) == 1

    def unannounced(*arguments, **metadata):
        marks = counters.slots[:]
        upsert(merging, *arguments, **metadata)
        counters.slots[:] = marks

    unannounced([0], vectors[:1], kept=True)
    assert nearest(other, vectors[0]) == nearest(other, vectors[0], filter=parse_filter({"kept": True})) == [0]
    unannounced([1], vectors[1:2])
    upsert(other, [2], vectors[2:])
    assert other.read(Count()) == 3
    unannounced([3], vectors[1:2])
    counters.announce_all()
    assert other.read(Count()) == 4


def test_indexing_lasts_until_the_merging_worker_is_done(views, rng):
    merging, other = views
    upsert(other, range(2000), rng.normal(size=(2000, DIM)))
    assert other.read(Describe()).indexing
    assert other.read(Describe()).index.unfiled == 2000
    merging.optimize()
    assert not other.read(Describe()).indexing
    assert other.read(Describe()).index.unfiled == 0


def test_writes_wait_for_the_merge_once_much_is_unfiled(views, rng, monkeypatch):
    monkeypatch.setattr(durable, "LOGGED_BYTES", 100_000)
    monkeypatch.setattr(durable, "LONGEST_WRITE_WAIT", 300)
    merging, other = views
    upsert(other, range(5000), rng.normal(size=(5000, DIM)))
    waiting = other.write([Delete(["0"])])
    with pytest.raises(TimeoutError):
        waiting.result(0.2)
    merging.optimize()
    assert waiting.result()[0].points == 1


def test_the_event_loop_is_given_nothing_that_would_make_it_wait(databases, views):
    query = Nearest(np.ones(DIM, np.float32))
    upsert(views[0], [0], np.ones((1, DIM)))
    assert views[1].read_quickly(query) is None
    assert views[1].read(query).points.ids == views[1].read_quickly(query).points.ids == ["0"]
    databases[0].create("new", Schema.single(1))
    assert databases[1].get_if_open("new") is None
    assert databases[1].get("new") is databases[1].get_if_open("new")


def test_a_collection_deleted_elsewhere_is_not_found_even_if_its_name_returns(databases, views):
    upsert(views[1], [0], np.ones((1, DIM)))
    databases[0].drop("songs")
    databases[0].create("songs", Schema.single(3))
    again = databases[1].get("songs")
    assert (again.schema, again.read(Count()), again.read(Get(["0"])).ids) == (Schema.single(3), 0, [])
    databases[1].drop("songs")
    with pytest.raises(NotFoundError):
        databases[0].get("songs")


def test_a_worker_that_cannot_catch_up_refuses_until_it_has(views, rng, monkeypatch):
    def fail(*_):
        raise MemoryError

    upsert(views[0], range(5), rng.normal(size=(5, DIM)))
    with monkeypatch.context() as patch:
        patch.setattr("nearcube.index.column.Column.fill", fail)
        for attempt in (lambda: nearest(views[1], np.zeros(DIM)), lambda: upsert(views[1], [9], np.ones((1, DIM)))):
            with pytest.raises(UnavailableError):
                attempt()
    assert len(nearest(views[1], np.zeros(DIM))) == 5


def test_the_merging_worker_opens_what_only_others_have_used(databases, rng):
    merging, other = databases
    upsert(view := other.get("songs"), range(2000), rng.normal(size=(2000, DIM)))
    assert merging.summaries()["songs"].count == 2000
    assert merging.get_if_open("songs") is None
    merging._follower.follow()
    wait_until(lambda: not view.read(Describe()).indexing, "the merge")
    assert view.read(Describe()).index.unfiled == 0
