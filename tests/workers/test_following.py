"""Two catalogs on one folder in one process, so that a test can choose the moment of each step."""

import sys
from contextlib import ExitStack, closing

import numpy as np
import pytest
from serving import wait_until

from nearcube.collection.records import Include, Search, Settings
from nearcube.errors import NotFoundError
from nearcube.model.filters import parse_filter
from nearcube.storage.folder import DataFolder, WorkerFolder

if sys.platform != "linux":
    pytest.skip("several workers need Linux", allow_module_level=True)

from nearcube.collection import shared
from nearcube.collection.board import Board

DIM = 8


@pytest.fixture
def board(tmp_path):
    with closing(DataFolder(tmp_path)):
        yield Board(tmp_path, 2)


@pytest.fixture
def catalogs(tmp_path, board, monkeypatch):
    """The one that merges and another. Neither looks for changes unless it is asked something."""
    monkeypatch.setattr(shared.SharedCatalog, "_tend_until_closed", lambda _: None)
    with ExitStack() as stack:
        both = [
            stack.enter_context(closing(shared.SharedCatalog(WorkerFolder(tmp_path, n), board, merges=n == 0)))
            for n in range(2)
        ]
        for catalog in both:
            catalog.load()
        both[1].create("songs", Settings(DIM, "l2"))
        yield both


@pytest.fixture
def views(catalogs):
    return [catalog.get("songs") for catalog in catalogs]


def upsert(collection, ids, vectors, **metadata):
    return collection.upsert(list(map(str, ids)), np.asarray(vectors, np.float32), [metadata] * len(ids)).result()


def nearest(collection, query, k=10, **options):
    hits = collection.search(np.asarray(query, np.float32), Search(k, recall=1, **options))
    return [int(point_id.strip(b'"')) for point_id in hits.points.ids]


@pytest.mark.parametrize("logged", [1 << 16, 50], ids=["by the log", "past the log"])
def test_random_writes_and_merges_agree_with_brute_force(views, rng, monkeypatch, logged):
    monkeypatch.setattr("nearcube.storage.points.REMOVALS_LOGGED", logged)
    model = {}
    for _ in range(120):
        view, ids = views[rng.integers(2)], rng.choice(2500, rng.choice([1, 20, 400]), replace=False).tolist()
        if (action := rng.random()) < 0.6:
            vectors = rng.normal(size=(len(ids), DIM)).astype(np.float32)
            upsert(view, ids, vectors)
            model |= zip(ids, vectors, strict=True)
        elif action < 0.75:
            assert view.delete(list(map(str, ids))).result() == sum(model.pop(i, None) is not None for i in ids)
        elif action < 0.85:
            views[0].optimize()
        elif model:
            query, ids = rng.normal(size=DIM).astype(np.float32), list(model)
            distances = np.linalg.norm(np.array(list(model.values()), np.float64) - query, axis=1)
            assert view.describe()["count"] == len(model)
            assert nearest(view, query) == [ids[place] for place in np.argsort(distances)[:10]]
    len(views[0])
    views[0].optimize()
    views[0].tend()
    assert views[1].describe() == views[0].describe()


def test_a_commit_whose_writer_died_before_announcing_it(views, board, rng):
    merging, other = views
    vectors = rng.normal(size=(3, DIM))
    upsert(merging, [0], vectors[:1], kept=True)
    assert len(other) == 1

    def unannounced(*arguments, **metadata):
        mark = merging._notices.commit
        upsert(merging, *arguments, **metadata)
        merging._notices.commit = mark

    unannounced([0], vectors[:1], kept=True)  # The search finds the old row, which has left the store.
    assert nearest(other, vectors[0]) == [0]
    unannounced([0], vectors[:1], kept=True)  # The filter's first look at the store cannot see that row either.
    assert nearest(other, vectors[0], filter=parse_filter({"kept": True})) == [0]
    unannounced([1], vectors[1:2])
    upsert(other, [2], vectors[2:])
    assert len(other) == 3
    unannounced([3], vectors[1:2])
    board.doubt_everything()
    assert len(other) == 4


def test_indexing_lasts_until_the_merging_worker_is_done(views, rng):
    merging, other = views
    upsert(other, range(2000), rng.normal(size=(2000, DIM)))
    assert other.describe()["indexing"]
    assert other.describe()["index"].unfiled == 2000
    wait_until(lambda: not merging.tend(), "the merge")
    assert not other.describe()["indexing"]
    assert other.describe()["index"].unfiled == 0


def test_writes_wait_for_the_merge_once_much_is_unfiled(views, rng, monkeypatch):
    monkeypatch.setattr(shared, "UNFILED_BYTES", 100_000)
    monkeypatch.setattr(shared, "LONGEST_WAIT_SECONDS", 300)
    merging, other = views
    upsert(other, range(5000), rng.normal(size=(5000, DIM)))
    waiting = other.delete(["0"])
    with pytest.raises(TimeoutError):
        waiting.result(0.2)
    wait_until(lambda: not merging.tend(), "the merge")
    assert waiting.result() == 1


def test_a_collection_deleted_elsewhere_is_not_found_even_if_its_name_returns(catalogs, views):
    upsert(views[1], [0], np.ones((1, DIM)))
    catalogs[0].drop("songs")
    catalogs[0].create("songs", Settings(3))
    again = catalogs[1].get("songs")
    assert (again.settings.dim, len(again), again.get(["0"], Include()).ids) == (3, 0, [])
    catalogs[1].drop("songs")
    with pytest.raises(NotFoundError):
        catalogs[0].get("songs")
