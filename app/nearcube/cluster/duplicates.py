"""Near-duplicates across shards. Every link lies within some pair of shards, so each pair is joined as a whole."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nearcube.errors import InvalidInputError
from nearcube.model.points import Points
from nearcube.model.queries import Checkpoint, Duplicates, Include, Scroll
from nearcube.model.results import Page
from nearcube.model.schema import Schema
from nearcube.shard.index import Index

Groups = list[list[str]]
PageReader = Callable[[Scroll], Page]

PAGE_POINTS = 50_000


def pairings(shards: int) -> Iterator[list[tuple[int, int]]]:
    """Every pair once, in rounds in which no shard comes first twice."""
    for step in range(1, shards // 2 + 1):
        yield [(first, (first + step) % shards) for first in range(step if 2 * step == shards else shards)]


def join(schema: Schema, shards: Sequence[PageReader], query: Duplicates, checkpoint: Checkpoint) -> Groups:
    """The groups among the points of some shards, which are copied into an index made for the job."""
    name = schema.resolve(query.using)
    field = schema.vectors[name]
    index = Index(field.dim, field.metric, field.cube, sparse=field.sparse, maintain=False)
    ids: list[str] = []
    for read in shards:
        for points in _pages(read, query):
            checkpoint()
            if (column := (points.vectors or {}).get(name)) and len(column.values):
                index.add(column.values)
                ids += [points.ids[place] for place in column.holders().tolist()]
    groups = index.duplicates(query.radius, query.recall, checkpoint=checkpoint)
    return [[ids[row] for row in rows.tolist()] for rows in groups]


def _pages(read: PageReader, query: Duplicates) -> Iterator[Points]:
    after: str | None = ""
    limit = PAGE_POINTS
    while after is not None:
        try:
            points, after = read(Scroll(after, limit, query.filter, Include(metadata=False, vector=True)))
        except InvalidInputError:  # The page passed the limit on a reply's size, which one point cannot.
            if not (limit := limit // 2):
                raise
        else:
            yield points


def united(groups: Iterable[list[str]]) -> Groups:
    """Merge the groups that share a point. Points, and groups by their first, come in order of id."""
    numbers: dict[str, int] = {}
    members = [[numbers.setdefault(point_id, len(numbers)) for point_id in group] for group in groups]
    if not members:
        return []
    firsts = np.repeat([group[0] for group in members], list(map(len, members)))
    links = coo_array((np.ones(len(firsts), np.bool_), (firsts, np.concatenate(members))), (len(numbers),) * 2)
    labels = connected_components(links, directed=False)[1].tolist()
    merged: dict[int, list[str]] = {}
    for point_id, label in sorted(zip(numbers, labels, strict=True)):
        merged.setdefault(label, []).append(point_id)
    return list(merged.values())
