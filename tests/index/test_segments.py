import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from clouds import assert_exact, built, cloud

from nearcube import Cube, Index, InvalidInputError


class DictShelf(dict):
    def put(self, name, arrays):
        self[name] = arrays
        return arrays

    def drop(self, name):
        del self[name]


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
    shelf = DictShelf()
    index = built(cloud(rng, 5000), shelf=shelf)
    index.remove(np.arange(4000))
    index.optimize()
    assert [len(arrays["rows"]) for arrays in shelf.values()] == [1000]
    index.remove(np.arange(5000))
    index.optimize()
    assert not shelf
    assert index.add(np.ones(48)).tolist() == [5000]


def test_given_rows_must_increase():
    index = Index(2)
    index.add([[1, 0], [0, 1]], rows=[5, 2**40])
    for rows in ([2**40], [7], [2**41, 2**42]):
        with pytest.raises(InvalidInputError, match="rows"):
            index.add([[1, 1]], rows=rows)
    assert index.search([0, 1], 1)[0].tolist() == [2**40]
    with pytest.raises(KeyError):
        index.vectors([6])


def shelved_in_two(vectors):
    shelf = DictShelf()
    index = built(vectors[:9000], shelf=shelf)
    index.add(vectors[9000:9400])
    index.optimize()
    assert len(shelf) == 2
    return shelf


def test_restoring_adopts_segments_and_names_the_rest(rng):
    vectors, alive = cloud(rng, 9500), rng.random(9500) < 0.97
    shelf = shelved_in_two(vectors)
    index = Index(48, "l2", shelf=shelf)
    missing = index.restore(dict(shelf), np.flatnonzero(alive))
    assert missing.tolist() == [row for row in range(9400, 9500) if alive[row]]
    index.add(vectors[missing], rows=missing)
    assert_exact(index, vectors, vectors[-5:], 10, alive)


def test_restoring_refuses_what_follows_a_gap_or_has_other_settings(rng):
    shelf = shelved_in_two(cloud(rng, 9400))
    assert len(Index(48, "l2", Cube(seed=1)).restore(dict(shelf), np.arange(9400))) == 9400
    del shelf[min(shelf)]
    assert len(Index(48, "l2", shelf=shelf).restore(dict(shelf), np.arange(9400))) == 9400
    assert not shelf


def test_a_failed_merge_is_reported_and_tried_again(rng):
    class FailingOnce(DictShelf):
        def put(self, name, arrays):
            FailingOnce.put = DictShelf.put
            raise MemoryError

    vectors, index = cloud(rng, 2000), Index(48, "l2", shelf=FailingOnce())
    index.add(vectors)
    with pytest.raises(MemoryError):
        index.optimize()
    assert_exact(index, vectors, vectors[:5], 10)
    index.optimize()
    assert index.stats().unfiled == 0


def test_an_unused_index_is_freed(rng):
    index = built(cloud(rng, 1000))
    watch = weakref.ref(index)
    del index
    gc.collect()
    assert watch() is None
