"""Sends a query to the shards that it needs, and merges their answers. No answer is ever partial."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from nearcube.cluster.duplicates import Groups, pairings, united
from nearcube.cluster.layout import positions_by_shard, shard_of
from nearcube.cluster.links import results
from nearcube.cluster.shards import Shards
from nearcube.cluster.sharing import Batcher
from nearcube.errors import InvalidInputError, UnavailableError
from nearcube.model.points import Points
from nearcube.model.queries import (
    Checkpoint,
    Count,
    Describe,
    Duplicates,
    Get,
    Hash,
    Include,
    Inspect,
    Nearest,
    NearestBatch,
    Query,
    Scroll,
    Search,
    carry_on,
    check_query_vector,
    check_query_vectors,
    check_reply_size,
    reply_size,
)
from nearcube.model.results import Hits, HitTable
from nearcube.model.vectors import Vectors, stacked
from nearcube.query.merging import merge_descriptions, merge_hits, merge_pages, merge_points

# By shard.
Queries = Mapping[int, Query[Any]]

# A batch goes in pieces, so that one whose reply would be too large is refused early.
QUERIES_PER_TRIP = 2000
# Searches for up to so many hits in all are over too soon to be worth a job.
QUICK_HITS = 2560
BATCHED_K = 100
ATTEMPTS = 50


class Reader:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._schema = shards.layout.schema
        self._batcher = Batcher(lambda vectors, search: self._search(stacked(vectors), search, carry_on).split())
        # Each shard's marker when it last answered.
        self._markers: dict[int, str | None] = {}

    def read(self, query: Query[Any], checkpoint: Checkpoint) -> Any:
        count = len(self._shards)
        match query:
            case Nearest(str(point_id), search):
                return self._search_near(point_id, search, checkpoint)
            case Nearest(vector, search):
                return self._search_one(vector, search, checkpoint)
            case NearestBatch(vectors, search):
                field = self._schema.vectors[self._schema.resolve(search.using)]
                return self._search(check_query_vectors(vectors, field, search.k), search, checkpoint)
            case Get(ids, include):
                wanted = positions_by_shard(ids, count) or {0: []}
                found = self._ask({n: Get([ids[i] for i in places], include) for n, places in wanted.items()})
                return _within_limit(merge_points(found, ids))
            case Scroll():
                page = merge_pages(self._ask(self._to_all(query)), query.limit)
                return page._replace(points=_within_limit(page.points))
            case Count():
                return sum(self._ask(self._to_all(query)))
            case Describe():
                return merge_descriptions(self._ask(self._to_all(query)))
            case Duplicates():
                return self._duplicates(query, checkpoint)
            # Each shard fits its own cubes, and is a fair sample of the whole.
            case Inspect(str(point_id)):
                return self._ask({shard_of(point_id, count): query})[0]
            case Hash() | Inspect():
                return self._ask({0: query})[0]
        raise TypeError(f"shards cannot answer a {type(query).__name__}")

    def _search_one(self, vector: Any, search: Search, checkpoint: Checkpoint) -> Hits:
        # Checked first, so that a bad query fails alone.
        matrix = check_query_vector(vector, self._schema.vectors[self._schema.resolve(search.using)])
        if search.k <= BATCHED_K and search.recall < 1:
            try:
                return self._batcher.search(matrix, search)
            except InvalidInputError:
                pass  # Together, the replies passed the limit on their size.
        return self._search(matrix, search, checkpoint).split()[0]

    def _search(self, vectors: Vectors, search: Search, checkpoint: Checkpoint) -> HitTable:
        if len(vectors) * max(search.k, 10) <= QUICK_HITS and search.recall < 1:
            table = merge_hits(self._ask(self._to_all(NearestBatch(vectors, search))), search.k)
            return table._replace(points=_within_limit(table.points))
        tables, size = [], 0
        with self._pinned(checkpoint) as (job, _):
            for start in range(0, max(len(vectors), 1), QUERIES_PER_TRIP):
                piece = NearestBatch(vectors[start : start + QUERIES_PER_TRIP], search)
                tables.append(merge_hits(self._ask_again(self._to_all(piece), job, checkpoint), search.k))
                check_reply_size(size := size + reply_size(tables[-1].points))
        return HitTable(
            Points.concatenate([each.points for each in tables]), np.vstack([each.distances for each in tables])
        )

    def _search_near(self, point_id: str, search: Search, checkpoint: Checkpoint) -> Hits:
        owner, name = shard_of(point_id, len(self._shards)), self._schema.resolve(search.using)
        with self._pinned(checkpoint, {owner: Get([point_id], Include(metadata=False, vector=True))}) as (job, first):
            column = first[owner].vectors.get(name)
            # If there is no such vector, its owner says so.
            others = self._to_all(Nearest(column.values[0], search)) if column and len(column.values) else {}
            answers: list[Hits] = self._ask_again({**others, owner: Nearest(point_id, search)}, job, checkpoint)
        table = merge_hits([HitTable(hits.points, hits.distances[None]) for hits in answers], search.k)
        _within_limit(table.points)
        return table.split()[0]

    def _duplicates(self, query: Duplicates, checkpoint: Checkpoint) -> Groups:
        query, shards, groups = replace(query, using=self._schema.resolve(query.using)), self._shards, []
        with self._pinned(checkpoint) as (job, _):
            if len(shards) == 1:
                groups += self._ask_again({0: query}, job, checkpoint)[0]
            for pairs in pairings(len(shards)):
                joins = {n: [query, job, shards.layout.shards[m], self._schema] for n, m in pairs}
                groups += [group for found in results(shards.call("join", joins)) for group in found]
        return united(groups)

    @contextmanager
    def _pinned(self, checkpoint: Checkpoint, first: Queries | None = None) -> Iterator[tuple[str, list[Any]]]:
        """A job with a snapshot of every shard, so that long work holds up no write; and the answers to `first`."""
        with self._shards.job(checkpoint) as job:
            try:
                yield job, self._ask({**self._to_all(Count()), **(first or {})}, job)
            except UnavailableError:
                checkpoint()  # That is how the shards answer once the caller has left.
                raise

    def _ask(self, queries: Queries, job: str | None = None) -> list[Any]:
        """Answers from snapshots that all hold the same atomic writes, even those of other front ends."""
        for _ in range(ATTEMPTS):
            with self._shards.lock.hold("read") if len(queries) > 1 else nullcontext():
                known = {n: self._markers.get(n, "") for n in queries}
                markers, answers = self._ask_once(queries, job)
                # Markers stay apart once a node has been restored from a backup. Then it is enough that none changed.
                if markers == known:
                    return list(answers.values())
                # The lowest shard commits first, so the others are usually just behind it.
                if behind := {n: queries[n] for n in queries if markers[n] != markers[min(queries)]}:
                    later_markers, later_answers = self._ask_once(behind, job)
                    markers, answers = markers | later_markers, answers | later_answers
            if len(set(markers.values())) == 1:
                return list(answers.values())
        raise UnavailableError("writes across shards kept overtaking the request; try again shortly")

    def _ask_once(self, queries: Queries, job: str | None) -> tuple[dict[int, str | None], dict[int, Any]]:
        replies = results(self._shards.call("read", {n: [query, job] for n, query in queries.items()}))
        markers, answers = (dict(zip(queries, part, strict=True)) for part in zip(*replies, strict=True))
        self._markers.update(markers)
        return markers, answers

    def _ask_again(self, queries: Queries, job: str, checkpoint: Checkpoint) -> list[Any]:
        checkpoint()
        return results(self._shards.call("read_again", {n: [query, job] for n, query in queries.items()}))

    def _to_all(self, query: Query[Any]) -> dict[int, Query[Any]]:
        return dict.fromkeys(self._shards.numbers, query)


def _within_limit(points: Points) -> Points:
    check_reply_size(reply_size(points))
    return points
