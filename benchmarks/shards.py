"""What sharding costs: a collection on `--ray local` beside one on a single server, on the same cores.

Both servers run for the whole benchmark, in a network namespace, and take turns under load.
"""

import argparse
import statistics
import time
from contextlib import ExitStack
from pathlib import Path

import orjson

from benchmarks import machine
from benchmarks.datasets import Dataset
from benchmarks.markdown import figure, table, times
from benchmarks.networks import NoNetworkError, own_network
from benchmarks.remote import Collection, encoded, nearcube_server
from benchmarks.results import RESULTS, save
from benchmarks.traffic import Request, drive, http_request

K = 10
RECALL = 0.95


def batch_of_all(collection: Collection) -> Request:
    body = {"vectors": [encoded(vector) for vector in collection.data.test], "k": K, "recall": RECALL}
    return Request(http_request(f"{collection.url}/search/batch", body), query=0)


def rate(collection: Collection, requests: list[Request], queries_each: int, connections: int) -> float:
    start = time.perf_counter()
    drive(collection.url, requests, connections=connections).checked()
    return len(requests) * queries_each / (time.perf_counter() - start)


def measure(collection: Collection) -> dict[str, float]:
    batch, singles = batch_of_all(collection), collection.searches(base64=True, k=K, recall=RECALL)
    queries = len(singles)
    return {
        "Batch search, 1 connection, queries/s": rate(collection, [batch] * 8, queries, 1),
        "Batch search, 4 connections, queries/s": rate(collection, [batch] * 16, queries, 4),
        "Single searches, 1 connection, queries/s": rate(collection, singles[:300], 1, 1),
        "Single searches, 64 connections, queries/s": rate(collection, singles * 3, 1, 64),
    }


def delivered_recall(collection: Collection) -> float:
    reply = drive(collection.url, [batch_of_all(collection)], connections=1).checked().replies[0]
    found = ([int(hit["id"]) for hit in result["hits"]] for result in orjson.loads(reply)["results"])
    return statistics.mean(collection.data.query_recall(query, rows, K) for query, rows in enumerate(found))


def compare(data: Dataset, shards: int, rounds: int) -> list[dict[str, float]]:
    """The single server's figures and the cluster's. Rates are medians."""
    with ExitStack() as stack:
        stack.enter_context(own_network())
        options = ([], ["--ray", "local", "--shards", str(shards)])
        both = [stack.enter_context(Collection(stack.enter_context(nearcube_server(each)), data)) for each in options]
        figures = [{"Ingest, points/s": len(data.train) / collection.load()} for collection in both]
        for own, collection in zip(figures, both, strict=True):
            own[f"Recall, {RECALL} asked"] = delivered_recall(collection)
        runs = [[measure(collection) for collection in both] for _ in range(rounds)]
    for own, repeats in zip(figures, zip(*runs, strict=True), strict=True):
        own.update({name: statistics.median(run[name] for run in repeats) for name in repeats[0]})
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, metavar="HDF5")
    parser.add_argument("--shards", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--results", type=Path, default=RESULTS, help="the folder that keeps the measurements")
    options = parser.parse_args()
    machine.unwind_on_sigterm()
    data = Dataset.read(options.file)
    try:
        single, sharded = compare(data, options.shards, options.rounds)
    except NoNetworkError as reason:
        raise SystemExit(str(reason)) from None
    run = {"shards": options.shards, **machine.stamp(), "single": single, "sharded": sharded}
    save(options.results / "shards" / f"{data.name}.json", [run])
    rows = ([name, figure(single[name]), figure(sharded[name]), times(sharded[name] / single[name])] for name in single)
    print(table([data.name, "One server", f"{options.shards} shards", "Ratio"], rows))


if __name__ == "__main__":
    main()
