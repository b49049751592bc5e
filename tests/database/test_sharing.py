"""Two workers' databases on one folder in one process, so that a test can choose the moment of each step."""

import sys
from contextlib import ExitStack, closing

import numpy as np
import pytest
from databases import deleting, nearest, upserting, write
from serving import wait_until

from nearcube.database.local import LocalDatabase
from nearcube.errors import NotFoundError, UnavailableError
from nearcube.index.column import Column
from nearcube.model.queries import Count, Describe, Nearest
from nearcube.model.schema import Schema
from nearcube.shard import durable
from nearcube.shard.counters import ChangeCounters
from nearcube.storage.folder import DataFolder, WorkerFolder

if sys.platform != "linux":
    pytest.skip("several workers need Linux", allow_module_level=True)

DIM = 8


@pytest.fixture
def counters():
    return ChangeCounters()


@pytest.fixture
def databases(tmp_path, counters):
    """The one that merges and another. Until it is loaded, neither looks for changes unless it is asked something."""
    with closing(DataFolder(tmp_path)), ExitStack() as stack:
        both = [LocalDatabase(WorkerFolder(tmp_path, n), counters, merges=n == 0) for n in range(2)]
        for database in both:
            stack.callback(database.close)
        both[1].create("songs", Schema.single(DIM, "l2"))
        yield both


@pytest.fixture
def views(databases):
    return [database.get("songs") for database in databases]


def points(rng, count):
    return upserting(range(count), rng.normal(size=(count, DIM)))


def test_a_commit_whose_writer_died_before_announcing_it(views, counters, rng):
    merging, other = views

    def unannounced(operation):
        marks = counters.slots[:]
        write(merging, operation)
        counters.slots[:] = marks

    unannounced(points(rng, 2))
    assert write(other, deleting([0])) == [1]
    unannounced(points(rng, 3))
    assert other.read(Count()) == 1
    counters.announce_all()
    assert other.read(Count()) == 3


def test_the_event_loop_never_opens_or_catches_up(databases, rng):
    merging, other = databases
    query = Nearest(np.zeros(DIM, np.float32))
    assert merging.get_if_open("songs") is other.get_if_open("songs") is None
    view = merging.get("songs")
    assert merging.get_if_open("songs") is view
    write(other.get("songs"), points(rng, 1))
    assert view.read_quickly(query) is None
    assert view.read(query).points.ids == view.read_quickly(query).points.ids == ["0"]


def test_a_worker_that_cannot_catch_up_refuses_until_it_has(views, rng, monkeypatch):
    def fail(*_):
        raise MemoryError

    write(views[0], points(rng, 5))
    with monkeypatch.context() as patch:
        patch.setattr(Column, "fill", fail)
        for attempt in (lambda: nearest(views[1], np.zeros(DIM)), lambda: write(views[1], deleting([0]))):
            with pytest.raises(UnavailableError):
                attempt()
    assert len(nearest(views[1], np.zeros(DIM))) == 5


def test_the_merging_worker_opens_what_only_others_have_used(databases, rng):
    merging, other = databases
    write(view := other.get("songs"), points(rng, 2000))
    assert merging.summaries()["songs"].count == 2000
    described = view.read(Describe())
    assert (described.indexing, described.index.unfiled) == (True, 2000)
    merging._follower.start()
    wait_until(lambda: not view.read(Describe()).indexing, "the merge")
    assert view.read(Describe()).index.unfiled == 0


def test_writes_wait_for_the_merge_once_much_is_logged(views, rng, monkeypatch):
    monkeypatch.setattr(durable, "LOGGED_BYTES", 100_000)
    monkeypatch.setattr(durable, "LONGEST_WRITE_WAIT", 300)
    merging, other = views
    write(other, points(rng, 5000))
    waiting = other.write([deleting([0])])
    with pytest.raises(TimeoutError):
        waiting.result(0.2)
    merging.optimize()
    assert waiting.result()[0].points == 1


def test_a_collection_deleted_elsewhere_is_not_found_even_if_its_name_returns(databases, views, rng):
    write(views[1], points(rng, 1))
    databases[0].drop("songs")
    databases[0].create("songs", Schema.single(3))
    with pytest.raises(NotFoundError):
        write(views[1], points(rng, 1))
    again = databases[1].get("songs")
    assert (again.schema, again.read(Count())) == (Schema.single(3), 0)
    databases[1].drop("songs")
    with pytest.raises(NotFoundError):
        databases[0].get("songs")
