"""Which function answers each kind of query. A new kind needs a line here, and a way to merge its shards' answers."""

from collections.abc import Callable
from typing import Any

from nearcube.model import queries
from nearcube.model.queries import Checkpoint, Query, R, carry_on
from nearcube.model.results import Description
from nearcube.query import nearest, reading
from nearcube.shard.merging import is_indexing
from nearcube.shard.snapshot import Snapshot


def describe(snapshot: Snapshot, query: queries.Describe, checkpoint: Checkpoint) -> Description:
    indexes = {name: snapshot.searcher(name).stats() for name in snapshot.schema.vectors}
    indexing = is_indexing(snapshot)
    failure = snapshot.indexes.merge_failure if indexing else None
    return Description(snapshot.schema, snapshot.count, indexes, indexing, failure)


_ANSWERS: dict[type, Callable[[Snapshot, Any, Checkpoint], Any]] = {
    queries.Nearest: nearest.nearest,
    queries.NearestBatch: nearest.nearest_batch,
    queries.Duplicates: nearest.duplicates,
    queries.Hash: nearest.place,
    queries.Inspect: nearest.inspect,
    queries.Get: reading.get,
    queries.Scroll: reading.scroll,
    queries.Count: reading.count,
    queries.Describe: describe,
}


def run_query(snapshot: Snapshot, query: Query[R], checkpoint: Checkpoint = carry_on) -> R:
    answer: R = _ANSWERS[type(query)](snapshot, query, checkpoint)
    return answer


def run_quickly(snapshot: Snapshot, query: Query[R]) -> R | None:
    """The answer, if that is short enough to find on an event loop."""
    answer: Any = None
    if type(query) is queries.Nearest:
        answer = nearest.nearest_quickly(snapshot, query)
    elif type(query) is queries.Get and reading.is_quick_to_read(snapshot, len(query.ids), query.include):
        answer = reading.get(snapshot, query, carry_on)
    return answer  # type: ignore[no-any-return]
