"""This checkout's server beside another's, in turns: ingest, restart, search, and light requests beside heavy ones."""

import argparse
import itertools
import socket
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks import machine
from benchmarks.datasets import Dataset
from benchmarks.markdown import figure, table, times
from benchmarks.remote import call, delivered, encoded
from benchmarks.store import CONNECTIONS, K, Store
from benchmarks.traffic import Request, drive, http_request

# Each rate is measured so many times a round, for so long.
TURNS, SECONDS = 4, 0.3
Figure = tuple[str, float]


def searches(store: Store) -> Iterator[Figure]:
    for name, connections, options in [
        ("JSON searches/s", CONNECTIONS, {}),
        ("Base64 searches/s", CONNECTIONS, {"base64": True}),
        ("Base64 searches/s, one connection", 1, {"base64": True}),
        ("Base64 searches/s, filter matching 5%", CONNECTIONS, {"base64": True, "filter": {"tag": {"$lt": 50}}}),
    ]:
        requests = store.collection.searches(k=K, **options)
        first = drive(store.url, requests, connections=connections).checked()
        if not options:
            yield "Recall, %", 100 * delivered(store.data, first, K)
        endless = itertools.cycle(requests)
        for _ in range(TURNS):
            yield name, drive(store.url, endless, connections=connections, seconds=store.seconds).checked().rate()
    for _ in range(TURNS):
        yield "Batch queries/s", store.batch_speed()


def beside_heavy_requests(store: Store) -> Iterator[Figure]:
    data, light = store.data, store.collection.searches(base64=True, k=K)
    vectors = [encoded(vector) for vector in itertools.islice(itertools.cycle(data.test), 10_000)]
    numbers = np.random.default_rng(0).normal(size=(10_000, 525)).round(8)
    other = f"{store.server}/v1/collections/other"
    call("PUT", other, {"dim": numbers.shape[1]})
    points = [{"id": n, "vector": vector.tolist()} for n, vector in enumerate(numbers)]
    upsert = Request(http_request(f"{other}/points", {"points": points}))
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(drive, other, [upsert], connections=1)
        meanwhile = itertools.takewhile(lambda _: not writing.done(), itertools.cycle(light))
        outcome = drive(store.url, meanwhile, connections=1).checked()
    yield f"JSON upsert of {len(upsert.payload) >> 20} MiB, ms", 1000 * writing.result().checked().seconds
    yield "Slowest search meanwhile, ms", outcome.milliseconds(100)

    batch = http_request(f"{store.url}/search/batch", {"vectors": vectors, "recall": 1})
    with ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(socket.create_connection(("127.0.0.1", store.port))).sendall(batch)
        time.sleep(1)
    get = Request(http_request(f"{store.url}/points/get", {"ids": [0]}))
    waited = drive(store.url, [get], connections=1).checked().seconds
    store.process.kill()  # A server that does not end such work would take minutes to stop.
    yield "A get after eight exact batches were abandoned, ms", 1000 * waited


def measure(data: Dataset, source: Path, heavy: bool) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        store = Store(data, folder, SECONDS, PYTHONPATH=str(source / "app"))
        with store.serving():
            call("PUT", store.url, {"dim": data.train.shape[1], "metric": data.metric})
            written = store.write(*[np.arange(len(data.train))] * 2)
            yield "Ingest until indexed, ms", 1000 * (written + store.settle())
            yield "Ingest until acknowledged, ms", 1000 * written
        with store.serving() as ready:
            first = drive(store.url, store.collection.searches(k=K)[:1], connections=1).checked()
            yield "Restart until the first answer, ms", 1000 * (ready + first.seconds)
            yield from searches(store)
            if heavy:
                yield from beside_heavy_requests(store)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, metavar="HDF5")
    parser.add_argument("other", type=Path, metavar="CHECKOUT")
    parser.add_argument("--rounds", type=int, default=3, help="how many times each server is loaded and restarted")
    parser.add_argument("--heavy", action="store_true", help="also time light requests beside heavy ones")
    options = parser.parse_args()
    machine.unwind_on_sigterm()
    data, sources = Dataset.read(options.file), [options.other.absolute(), Path(__file__).parents[1]]
    samples: dict[str, list[tuple[float, float]]] = {}
    for _ in range(options.rounds):
        # The two advance in step, so that each pair of figures is taken under the same conditions.
        for (name, other), (_, own) in zip(*(measure(data, each, options.heavy) for each in sources), strict=True):
            samples.setdefault(name, []).append((other, own))
    rows = []
    for name, pairs in samples.items():
        medians = [figure(statistics.median(side)) for side in zip(*pairs, strict=True)]
        rows.append([name, *medians, times(statistics.median(own / other for other, own in pairs))])
    print(table([f"{data.name}, {machine.stamp()['machine']}", options.other.name, "This checkout", "Ratio"], rows))


if __name__ == "__main__":
    main()
