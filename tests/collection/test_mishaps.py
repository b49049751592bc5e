import shutil
from contextlib import closing

import numpy as np
import pytest

from nearcube.collection.catalog import Catalog
from nearcube.collection.matcher import Matcher
from nearcube.collection.records import Search, Settings
from nearcube.index import Index
from nearcube.model.filters import parse_filter
from nearcube.storage.folder import DataFolder

ORIGIN = np.zeros(2, np.float32)


def opened(root):
    catalog = Catalog(DataFolder(root))
    catalog.load()
    catalog.create("c", Settings(2, "l2"))
    return closing(catalog)


def upsert(collection, ids, value, metadata=None):
    collection.upsert(ids, np.full((len(ids), 2), value, np.float32), [metadata] * len(ids)).result()


@pytest.fixture
def collection(tmp_path):
    with opened(tmp_path) as catalog:
        yield catalog.get("c")


def test_a_point_patched_in_the_middle_of_a_filtered_search_is_found(collection, monkeypatch):
    upsert(collection, ["a"], 1, {"tag": "x"})
    matching, patches = Matcher.matching, [{"seen": True}]

    def patch_first(*arguments):
        if patches:
            collection.patch("a", patches.pop()).result()
        return matching(*arguments)

    monkeypatch.setattr(Matcher, "matching", patch_first)
    hits = collection.search(ORIGIN, Search(filter=parse_filter({"tag": "x"})))
    assert hits.points.metadata == [b'{"tag":"x","seen":true}']


def test_a_stored_write_that_the_index_failed_to_take_is_still_found(collection, monkeypatch):
    def fail_once(*_, **__):
        monkeypatch.undo()
        raise MemoryError

    upsert(collection, ["a"], 1)
    monkeypatch.setattr(Index, "add", fail_once)
    upsert(collection, ["b"], 2)
    assert collection.search(ORIGIN, Search()).points.ids == [b'"a"', b'"b"']


def test_index_files_are_not_trusted_beside_an_older_database(tmp_path):
    with opened(tmp_path) as catalog:
        upsert(catalog.get("c"), ["old"], 1)
    database = next(tmp_path.glob("collections/*/points.db"))
    shutil.copy(database, tmp_path / "older.db")
    with opened(tmp_path) as catalog:
        upsert(catalog.get("c"), [str(n) for n in range(5000)], 5)
        catalog.get("c").optimize()
    shutil.copy(tmp_path / "older.db", database)
    with opened(tmp_path) as catalog:
        assert not list(tmp_path.glob("collections/*/index/*"))
        upsert(catalog.get("c"), ["new"], 0)
        assert catalog.get("c").search(ORIGIN, Search()).points.ids == [b'"new"', b'"old"']
