"""Joins the shards' answers into the one that a single collection would give."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from nearcube.collection.records import HitTable, Points
from nearcube.index import Stats
from nearcube.model import metadata as documents
from nearcube.model.vectors import stacked


def plain_ids(ids: Sequence[bytes]) -> list[str]:
    decoded: list[str] = documents.decode(b"[%b]" % b",".join(ids))
    return decoded


def joined(parts: Sequence[Points]) -> Points:
    ids, metadata, vectors = zip(*parts, strict=True)
    return Points(
        list(chain(*ids)),
        None if metadata[0] is None else list(chain(*metadata)),
        None if vectors[0] is None else stacked(vectors),
    )


def picked(points: Points, positions: list[int]) -> Points:
    ids, metadata, vectors = points
    return Points(
        [ids[i] for i in positions],
        None if metadata is None else [metadata[i] for i in positions],
        None if vectors is None else vectors[positions],
    )


def nearest(tables: Sequence[HitTable], k: int) -> HitTable:
    """Each query's k nearest among its hits on all the shards, with ties in order of id."""
    points = joined([table.points for table in tables])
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
        ids = plain_ids([points.ids[i] for i in line])
        positions[query, : len(line)] = [i for *_, i in sorted(zip(distances[query].tolist(), ids, line, strict=False))]
    return HitTable(picked(points, positions[:, :k][found[:, :k]].tolist()), distances[:, :k].copy())


def end_to_end(tables: Sequence[HitTable]) -> HitTable:
    return HitTable(joined([table.points for table in tables]), np.vstack([table.distances for table in tables]))


def first_page(pages: Sequence[tuple[Points, str | None]], limit: int) -> tuple[Points, str | None]:
    points = joined([page for page, _ in pages])
    ids = plain_ids(points.ids)
    # Python orders strings by code point, which is SQLite's order for UTF-8.
    first = sorted(range(len(ids)), key=ids.__getitem__)[:limit]
    more = len(ids) > limit or any(last is not None for _, last in pages)
    return picked(points, first), ids[first[-1]] if more else None


def description(parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    stats: list[Stats] = [part["index"] for part in parts]
    buckets = sum(each.buckets for each in stats)
    recalls = [each.measured_recall for each in stats if each.measured_recall is not None]
    return {
        **parts[0],
        "shards": len(parts),
        "count": sum(part["count"] for part in parts),
        "indexing": any(part["indexing"] for part in parts),
        "index": Stats(
            segments=sum(each.segments for each in stats),
            unfiled=sum(each.unfiled for each in stats),
            buckets=buckets,
            mean_bucket=sum(each.mean_bucket * each.buckets for each in stats) / max(buckets, 1),
            largest_bucket=max(each.largest_bucket for each in stats),
            measured_recall=sum(recalls) / len(recalls) if recalls else None,
            audited_queries=sum(each.audited_queries for each in stats),
        ),
    }
