"""Queries that need no vector: points by id, pages in order of id, and counts."""

import numpy as np

from nearcube.index.column import Rows
from nearcube.model.points import Points
from nearcube.model.queries import (
    BYTES_PER_NUMBER,
    Checkpoint,
    Count,
    Get,
    Include,
    Scroll,
    check_reply_size,
    dense_numbers,
    reply_size,
)
from nearcube.model.results import Page
from nearcube.settings import check_whole
from nearcube.shard.matching import live_matches
from nearcube.shard.segment import SegmentReader
from nearcube.shard.snapshot import Snapshot

# So few points are read in no time, and cannot pass the limit on a reply's size unless they have several vectors.
QUICK_POINTS = 100
_POINTS_AT_ONCE = 2048


def is_quick_to_read(snapshot: Snapshot, count: int, include: Include) -> bool:
    if count > QUICK_POINTS or not include.vector:
        return count <= QUICK_POINTS
    vectors = snapshot.schema.vectors.values()
    return not any(vector.sparse for vector in vectors) and count * dense_numbers(snapshot.schema) <= 1 << 16


def read_rows(snapshot: Snapshot, rows: Rows, include: Include, checkpoint: Checkpoint) -> Points:
    """The points in some rows, unless they pass the limit on a reply's size."""
    if len(rows) <= QUICK_POINTS and not include.vector:
        return snapshot.points(rows, include)
    parts, size = [snapshot.points(rows[:0], include)], 0
    # Sparse vectors may be far longer than any dense one.
    sparse = include.vector and any(vector.sparse for vector in snapshot.schema.vectors.values())
    stride = QUICK_POINTS if sparse else _POINTS_AT_ONCE
    if include.vector:
        stride = min(stride, (32 << 20) // (BYTES_PER_NUMBER * dense_numbers(snapshot.schema) + 1))
    for start in range(0, len(rows), stride):
        checkpoint()
        parts.append(snapshot.points(rows[start : start + stride], include))
        check_reply_size(size := size + reply_size(parts[-1]))
    return Points.concatenate(parts[1:] or parts)


def get(snapshot: Snapshot, query: Get, checkpoint: Checkpoint) -> Points:
    rows = snapshot.find(query.ids)
    return read_rows(snapshot, rows[rows >= 0], query.include, checkpoint)


def count(snapshot: Snapshot, query: Count, checkpoint: Checkpoint) -> int:
    if query.filter is None:
        return snapshot.count
    return sum(int(np.count_nonzero(live_matches(reader, query.filter, checkpoint))) for reader in snapshot.readers)


def scroll(snapshot: Snapshot, query: Scroll, checkpoint: Checkpoint) -> Page:
    check_whole("limit", query.limit, 1, 2**31)
    found = sorted(each for reader in snapshot.readers for each in _first_by_id(reader, query, checkpoint))
    rows = np.array([row for _, row in found[: query.limit]], np.int64)
    points = read_rows(snapshot, rows, query.include, checkpoint)
    return Page(points, points.ids[-1] if len(found) > query.limit else None)


def _first_by_id(reader: SegmentReader, query: Scroll, checkpoint: Checkpoint) -> list[tuple[bytes, int]]:
    """The ids and rows that a segment could give the page, and one more. UTF-8 sorts as code points do."""
    checkpoint()
    ids, wanted = reader.segment.ids, query.limit + 1
    allowed = reader.alive if query.filter is None else live_matches(reader, query.filter, checkpoint)
    following = ids.after(query.after.encode(), reader.count)
    found, looked_at = following[:wanted], wanted
    while allowed is not None:
        some = following[: (looked_at := 4 * looked_at)]
        found = some[allowed[some]][:wanted]
        if len(found) == wanted or len(some) == len(following):
            break
    return list(zip(ids.texts.take(found), reader.rows[found].tolist(), strict=True))
