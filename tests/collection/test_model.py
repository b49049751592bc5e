"""A collection on disk, under random operations, against a dictionary and brute force."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from oracle import passes, true_distances

from nearcube.collection import matcher
from nearcube.collection.catalog import Catalog
from nearcube.collection.records import Include, Search, Settings
from nearcube.errors import NotFoundError
from nearcube.model.filters import parse_filter
from nearcube.storage.folder import DataFolder

DIM = 3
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
ids = st.integers(0, 15).map(str)
vectors = st.lists(st.integers(-3, 3), min_size=DIM, max_size=DIM)


class CollectionMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.model = {}
        self.open()

    def open(self):
        self.catalog = Catalog(DataFolder(self.root))
        self.catalog.load()
        self.catalog.create("c", Settings(DIM, "l2"))
        self.collection = self.catalog.get("c")

    def teardown(self):
        self.catalog.close()
        shutil.rmtree(self.root)

    def matching(self, conditions):
        return sorted(name for name, (_, document) in self.model.items() if passes(name, document, conditions))

    def send(self, points):
        names, rows, metadata = zip(*points, strict=True)
        self.model |= {point_id: (vector, document) for point_id, vector, document in points}
        return self.collection.upsert(names, np.array(rows, np.float32), metadata)

    @initialize(count=st.sampled_from([1, 100, 5000]), metadata=st.lists(documents, min_size=1, max_size=5))
    def fill(self, count, metadata):
        rows = np.random.default_rng(count).integers(-9, 9, (count, DIM)).tolist()
        self.send([(str(n), row, metadata[n % len(metadata)]) for n, row in enumerate(rows)]).result()

    @rule(
        batches=st.lists(st.lists(st.tuples(ids, vectors, documents), min_size=1, max_size=4), min_size=1, max_size=3)
    )
    def upsert(self, batches):
        # Sent without waiting, so that they can share a commit.
        for queued in [self.send(points) for points in batches]:
            queued.result()

    @rule(doomed=st.lists(ids, max_size=4))
    def delete(self, doomed):
        assert self.collection.delete(doomed).result() == len([self.model.pop(i) for i in self.model.keys() & doomed])

    @rule(conditions=filters)
    def delete_matching(self, conditions):
        deleted = self.collection.delete_matching(parse_filter(conditions))
        assert deleted == len([self.model.pop(point_id) for point_id in self.matching(conditions)])

    @rule(point_id=ids, changes=st.dictionaries(st.sampled_from("ab"), flat))
    def patch(self, point_id, changes):
        queued = self.collection.patch(point_id, changes)
        if point_id not in self.model:
            assert isinstance(queued.exception(), NotFoundError)
            return
        vector, old = self.model[point_id]
        merged = {key: value for key, value in (old | changes).items() if changes.get(key, 0) is not None}
        self.model[point_id] = (vector, merged)
        assert queued.result() == merged

    @rule()
    def merge(self):
        self.collection.optimize()

    @rule()
    def restart(self):
        self.catalog.close()
        self.open()

    @rule(
        query=vectors, k=st.sampled_from([1, 5, 40]), recall=st.sampled_from([0.9, 1]), conditions=filters | st.just({})
    )
    def search(self, query, k, recall, conditions):
        search = Search(k, recall, filter=parse_filter(conditions), include=Include(vector=True))
        points, distances = self.collection.search(np.array(query, np.float32), search)
        matches, found = self.matching(conditions), [json.loads(point_id) for point_id in points.ids]
        assert len(set(found) & set(matches)) == len(found) == min(k, len(matches))
        for point_id, vector, document in zip(found, points.vectors, points.metadata, strict=True):
            assert self.model[point_id] == (vector.tolist(), json.loads(document))
        assert distances == pytest.approx(true_distances(points.vectors, query))
        if recall == 1 and matches:
            every = true_distances([self.model[point_id][0] for point_id in matches], query)
            assert distances == pytest.approx(np.sort(every)[:k])

    @rule(conditions=filters | st.just({}), after=ids | st.just(""), limit=st.sampled_from([2, 100]))
    def page(self, conditions, after, limit):
        points, last = self.collection.page(after, limit, parse_filter(conditions), Include())
        expected = [point_id for point_id in self.matching(conditions) if point_id > after]
        assert [json.loads(point_id) for point_id in points.ids] == expected[:limit]
        assert last == (expected[limit - 1] if len(expected) > limit else None)

    @invariant()
    def counts_agree(self):
        assert len(self.collection) == len(self.model)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    """So that a few points cross the boundaries between blocks of filter columns."""
    monkeypatch.setattr(matcher, "BLOCK_ROWS", 104)


TestCollection = CollectionMachine.TestCase
TestCollection.settings = settings(
    max_examples=50, stateful_step_count=30, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
