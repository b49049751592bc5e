"""A collection whose points are spread over shards: each request goes to the shards that it needs, or fails."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future, wait
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from nearcube.cluster import merging
from nearcube.cluster.duplicates import Groups, pairings, united
from nearcube.cluster.layout import Layout, positions_by_shard, shard_of
from nearcube.cluster.links import Calls, Link, call_each, change_each, results
from nearcube.cluster.sharing import Shuttle, Turns
from nearcube.collection.checks import BYTES_PER_NUMBER, check_batch, check_hit_count, check_reply_size
from nearcube.collection.collection import QUICK_HITS, no_such_point
from nearcube.collection.records import Hits, HitTable, Include, Points, Search, Vectors
from nearcube.errors import InvalidInputError, NearcubeError, NotFoundError, PartialWriteError
from nearcube.index import Placement, check_vectors
from nearcube.index.picture import Picture
from nearcube.model.filters import Filter
from nearcube.model.metadata import Metadata
from nearcube.model.vectors import SparseVectors, stacked

# For each shard that is needed, the name of a method of `Collection` and its arguments.
Requests = Mapping[int, tuple[Any, ...]]

# A batch goes in pieces, between which writes get their turn.
QUERIES_PER_TRIP = 2000
CHECKPOINT_SECONDS = 0.1


class ShardedCollection:
    def __init__(self, layout: Layout, links: Sequence[Link], background: Executor) -> None:
        self.layout = layout
        self.settings = layout.settings
        self.deleted = False
        self._links = links
        self._count = len(links)
        self._background = background
        self._turns = Turns()
        self._shuttle = Shuttle(lambda vectors, search: self._search_all(stacked(vectors), search).split())

    def __len__(self) -> int:
        return sum(self._read(self._to_all("__len__")))

    def describe(self) -> dict[str, Any]:
        return merging.description(self._read(self._to_all("describe")))

    def hash(self, vector: Vectors) -> Placement:
        """Each shard fits its own cubes. These are the first one's."""
        placement: Placement = self._read({0: ("hash", vector)})[0]
        return placement

    def inspect(self, vector: Vectors | None, point_id: str | None, search: Search, points: int) -> Picture:
        """Of one shard, which is a fair sample of the whole: the one that holds the point, or else the first."""
        shard = 0 if point_id is None else shard_of(point_id, self._count)
        picture: Picture = self._read({shard: ("inspect", vector, point_id, search, points)})[0]
        return picture

    def upsert(self, ids: Sequence[str], vectors: Vectors, metadata: Sequence[Metadata | None]) -> Future[int]:
        batch = check_batch(self.settings, ids, vectors, metadata)
        return self._write_counted(batch.ids, lambda positions: ("write", batch.take(positions)))

    def patch(self, point_id: str, patch: Metadata) -> Future[Metadata]:
        requests = {shard_of(point_id, self._count): ("patch", point_id, patch)}
        return self._background.submit(lambda: self._write(requests)[0])

    def delete(self, ids: Sequence[str]) -> Future[int]:
        return self._write_counted(ids, lambda positions: ("delete", [ids[i] for i in positions]))

    def delete_matching(self, tree: Filter) -> int:
        return sum(self._write(self._to_all("delete_matching", tree)))

    def get(self, ids: Sequence[str], include: Include) -> Points:
        wanted = positions_by_shard(ids, self._count) or {0: []}
        points = merging.joined(self._read({n: ("get", [ids[i] for i in wanted[n]], include) for n in wanted}))
        places = {point_id: place for place, point_id in enumerate(merging.plain_ids(points.ids))}
        return self._within_limit(merging.picked(points, [places[each] for each in ids if each in places]), include)

    def page(self, after: str, limit: int, tree: Filter | None, include: Include) -> tuple[Points, str | None]:
        points, last = merging.first_page(self._read(self._to_all("page", after, limit, tree, include)), limit)
        return self._within_limit(points, include), last

    def search_quickly(self, vector: Vectors, search: Search) -> None:
        return None

    def search(self, vector: Vectors, search: Search) -> Hits:
        # Checked first, so that a bad query fails alone.
        matrix = check_vectors(vector, self.settings.dim, self.settings.metric)
        if search.k <= QUICK_HITS:
            try:
                return self._shuttle.search(matrix, search)
            except InvalidInputError:
                pass  # Together, the replies passed the limit on their size.
        return self.search_batch(matrix, search).split()[0]

    def search_near(self, point_id: str, search: Search) -> Hits:
        owner = shard_of(point_id, self._count)
        with self._read_turn(self._count):
            [point] = results(self._call({owner: ("get", [point_id], Include(metadata=False, vector=True))}))
            if not point.ids:
                raise no_such_point(point_id)
            requests = {**self._to_all("search", point.vectors[0], search), owner: ("search_near", point_id, search)}
            answers: list[Hits] = results(self._call(requests))
        table = merging.nearest([HitTable(hits.points, hits.distances[None]) for hits in answers], search.k)
        self._within_limit(table.points, search.include)
        return table.split()[0]

    def search_batch(self, vectors: Vectors, search: Search) -> HitTable:
        check_hit_count(len(vectors), search.k)
        vectors = check_vectors(vectors, self.settings.dim, self.settings.metric)
        tables = []
        points = label_bytes = 0
        for start in range(0, len(vectors), QUERIES_PER_TRIP):
            table = self._search_all(vectors[start : start + QUERIES_PER_TRIP], search)
            points, label_bytes = points + len(table.points.ids), label_bytes + _label_bytes(table.points)
            check_reply_size(self.settings, points, search.include, label_bytes)
            tables.append(table)
        return merging.end_to_end(tables)

    def duplicates(self, radius: float, recall: float, tree: Filter | None, checkpoint: Callable[[], None]) -> Groups:
        len(self)  # Starts any shard that has stopped, or fails before the work begins.
        job, shards, groups = secrets.token_hex(8), self.layout.shards, []
        rounds: list[Sequence[tuple[int, int | None]]] = list(pairings(self._count))
        for pairs in rounds or [[(0, None)]]:
            calls = [
                (self._links[n], ("join", job, shards[n].key, None if m is None else shards[m], radius, recall, tree))
                for n, m in pairs
            ]
            joining = self._background.submit(call_each, calls)
            try:
                while not wait([joining], CHECKPOINT_SECONDS).done:
                    checkpoint()
            except NearcubeError:
                call_each([(link, ("abandon", job)) for link, _ in calls], patience=1)
                raise
            groups += [group for found in results(self._unless_deleted(joining.result())) for group in found]
        return united(groups)

    def _search_all(self, vectors: Vectors, search: Search) -> HitTable:
        return merging.nearest(self._read(self._to_all("search_batch", vectors, search)), search.k)

    def _within_limit(self, points: Points, include: Include) -> Points:
        check_reply_size(self.settings, len(points.ids), include, _label_bytes(points))
        return points

    def _to_all(self, *request: Any) -> Requests:
        return dict.fromkeys(range(self._count), request)

    def _read(self, requests: Requests) -> list[Any]:
        with self._read_turn(len(requests)):
            return results(self._call(requests))

    def _write_counted(self, ids: Sequence[str], request: Callable[[list[int]], tuple[Any, ...]]) -> Future[int]:
        def write() -> int:
            return sum(self._write({n: request(places) for n, places in positions_by_shard(ids, self._count).items()}))

        return self._background.submit(write)

    def _write(self, requests: Requests) -> list[Any]:
        if len(requests) < 2:
            return results(self._call(requests, change_each))
        # A shard that is down is waited for before the turn, which would hold reads up.
        results(self._call({shard: ("__len__",) for shard in requests if not self._links[shard].is_up}))
        with self._turns.take("write"):
            outcomes = self._call(requests, change_each)
        failures = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        if failures and (len(failures) < len(outcomes) or any(isinstance(f, PartialWriteError) for f in failures)):
            cause = failures[0] if isinstance(failures[0], NearcubeError) else "a shard failed"
            done = f"{len(outcomes) - len(failures)} of its {len(outcomes)} shards confirmed it"
            raise PartialWriteError(f"{cause}. The write may be partly applied ({done})") from failures[0]
        return results(outcomes)

    def _read_turn(self, shards: int) -> AbstractContextManager[None]:
        return self._turns.take("read") if shards > 1 else nullcontext()

    def _call(self, requests: Requests, send: Callable[[Calls], list[Any]] = call_each) -> list[Any]:
        shards = self.layout.shards
        calls = [(self._links[n], ("on_shard", shards[n].key, *request)) for n, request in requests.items()]
        return self._unless_deleted(send(calls))

    def _unless_deleted(self, outcomes: list[Any]) -> list[Any]:
        if self.deleted:  # Every front end is told before the shards go.
            raise NotFoundError("the collection has been deleted")
        return outcomes


def _label_bytes(points: Points) -> int:
    sparse = points.vectors.pairs.nbytes // 4 * BYTES_PER_NUMBER if isinstance(points.vectors, SparseVectors) else 0
    return sparse + sum(map(len, points.ids)) + sum(map(len, points.metadata or ()))
