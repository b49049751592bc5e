"""Joins the answers of several shards into the one that a single shard would give."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nearcube.model.points import Points
from nearcube.model.results import Description, HitTable, Page, Stats


def merge_hits(tables: Sequence[HitTable], k: int) -> HitTable:
    """Each query's k nearest among its hits on all the shards, with ties in order of id."""
    points = Points.concatenate([table.points for table in tables])
    distances = np.hstack([table.distances for table in tables])
    places, start = [], 0
    for table in tables:
        places.append(start - 1 + np.isfinite(table.distances).cumsum().reshape(table.distances.shape))
        start += len(table.points.ids)
    order = distances.argsort(axis=1, kind="stable")
    distances, positions = np.take_along_axis(distances, order, 1), np.take_along_axis(np.hstack(places), order, 1)
    found = np.isfinite(distances)
    for query in np.flatnonzero(((distances[:, 1:] == distances[:, :-1]) & found[:, 1:])[:, :k].any(axis=1)):
        line = positions[query, found[query]].tolist()
        ids = [points.ids[i] for i in line]
        positions[query, : len(line)] = [i for *_, i in sorted(zip(distances[query].tolist(), ids, line, strict=False))]
    return HitTable(points.take(positions[:, :k][found[:, :k]]), distances[:, :k].copy())


def merge_points(parts: Sequence[Points], ids: Sequence[str]) -> Points:
    """Those of `ids` that were found, in that order."""
    points = Points.concatenate(parts)
    places = {point_id: place for place, point_id in enumerate(points.ids)}
    return points.take([places[point_id] for point_id in ids if point_id in places])


def merge_pages(pages: Sequence[Page], limit: int) -> Page:
    points = Points.concatenate([page.points for page in pages])
    first = sorted(range(len(points.ids)), key=points.ids.__getitem__)[:limit]
    more = len(points.ids) > limit or any(page.last is not None for page in pages)
    return Page(points.take(first), points.ids[first[-1]] if more else None)


def merge_descriptions(parts: Sequence[Description]) -> Description:
    return replace(
        parts[0],
        count=sum(part.count for part in parts),
        indexes={name: Stats.total([part.indexes[name] for part in parts]) for name in parts[0].indexes},
        indexing=any(part.indexing for part in parts),
        indexing_error=next((part.indexing_error for part in parts if part.indexing_error), None),
        shards=len(parts),
    )
