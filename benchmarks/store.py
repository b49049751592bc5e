"""Nearcube as a store, over HTTP: restarts, filters, searches under writes, churn and memory."""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from benchmarks import machine
from benchmarks.datasets import Dataset
from benchmarks.markdown import figure, table, times
from benchmarks.remote import WRITERS, Collection, batches, call, delivered, encoded, free_port, running
from benchmarks.traffic import Request, drive, http_request

K = 10
CONNECTIONS = 16
SCORED_QUERIES = 300
SEARCH_RATE = 1000
REST_SECONDS = 5
WRITE_RATE, WRITE_BATCH = 5000, 100


def report(what: str, result: str) -> list[str]:
    print(f"{what}: {result}", file=sys.stderr, flush=True)
    return [what, result]


class Store:
    """A data set in a durable server. Each point has a random `tag` from 0 to 999, for the filters."""

    def __init__(self, data: Dataset, folder: str, seconds: float, **environment: str) -> None:
        self.data, self.folder, self.seconds = data, folder, seconds
        self.environment = {"NEARCUBE_API_KEY": "", **environment}
        self.port = free_port()
        self.server = f"http://127.0.0.1:{self.port}"
        self.collection = Collection(self.server, data)
        self.url = self.collection.url
        self.rng = np.random.default_rng(0)
        self.tags = self.rng.permutation(len(data.train)) % 1000

    @contextmanager
    def serving(self, workers: int = 1) -> Iterator[float]:
        """Run the server, and give the seconds from launching it until it was ready."""
        command = [sys.executable, "-m", "nearcube", "serve", "--port", self.port, "--data", self.folder]
        command += ["--workers", workers]
        start = time.perf_counter()
        with running(command, lambda: call("GET", f"{self.server}/readyz"), **self.environment) as process:
            self.process = psutil.Process(process.pid)
            yield time.perf_counter() - start

    def upsert(self, ids: Sequence[int], rows: Sequence[int]) -> Request:
        """A request that stores the vectors and tags of `rows` under `ids`."""
        points = [
            {"id": int(point), "vector": encoded(self.data.train[row]), "metadata": {"tag": int(self.tags[row])}}
            for point, row in zip(ids, rows, strict=True)
        ]
        return Request(http_request(f"{self.url}/points", {"points": points}), "write")

    def write(self, ids: np.ndarray, rows: np.ndarray) -> float:
        """Store many points, and return the seconds until the last was acknowledged."""
        requests = [self.upsert(ids[span], rows[span]) for span in batches(self.data.train[: len(rows)])]
        return drive(self.url, requests, connections=WRITERS).checked().seconds

    def settle(self) -> float:
        start = time.perf_counter()
        while call("GET", self.url)["indexing"]:
            time.sleep(0.1)
        return time.perf_counter() - start

    def speed(
        self, truth: Dataset, rows: Callable[[bytes], list[int]] = Collection.rows, **options
    ) -> tuple[float, float]:
        """Searches a second, and their recall."""
        requests = self.collection.searches(k=K, **options)
        drive(self.url, requests, connections=CONNECTIONS).checked()
        outcome = drive(self.url, itertools.cycle(requests), connections=CONNECTIONS, seconds=self.seconds).checked()
        scored = {query: reply for query, reply in outcome.replies.items() if query < len(truth.test)}
        return outcome.rate(), delivered(truth, replace(outcome, replies=scored), K, rows)

    def batch_speed(self) -> float:
        """Queries a second in large batches, where HTTP hides less of the index's own speed."""
        body = {"vectors": [encoded(query) for query in self.data.test], "k": K, "include": []}
        requests = itertools.repeat(Request(http_request(f"{self.url}/search/batch", body)))
        return drive(self.url, requests, connections=1, seconds=self.seconds).checked().rate() * len(self.data.test)

    def footprint(self, when: str) -> list[str]:
        time.sleep(REST_SECONDS)
        disk = sum(path.stat().st_size for path in Path(self.folder).rglob("*") if path.is_file())
        return report(
            f"resident memory; disk, {when}", f"{self.process.memory_info().rss / 1e6:,.0f} MB; {disk / 1e6:,.0f} MB"
        )


def filters(store: Store, unfiltered: float) -> Iterator[list[str]]:
    data, first = store.data, {"vector": store.data.test[0].tolist(), "filter": {"tag": -1}}
    request = Request(http_request(f"{store.url}/search", first))
    yield report("first filter on a key", f"{drive(store.url, [request], connections=1).checked().seconds:.2f} s")
    for below in (500, 50, 1):
        rows = np.flatnonzero(store.tags < below)
        truth = Dataset.solve(data.name, data.metric, data.train[rows], data.test[:SCORED_QUERIES])
        rate, recall = store.speed(
            truth,
            lambda reply, rows=rows: np.searchsorted(rows, Collection.rows(reply)).tolist(),
            filter={"tag": {"$lt": below}},
        )
        result = f"{figure(rate)}/s, {times(rate / unfiltered)} unfiltered, recall {recall:.3f}"
        yield report(f"filter matching {below / 10:g}%", result)
    novel = [Request(http_request(f"{store.url}/search", first | {"filter": {"tag": tag}})) for tag in range(500)]
    yield report(
        "a new 0.1% filter each time, median",
        f"{drive(store.url, novel, connections=1).checked().milliseconds(50):.2f} ms",
    )


def under_writes(store: Store) -> Iterator[list[str]]:
    """Search at a fixed rate, alone and then while new points arrive. The new points are deleted afterwards."""
    seconds, searches = 5 * store.seconds, itertools.cycle(store.collection.searches(k=K))
    idle = drive(store.url, searches, connections=CONNECTIONS, rate=SEARCH_RATE, seconds=seconds / 2).checked()
    count, writes_a_second = len(store.data.train), WRITE_RATE // WRITE_BATCH
    new_ids = np.arange(count, count + int(seconds * writes_a_second) * WRITE_BATCH).reshape(-1, WRITE_BATCH)
    mixed = []
    for ids in new_ids:
        mixed += [store.upsert(ids, store.rng.integers(count, size=WRITE_BATCH))]
        mixed += itertools.islice(searches, SEARCH_RATE // writes_a_second)
    busy = drive(store.url, mixed, connections=CONNECTIONS, rate=SEARCH_RATE + writes_a_second).checked()
    yield report("search p50; p99, idle", f"{idle.milliseconds(50):.2f} ms; {idle.milliseconds(99):.2f} ms")
    yield report(
        f"search p50; p99, with {figure(busy.rate('write') * WRITE_BATCH)} points a second arriving",
        f"{busy.milliseconds(50):.2f} ms; {busy.milliseconds(99):.2f} ms, "
        f"{times(busy.milliseconds(99) / idle.milliseconds(99))} idle",
    )
    yield report(
        "those writes' p50; p99", f"{busy.milliseconds(50, 'write'):.1f} ms; {busy.milliseconds(99, 'write'):.1f} ms"
    )
    for ids in np.array_split(new_ids.ravel(), len(new_ids) // 50 + 1):
        call("POST", f"{store.url}/points/delete", {"ids": ids.tolist()})


def churn(store: Store, fresh: float, fresh_batches: float) -> Iterator[list[str]]:
    """Give a random half of the ids one another's vectors, so that a fresh index of the result is the first one."""
    row_of = np.arange(len(store.data.train))
    ids = store.rng.permutation(len(row_of))[: len(row_of) // 2]
    row_of[ids] = store.rng.permutation(ids)
    written = store.write(ids, row_of[ids])
    yield report("replacing half: acknowledged; indexed", f"{written:.1f} s; {written + store.settle():.1f} s")
    rate, recall = store.speed(store.data, lambda reply: row_of[Collection.rows(reply)].tolist())
    yield report("search after that", f"{figure(rate)}/s, {times(rate / fresh)} fresh, recall {recall:.3f}")
    rate = store.batch_speed()
    yield report("batch search after that", f"{figure(rate)}/s, {times(rate / fresh_batches)} fresh")


def measure(store: Store) -> Iterator[list[str]]:
    data = store.data
    yield report("raw vectors", f"{data.train.nbytes / 1e6:,.0f} MB")
    with store.serving():
        store.collection.__enter__()
        written = store.write(*[np.arange(len(data.train))] * 2)
        yield report("loading: acknowledged; indexed", f"{written:.1f} s; {written + store.settle():.1f} s")
        store.speed(data)
        yield store.footprint("loaded and searched")
    with store.serving() as seconds:
        yield report("restart until ready", f"{seconds:.1f} s")
        store.settle()
        (rate, recall), batch_rate = store.speed(data), store.batch_speed()
        yield report("search", f"{figure(rate)}/s, recall {recall:.3f}")
        yield report("batch search", f"{figure(batch_rate)}/s")
        yield from filters(store, rate)
        yield from under_writes(store)
        yield from churn(store, rate, batch_rate)
        yield store.footprint("at the end")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, metavar="HDF5")
    parser.add_argument("--seconds", type=float, default=3, help="how long each rate is measured for")
    options = parser.parse_args()
    machine.unwind_on_sigterm()
    data = Dataset.read(options.file)
    with tempfile.TemporaryDirectory() as folder:
        rows = list(measure(Store(data, folder, options.seconds)))
    print(table([f"{data.name}, {len(data.train):,} × {data.train.shape[1]}", machine.stamp()["machine"]], rows))


if __name__ == "__main__":
    main()
