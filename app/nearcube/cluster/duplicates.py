"""Near-duplicates across shards. Every link lies within some pair of shards, so each pair is joined as a whole."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nearcube.cluster.merging import plain_ids
from nearcube.collection.records import Points, Settings
from nearcube.errors import InvalidInputError
from nearcube.index import Index

Groups = list[list[bytes]]
# Reads the page of so many points that follows an id.
Pager = Callable[[str, int], tuple[Points, str | None]]

PAGE_POINTS = 50_000


def pairings(shards: int) -> Iterator[list[tuple[int, int]]]:
    """Every pair once, in rounds in which no shard comes first twice."""
    for step in range(1, shards // 2 + 1):
        yield [(first, (first + step) % shards) for first in range(step if 2 * step == shards else shards)]


def join(
    settings: Settings, shards: Sequence[Pager], radius: float, recall: float, checkpoint: Callable[[], None]
) -> Groups:
    """The groups among the points of some shards, which are copied into an index made for the job."""
    index = Index(settings.dim, settings.metric, settings.cube, sparse=settings.sparse, maintain=False)
    ids: list[bytes] = []
    for pager in shards:
        for points in _pages(pager):
            checkpoint()
            if points.ids and points.vectors is not None:
                index.add(points.vectors)
                ids += points.ids
    return [[ids[row] for row in rows.tolist()] for rows in index.duplicates(radius, recall, checkpoint=checkpoint)]


def _pages(pager: Pager) -> Iterator[Points]:
    after: str | None = ""
    limit = PAGE_POINTS
    while after is not None:
        try:
            points, after = pager(after, limit)
        except InvalidInputError:  # The page passed the limit on a reply's size, which a short one cannot.
            limit //= 2
        else:
            yield points


def united(groups: Iterable[list[bytes]]) -> Groups:
    """Merge the groups that share a point. Points, and groups by their first, come in order of id."""
    numbers: dict[bytes, int] = {}
    members = [[numbers.setdefault(point_id, len(numbers)) for point_id in group] for group in groups]
    if not members:
        return []
    firsts = np.repeat([group[0] for group in members], list(map(len, members)))
    links = coo_array((np.ones(len(firsts), np.bool_), (firsts, np.concatenate(members))), (len(numbers),) * 2)
    labels = connected_components(links, directed=False)[1].tolist()
    merged: dict[int, list[bytes]] = {}
    for _, point_id, label in sorted(zip(plain_ids(list(numbers)), numbers, labels, strict=True)):
        merged.setdefault(label, []).append(point_id)
    return list(merged.values())
