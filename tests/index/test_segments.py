import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from clouds import assert_exact, built, cloud

from nearcube import Index
from nearcube.shard import merging


def test_writes_are_searchable_at_once_through_merges(rng):
    vectors, index, alive = cloud(rng, 40_000), Index(48, "l2"), np.zeros(40_000, bool)
    for start in range(0, 40_000, 1000):
        gone = rng.integers(start + 1, size=300) - 1
        assert index.add(vectors[start : start + 1000], remove=gone).tolist() == list(range(start, start + 1000))
        alive[gone[gone >= 0]], alive[start : start + 1000] = False, True
        assert index.search(vectors[start + 5], 1)[0].tolist() == [start + 5]
        assert len(index) == alive.sum()
    index.optimize()
    assert not index.indexing
    assert index.rows().tolist() == np.flatnonzero(alive).tolist()
    assert (index.vectors(index.rows()[::-7]) == vectors[alive][::-7]).all()
    assert_exact(index, vectors, vectors[:5], 10, alive)


def test_a_replacement_is_never_seen_by_halves(rng):
    vectors = cloud(rng, 3000)
    index, spot = built(vectors), np.full((1, 48), 1000.0)
    rows = index.add(spot)

    def replace_repeatedly(rows):
        for _ in range(300):
            rows = index.add(np.r_[spot, vectors[:60]], remove=rows)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(replace_repeatedly, rows)
        while not writing.done():
            assert len(index.search(spot[0], radius=1)[0]) == 1
        writing.result()


def test_removed_points_give_their_segments_back(rng):
    index = built(cloud(rng, 5000))
    watch = weakref.ref(index._shard.snapshot.readers[0].columns[""].column)
    index.remove(np.arange(4000))
    index.optimize()
    assert watch() is None
    assert index.remove(np.arange(5000)) == 1000
    index.optimize()
    assert index.stats().segments == 0
    assert index.add(np.ones(48)).tolist() == [5000]
    with pytest.raises(KeyError):
        index.vectors([6])


def test_a_failed_merge_is_reported_and_tried_again(rng, monkeypatch):
    def fail_once(column):
        monkeypatch.undo()
        raise MemoryError

    monkeypatch.setattr(merging, "seal", fail_once)
    vectors, index = cloud(rng, 2000), Index(48, "l2")
    index.add(vectors)
    with pytest.raises(MemoryError):
        index.optimize()
    assert index.indexing
    assert_exact(index, vectors, vectors[:5], 10)
    index.optimize()
    assert index.stats().unfiled == 0


def test_an_unused_index_is_freed(rng):
    index = built(cloud(rng, 1000))
    watch = weakref.ref(index)
    del index
    gc.collect()
    assert watch() is None
