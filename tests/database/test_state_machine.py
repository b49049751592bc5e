"""A collection on disk, under random writes, against a dictionary and brute force.

Two workers share the folder, and a thread reads all the while: whatever it sees must be the model at some moment.
"""

import shutil
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from databases import EVERYTHING, as_dict, contents
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from oracle import passes, true_distances

from nearcube.database.local import LocalDatabase
from nearcube.errors import InvalidInputError
from nearcube.index.metadata import filtering
from nearcube.model import metadata
from nearcube.model.filters import parse_filter
from nearcube.model.operations import Delete, DeleteMatching, Patch, PatchMatching, Upsert
from nearcube.model.points import Points, VectorColumn
from nearcube.model.queries import Count, Get, Nearest, Scroll, Search
from nearcube.model.schema import Schema
from nearcube.model.vectors import as_sparse
from nearcube.shard import durable, fields, merger, merging, snapshot
from nearcube.shard.counters import ChangeCounters
from nearcube.storage.folder import DataFolder, WorkerFolder

if sys.platform != "linux":
    pytest.skip("several workers need Linux", allow_module_level=True)

SCHEMA = Schema.from_dict(
    {
        "vectors": {
            "": {"dim": 3, "metric": "l2"},
            "title": {"dim": 2, "metric": "dot"},
            "terms": {"dim": 5, "metric": "l2", "sparse": True},
        }
    }
)
NAMES = list(SCHEMA.vectors)
DATES = ["2024-01-01", "2024-01-01T01:00:00+01:00", "2023-12-31T23:30:00-01:00"]
ordered = st.sampled_from([0, 1, 1.0, 2.5, 2**53, 2**53 + 1, float(2**53), "", "1", "x", *DATES])
scalars = ordered | st.booleans() | st.none()
flat = scalars | st.lists(scalars, max_size=3)
documents = st.fixed_dictionaries(
    {}, optional={"a": flat, "b": flat, "id": flat, "c": st.fixed_dictionaries({"d": flat})}
)
operators = st.one_of(
    st.dictionaries(st.sampled_from(["$eq", "$ne"]), scalars, min_size=1),
    st.dictionaries(st.sampled_from(["$gt", "$gte", "$lt", "$lte"]), ordered, min_size=1, max_size=2),
    st.dictionaries(st.sampled_from(["$in", "$nin"]), st.lists(scalars, max_size=3), min_size=1, max_size=1),
    st.fixed_dictionaries({"$exists": st.booleans()}),
)
filters = st.recursive(
    st.dictionaries(st.sampled_from(["a", "b", "c.d", "id"]), scalars | operators, min_size=1, max_size=1),
    lambda inner: (
        st.fixed_dictionaries({"$not": inner})
        | st.dictionaries(st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=2), min_size=1)
    ),
    max_leaves=3,
)
numbers = st.integers(-3, 3)
ids = st.integers(0, 15).map(str)
filters |= st.fixed_dictionaries({"$id": st.dictionaries(st.sampled_from(["$in", "$nin"]), st.lists(ids), min_size=1)})
filters |= st.fixed_dictionaries({"id": st.fixed_dictionaries({"$lt": st.integers(0, 40)}), "a": scalars | operators})
VECTORS = {
    "": st.lists(numbers, min_size=3, max_size=3),
    "title": st.lists(numbers, min_size=2, max_size=2),
    "terms": st.dictionaries(st.integers(0, 4), st.integers(1, 3), max_size=3),
}
changes = st.fixed_dictionaries(
    {}, optional={"a": flat, "b": flat, "c": st.none() | st.fixed_dictionaries({"d": flat})}
)
new_vectors = st.fixed_dictionaries({}, optional=VECTORS)
changed_vectors = st.just({}) | st.fixed_dictionaries({}, optional={k: v | st.none() for k, v in VECTORS.items()})
operations = st.one_of(
    st.tuples(st.just("upsert"), st.lists(st.tuples(ids, new_vectors, documents), max_size=6)),
    st.tuples(st.just("patch"), st.lists(st.tuples(ids, changed_vectors, changes), max_size=6)),
    st.tuples(st.just("delete"), st.lists(ids, max_size=4)),
    st.tuples(st.just("patch matching"), st.tuples(filters, changes)),
    st.tuples(st.just("delete matching"), filters),
)
writes = st.lists(operations, min_size=1, max_size=3)
workers = st.integers(0, 1)


def as_matrix(name, vectors):
    if name == "terms":
        return as_sparse([{"indices": list(v), "values": list(v.values())} for v in vectors], 5)
    return np.array(vectors, np.float32)


def as_dense(name, vector):
    return [vector.get(feature, 0) for feature in range(5)] if name == "terms" else vector


def as_points(points):
    columns = {}
    for name in NAMES:
        given = [vectors.get(name) for _, vectors, _ in points]
        if held := [vector for vector in given if vector is not None]:
            columns[name] = VectorColumn(as_matrix(name, held), np.array([vector is not None for vector in given]))
    return Points.of([point[0] for point in points], columns, [point[2] for point in points])


def merged(old, patch):
    new = dict(old) if isinstance(old, dict) else {}
    new |= {key: merged(new.get(key), value) if isinstance(value, dict) else value for key, value in patch.items()}
    return {key: value for key, value in new.items() if patch.get(key, 0) is not None}


def matching(model, conditions):
    return sorted(point_id for point_id, (_, document) in model.items() if passes(point_id, document, conditions))


def apply(model, kind, argument):
    """Change the model. Returns the operation that does the same, and how many points it should count."""
    if kind == "upsert":
        model |= {point_id: (vectors, document) for point_id, vectors, document in argument}
        return Upsert(as_points(argument)), len({point[0] for point in argument})
    if kind == "patch":
        for point_id, vectors, patch in argument:
            if point_id in model:
                kept = {name: new for name, new in (model[point_id][0] | vectors).items() if new is not None}
                model[point_id] = (kept, merged(model[point_id][1], patch))
        dropped = [tuple(name for name in vectors if vectors[name] is None) for _, vectors, _ in argument]
        return Patch(as_points(argument), dropped), len({point[0] for point in argument} & model.keys())
    if kind == "delete":
        return Delete(argument), len([model.pop(point_id) for point_id in model.keys() & argument])
    if kind == "delete matching":
        return DeleteMatching(parse_filter(argument)), len([model.pop(each) for each in matching(model, argument)])
    conditions, patch = argument
    found = matching(model, conditions)
    model |= {point_id: (model[point_id][0], merged(model[point_id][1], patch)) for point_id in found}
    return PatchMatching(parse_filter(conditions), metadata.encode(patch)), len(found)


class CollectionMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.folder, self.counters = DataFolder(self.root), ChangeCounters()
        # The model after each write that was sent, and the place among those of the last that was acknowledged.
        self.history, self.acknowledged = [{}], 0
        self.pool = ThreadPoolExecutor(1)
        self.open()

    @property
    def model(self):
        return self.history[-1]

    def open(self):
        self.databases = [LocalDatabase(WorkerFolder(self.root, n), self.counters, merges=n == 0) for n in range(2)]
        self.databases[1].create("c", SCHEMA)
        self.views = [database.get("c") for database in self.databases]
        self.stopping = threading.Event()
        self.reader = self.pool.submit(self.keep_reading)

    def close(self):
        self.stopping.set()
        try:
            self.reader.result()
        finally:
            for database in self.databases:
                database.close()

    def teardown(self):
        self.close()
        self.pool.shutdown()
        self.folder.close()
        shutil.rmtree(self.root)

    def keep_reading(self, turn=0):
        few, where = [str(n) for n in range(16)], {"a": {"$exists": True}, "$id": {"$lt": 16}}
        search = Nearest(np.zeros(3, np.float32), Search(100, 1, filter=parse_filter(where), include=EVERYTHING))
        while not self.stopping.wait(0.001):
            view, first, turn = self.views[turn % 2], self.acknowledged, turn + 1
            by_id = turn % 4 < 2
            seen = as_dict(view.read(Get(few, EVERYTHING)) if by_id else view.read(search).points)
            allowed = [{each: model[each] for each in few if each in model} for model in self.history[first:]]
            if not by_id:
                allowed = [{i: p for i, p in model.items() if "" in p[0] and "a" in p[1]} for model in allowed]
            assert seen in allowed

    def send(self, worker, steps):
        model = dict(self.model)
        made, counts = zip(*(apply(model, *step) for step in steps), strict=True)
        self.history.append(model)
        return self.views[worker].write(made), counts

    @initialize(count=st.sampled_from([1, 40, 600]), metadata=st.lists(documents, min_size=1, max_size=5))
    def fill(self, count, metadata):
        rows = np.random.default_rng(count).integers(-9, 9, (count, 3)).tolist()
        vectors = [{"": row} if n % 3 else {"title": row[:2], "terms": {n % 5: 1}} for n, row in enumerate(rows)]
        self.write(0, [[("upsert", [(str(n), vectors[n], metadata[n % len(metadata)]) for n in range(count)])]])

    @rule(worker=workers, several=st.lists(writes, min_size=1, max_size=3))
    def write(self, worker, several):
        # Sent without waiting, so that they can share a commit.
        for queued, counts in [self.send(worker, steps) for steps in several]:
            assert tuple(outcome.points for outcome in queued.result()) == counts
        self.acknowledged = len(self.history) - 1

    @rule(worker=workers, steps=writes, dry_run=st.booleans())
    def write_that_changes_nothing(self, worker, steps, dry_run):
        model, half = dict(self.model), "x" * 40_000
        made, counts = zip(*(apply(model, *step) for step in steps), strict=True)
        if dry_run:
            assert tuple(each.points for each in self.views[worker].write(made, dry_run=True).result()) == counts
            return
        too_large = [Upsert(as_points([("0", {}, {"a": half})])), Patch(as_points([("0", {}, {"b": half})]))]
        with pytest.raises(InvalidInputError, match=rf"operations\[{len(made) + 1}\]: points\[0\].*metadata takes"):
            self.views[worker].write([*made, *too_large]).result()

    @rule()
    def merge(self):
        self.views[0].optimize()

    @rule()
    def restart(self):
        self.close()
        self.open()
        assert contents(self.views[0]) == self.model

    @rule(
        worker=workers,
        query=st.sampled_from(NAMES).flatmap(lambda name: st.tuples(st.just(name), VECTORS[name])),
        k=st.sampled_from([1, 5, 40]),
        recall=st.sampled_from([0.9, 1]),
        conditions=filters | st.just({}),
    )
    def search(self, worker, query, k, recall, conditions):
        name, vector = query
        search = Search(k, recall, filter=parse_filter(conditions), include=EVERYTHING, using=name)
        points, distances = self.views[worker].read(Nearest(as_matrix(name, [vector])[0], search))
        matches = [point_id for point_id in matching(self.model, conditions) if name in self.model[point_id][0]]
        assert len(set(points.ids) & set(matches)) == len(points.ids) == min(k, len(matches))
        assert as_dict(points) == {point_id: self.model[point_id] for point_id in points.ids}

        def distances_of(some):
            stored = [as_dense(name, self.model[point_id][0][name]) for point_id in some]
            return true_distances(stored, as_dense(name, vector), SCHEMA.vectors[name].metric)

        if matches:
            assert distances == pytest.approx(distances_of(points.ids))
            assert recall < 1 or distances == pytest.approx(np.sort(distances_of(matches))[:k])

    @rule(worker=workers, conditions=filters | st.just({}), after=ids | st.just(""), limit=st.sampled_from([2, 100]))
    def page(self, worker, conditions, after, limit):
        points, last = self.views[worker].read(Scroll(after, limit, parse_filter(conditions)))
        matches = matching(self.model, conditions)
        expected = [point_id for point_id in matches if point_id > after]
        assert points.ids == expected[:limit]
        assert last == (expected[limit - 1] if len(expected) > limit else None)
        assert self.views[worker].read(Count(parse_filter(conditions))) == len(matches)

    @invariant()
    def counts_agree(self):
        assert self.views[len(self.history) % 2].read(Count()) == len(self.model)


@pytest.fixture(autouse=True)
def _small_thresholds(monkeypatch):
    """So that a few points are enough for seals, folds, compactions and several blocks of filter columns."""
    monkeypatch.setattr(filtering, "BLOCK_POINTS", 64)
    monkeypatch.setattr(filtering, "_SMALLEST_BLOCK", 4)
    monkeypatch.setattr(fields, "_UNSORTED_IDS", 3)
    monkeypatch.setattr(fields, "_SPARE_SLOTS", 2)
    monkeypatch.setattr(snapshot, "_RUN", 1)
    monkeypatch.setattr(merging, "FEWEST_TO_SEAL", 5)
    monkeypatch.setattr(merger, "QUIET_SECONDS", 0.002)
    monkeypatch.setattr(durable, "SPARE_EDIT_WEIGHT", 600)


TestCollection = CollectionMachine.TestCase
TestCollection.settings = settings(
    max_examples=40, stateful_step_count=30, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
