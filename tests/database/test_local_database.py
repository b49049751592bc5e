import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from databases import EVERYTHING, as_dict, contents, deleting, nearest, opened, patching, upserting, write
from hypothesis import given, settings
from hypothesis import strategies as st
from serving import wait_until

from nearcube.database.local import LocalDatabase
from nearcube.errors import ConflictError, InvalidInputError, NotFoundError, UnavailableError
from nearcube.model.filters import parse_filter
from nearcube.model.operations import PatchMatching
from nearcube.model.queries import Count, Get, Nearest, NearestBatch, Scroll, Search
from nearcube.model.schema import Schema
from nearcube.shard import merging
from nearcube.shard.texts import PackedTexts
from nearcube.storage import log, mapping

PLAIN = Schema.single(2, "l2")
NAMED = Schema.from_dict({"vectors": {"title": {"dim": 2}, "body": {"dim": 3, "metric": "l2"}}})


@pytest.fixture
def database(tmp_path):
    with opened(tmp_path) as database:
        database.create("plain", PLAIN)
        database.create("named", NAMED)
        yield database


def size_of(root):
    return sum(path.stat().st_size for path in root.rglob("*") if path.is_file())


def test_a_snapshot_keeps_its_vectors_and_metadata_through_writes_and_merges(database, rng):
    collection, vectors = database.get("plain"), rng.normal(size=(600, 2))
    write(collection, upserting(range(600), vectors, {"tag": "x"}))
    collection.optimize()
    before, snapshot = contents(collection), collection.snapshot()
    write(collection, patching([5], {"tag": "y"}))
    for turn in range(17):
        write(collection, upserting(range(6 + 30 * turn, 36 + 30 * turn), np.zeros((30, 2))))
    collection.optimize()
    search = Nearest(vectors[5], Search(600, 1, filter=parse_filter({"tag": "x"}), include=EVERYTHING))
    assert as_dict(collection.read(search, snapshot=snapshot).points) == before
    assert nearest(collection, vectors[5], where={"tag": "y"}) == ["5"]


def test_a_point_patched_in_the_middle_of_a_first_filtered_search_is_found(database):
    def patch_and_commit():
        while changes:
            write(collection, changes.pop())

    collection = database.get("plain")
    write(collection, upserting("a", [[1, 1]], {"tag": "x"}))
    changes = [*(upserting("b", [[n, n]]) for n in range(17)), patching("a", {"seen": True})]
    query = Nearest(np.zeros(2, np.float32), Search(recall=1, filter=parse_filter({"tag": "x"})))
    assert collection.read(query, patch_and_commit).points.metadata == [b'{"tag":"x"}']
    assert not changes
    assert collection.read(query).points.metadata == [b'{"tag":"x","seen":true}']


def test_patches_never_rewrite_or_index_a_vector(database, tmp_path, rng, monkeypatch):
    def files(*kinds):
        return {path for kind in kinds for path in tmp_path.rglob(f"*.{kind}")}

    collection = database.get("plain")
    write(collection, upserting(range(5000), rng.normal(size=(5000, 2)), {"price": 0}))
    collection.optimize()
    vectors, metadata = files("vectors", "index", "ids"), files("metadata")
    monkeypatch.delattr(merging, "seal")
    assert write(collection, patching(range(5001), [{"price": n} for n in range(5001)])) == [5000]
    assert write(collection, PatchMatching(parse_filter({"price": {"$lt": 10}}), b'{"sale":true}')) == [10]
    collection.optimize()
    assert files("vectors", "index", "ids") == vectors
    assert len(files("metadata") - metadata) == len(files("metadata")) == 1
    assert sorted(nearest(collection, [0, 0], 20, where={"sale": True})) == list("0123456789")


def test_the_log_stays_short_under_endless_patches(tmp_path):
    with opened(tmp_path) as database:
        database.create("c", PLAIN)
        write(database.get("c"), upserting("a", [[1, 1]]))
        for turn in range(400):
            write(database.get("c"), patching("a", {"text": f"{turn:5000}"}))
    assert size_of(tmp_path) < 600_000
    with opened(tmp_path) as database:
        assert contents(database.get("c"))["a"][1] == {"text": f"{399:5000}"}


def test_a_write_too_large_for_one_entry_of_the_log_survives_a_restart(tmp_path, monkeypatch, rng):
    monkeypatch.setattr(log, "ENTRY_BYTES", 100)
    monkeypatch.setattr(log, "PATCHES_PER_ENTRY", 7)
    with opened(tmp_path) as database:
        database.create("c", PLAIN)
        steps = upserting(range(100), rng.normal(size=(100, 2))), patching(range(50), {"a": 1}), deleting([3, 70])
        write(database.get("c"), *steps, marker="seventh")
        write(database.get("c"), deleting([4]), marker="never", dry_run=True)
        before = contents(database.get("c"))
    with opened(tmp_path) as database:
        assert (contents(database.get("c")), len(before), database.get("c").marker) == (before, 98, "seventh")


def test_ids_are_found_among_many_unsealed_segments(merges_on_request, database):
    collection = database.get("plain")
    for start in range(0, 40 * 9000, 9000):
        write(collection, upserting(range(start, start + 9000), np.ones((9000, 2))))
    write(collection, upserting([5, 200_000], np.zeros((2, 2))))
    assert write(collection, deleting([-1, *range(0, 40 * 9000, 5000)])) == [72]
    assert collection.read(Count()) == 40 * 9000 - 72
    assert collection.read(Get(["5", "200000", "200001"])).ids == ["5", "200001"]


def test_a_merge_that_writes_have_overtaken_is_not_finished(database, monkeypatch, rng):
    def overtaken_seal(column):
        if not optimizing:
            write(collection, upserting(range(9000, 18_000), rng.normal(size=(9000, 2))))
            optimizing.append(pool.submit(collection.optimize))  # Which says that writes have stopped.
            wait_until(collection.open().merger._is_quiet, "the pause")
        sealed.append(len((column := seal(column)).rows))
        return column

    collection, seal, optimizing, sealed = database.get("plain"), merging.seal, [], []
    monkeypatch.setattr(merging, "seal", overtaken_seal)
    monkeypatch.setattr("nearcube.shard.merger.QUIET_SECONDS", 3600)
    monkeypatch.setattr("nearcube.shard.merger.BUSY_SECONDS", 0)
    with ThreadPoolExecutor(1) as pool:
        write(collection, upserting(range(9000), rng.normal(size=(9000, 2))))
        wait_until(lambda: optimizing, "the first merge")[0].result()
    assert sealed == [18_000]


def test_no_segment_passes_the_limit_on_its_size(tmp_path, monkeypatch, rng):
    for module in ("snapshot", "merging"):
        monkeypatch.setattr(f"nearcube.shard.{module}.MAX_SEGMENT", 300)
    monkeypatch.setattr("nearcube.shard.snapshot.tail_capacity", lambda space: 100)
    vectors = rng.normal(size=(1000, 2))
    with opened(tmp_path) as database:
        database.create("c", PLAIN)
        write(database.get("c"), upserting(range(1000), vectors, [{"n": n} for n in range(1000)]))
        before = contents(database.get("c"))
        database.get("c").optimize()
    with opened(tmp_path) as database:
        assert [reader.count for reader in database.get("c").snapshot().readers] == [300, 300, 300, 100]
        assert contents(database.get("c")) == before
        assert [nearest(database.get("c"), vectors[n], 1) for n in (0, 650, 999)] == [["0"], ["650"], ["999"]]


@pytest.mark.parametrize("dim", [384, 1024])
def test_each_vector_is_on_disk_once(tmp_path, rng, dim):
    vectors = rng.standard_normal((8000, dim), np.float32)
    with opened(tmp_path) as database:
        database.create("c", Schema.single(dim))
        write(database.get("c"), upserting(range(len(vectors)), vectors))
        database.get("c").optimize()
    assert size_of(tmp_path) < 1.5 * vectors.nbytes


@pytest.mark.skipif(sys.platform == "win32", reason="counts descriptors")
def test_collections_are_opened_on_demand_and_keep_no_descriptors(tmp_path, monkeypatch):
    monkeypatch.setattr(mapping, "SMALLEST_MAPPED", 1)
    monkeypatch.setattr(merging, "FEWEST_TO_SEAL", 1)
    names, descriptors = [f"c{n:03}" for n in range(120)], psutil.Process().num_fds
    before = descriptors()
    with opened(tmp_path) as database:
        for name in names:
            database.create(name, PLAIN)
            write(database.get(name), upserting([name], [[1, 1]]))
            database.get(name).optimize()
        assert descriptors() < before + 110
    with opened(tmp_path) as database:
        assert {name: summary.count for name, summary in database.summaries().items()} == dict.fromkeys(names, 1)
        assert not any(map(database.get_if_open, names))
        assert [nearest(database.get(name), [0, 0])[0] for name in names] == names
        assert descriptors() < before + 5


def test_long_work_ends_at_a_checkpoint(database, rng):
    def leave_soon():
        if len(calls) == 1:
            raise UnavailableError("the caller has left")
        calls.append(None)

    collection, vectors = database.get("plain"), rng.normal(size=(20_000, 2))
    write(collection, upserting(range(20_000), vectors, {"a": 1}))
    where = parse_filter({"a": 1})
    for query in (NearestBatch(vectors, Search(1, 1)), Scroll(filter=where), Get(list(map(str, range(9000))))):
        calls = []
        with pytest.raises(UnavailableError, match="has left"):
            collection.read(query, leave_soon)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda c: nearest(c, [1, 0]), r"using should name one of the collection's vectors \('title', 'body'\)"),
        (lambda c: nearest(c, [1, 0], using="nope"), "not 'nope'"),
        (lambda c: nearest(c, [1, 0], using="body"), "vector has 2 dimensions, and should have 3"),
        (lambda c: nearest(c, [0, 0], using="title"), "^vector is a zero vector"),
        (lambda c: c.read(Nearest("a", Search(using="body"))), "'a' has no vectors.body"),
        (lambda c: write(c, upserting("b", [[1, 0]])), r"points\[0\] \(id 'b'\): vector should be named"),
        (lambda c: write(c, upserting("b", {"body": [[1, 0]]})), r"\(id 'b'\): vectors.body has 2 dimensions"),
        (lambda c: write(c, upserting("bc", {"title": [[1, 0]]})), "vectors.title is given for 1 points"),
        (lambda c: write(c, deleting("a"), upserting("b", {"x": [[1]]})), r"operations\[1\]: .*vectors.x is not one"),
    ],
)
def test_a_refusal_names_the_vector_and_changes_nothing(database, attempt, message):
    collection = database.get("named")
    write(collection, upserting("a", {"title": [[1, 0]]}))
    with pytest.raises(InvalidInputError, match=message):
        attempt(collection)
    assert contents(collection) == {"a": ({"title": [1, 0]}, {})}


@pytest.mark.parametrize("in_memory", [False, True])
def test_collections_by_name(database, in_memory):
    database = LocalDatabase(None) if in_memory else database
    assert database.create("c", NAMED)
    assert not database.create("c", NAMED)
    with pytest.raises(ConflictError, match="the vectors 'title', 'body', not ''"):
        database.create("c", PLAIN)
    database.create("d", PLAIN)
    with pytest.raises(ConflictError, match=r"dim 2, not 3 and metric l2, not cosine$"):
        database.create("d", Schema.single(3))
    collection = database.get("c")
    write(collection, upserting("ab", {}))
    assert database.summaries()["c"].count == collection.read(Count()) == 2
    database.drop("c")
    for attempt in (lambda: database.get("c"), lambda: collection.read(Count()), lambda: write(collection)):
        with pytest.raises(NotFoundError):
            attempt()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([b"", b"7 bytes", b"fourteen bytes"]), st.text("\0a\U0001f600", max_size=9))))
def test_sealed_ids_sort_by_code_point(parts):
    texts = [prefix + rest.encode() + b"\0" for prefix, rest in parts]
    assert [texts[place] for place in PackedTexts.of(texts).order(len(texts))] == sorted(texts)


def test_the_model_loads_no_compiler():
    modules = "nearcube.model.operations, nearcube.model.queries, nearcube.database.interface, nearcube.shard.counters"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; sys.exit('numba' in sys.modules)"], check=True)
