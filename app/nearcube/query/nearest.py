"""Queries on one named vector: neighbours, near-duplicates, and looks at its index."""

from itertools import islice
from typing import Any

import numpy as np

from nearcube.errors import InvalidInputError, InvalidVectorError
from nearcube.index.inspection import Placement
from nearcube.index.picture import Picture
from nearcube.model.filters import Filter
from nearcube.model.ids import no_such_point
from nearcube.model.limits import MAX_INSPECTED_POINTS
from nearcube.model.points import vector_label
from nearcube.model.queries import (
    Checkpoint,
    Duplicates,
    Hash,
    Include,
    Inspect,
    Nearest,
    NearestBatch,
    carry_on,
    check_effort,
    check_query_vector,
    check_query_vectors,
)
from nearcube.model.results import Hits, HitTable
from nearcube.model.vectors import SparseVectors, Vectors
from nearcube.query.filtering import FilterSubset, subset_of
from nearcube.query.reading import is_quick_to_read, read_rows
from nearcube.settings import check_whole
from nearcube.shard.snapshot import Snapshot


def nearest(snapshot: Snapshot, query: Nearest, checkpoint: Checkpoint) -> Hits:
    k, recall, radius, tree, include, using = query.search
    name = snapshot.schema.resolve(using)
    vector, own = _target(snapshot, name, query.target)
    subset = _subset(snapshot, tree, name, checkpoint)
    try:
        rows, distances = snapshot.searcher(name).search(vector, k, recall, radius=radius, subset=subset, without=own)
    except InvalidVectorError as error:
        raise InvalidInputError(f"vector {error.problem}") from None
    return Hits(read_rows(snapshot, rows, include, checkpoint), distances)


def nearest_quickly(snapshot: Snapshot, query: Nearest) -> Hits | None:
    """None if the search is, or turns out to be, too long for an event loop."""
    k, recall, radius, tree, include, using = query.search
    name = snapshot.schema.resolve(using)
    is_unchecked_sparse = snapshot.schema.vectors[name].sparse and type(query.target) is not SparseVectors
    if is_unchecked_sparse or not is_quick_to_read(snapshot, k, include):
        return None
    vector, own = _target(snapshot, name, query.target)
    subset = None if tree is None else subset_of(snapshot, tree, name)
    try:
        found = snapshot.searcher(name).search_quickly(vector, k, recall, radius, subset, own)
    except InvalidVectorError:
        return None  # `nearest` words the refusal.
    return Hits(read_rows(snapshot, found[0], include, carry_on), found[1]) if found else None


def nearest_batch(snapshot: Snapshot, query: NearestBatch, checkpoint: Checkpoint) -> HitTable:
    k, recall, radius, tree, include, using = query.search
    name = snapshot.schema.resolve(using)
    check_effort(k, recall)
    vectors = check_query_vectors(query.vectors, snapshot.schema.vectors[name], k)
    subset = _subset(snapshot, tree, name, checkpoint)
    searcher = snapshot.searcher(name)
    rows, distances = searcher.search(vectors, k, recall, radius=radius, subset=subset, checkpoint=checkpoint)
    return HitTable(read_rows(snapshot, rows[rows >= 0], include, checkpoint), distances)


def duplicates(snapshot: Snapshot, query: Duplicates, checkpoint: Checkpoint) -> list[list[str]]:
    name = snapshot.schema.resolve(query.using)
    subset = _subset(snapshot, query.filter, name, checkpoint)
    groups = snapshot.searcher(name).duplicates(query.radius, query.recall, subset=subset, checkpoint=checkpoint)
    rows = np.concatenate([np.empty(0, np.int64), *groups])
    ids = iter(read_rows(snapshot, rows, Include(metadata=False), checkpoint).ids)
    return [list(islice(ids, len(group))) for group in groups]


def place(snapshot: Snapshot, query: Hash, checkpoint: Checkpoint) -> Placement:
    name = snapshot.schema.resolve(query.using)
    return snapshot.searcher(name).hash(check_query_vector(query.vector, snapshot.schema.vectors[name]))


def inspect(snapshot: Snapshot, query: Inspect, checkpoint: Checkpoint) -> Picture:
    k, recall, radius, tree, _, using = query.search
    name = snapshot.schema.resolve(using)
    check_whole("points", query.points, 1, MAX_INSPECTED_POINTS)
    vector, own = (None, None) if query.target is None else _target(snapshot, name, query.target)
    if vector is not None:
        vector = check_query_vector(vector, snapshot.schema.vectors[name])
    subset = _subset(snapshot, tree, name, checkpoint)
    searcher = snapshot.searcher(name)
    return searcher.inspect(vector, k, recall, radius=radius, subset=subset, without=own, points=query.points)


def _subset(snapshot: Snapshot, tree: Filter | None, name: str, checkpoint: Checkpoint) -> FilterSubset | None:
    return None if tree is None else subset_of(snapshot, tree, name).prepare(checkpoint)


def _target(snapshot: Snapshot, name: str, target: Any) -> tuple[Vectors, int | None]:
    """The one vector to search with, and its row if it is a stored point's."""
    settings = snapshot.schema.vectors[name]
    usual = SparseVectors if settings.sparse else np.ndarray
    if type(target) is usual and target.ndim == 1 and target.shape[-1] == settings.dim:
        return target, None  # The search checks its numbers.
    if not isinstance(target, str):
        return check_query_vector(target, settings)[0], None
    rows = snapshot.find([target])
    if rows[0] < 0:
        raise no_such_point(target)
    column = (snapshot.points(rows, Include(metadata=False, vector=True)).vectors or {}).get(name)
    if column is None or not len(column.values):
        raise InvalidInputError(f"the point with id {target!r} has no {vector_label(name)} to search with")
    return column.values[0], int(rows[0])
