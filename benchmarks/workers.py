"""What more workers cost in memory, and what they add in throughput, on one data folder."""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import machine
from benchmarks.datasets import Dataset
from benchmarks.markdown import table
from benchmarks.remote import call, delivered
from benchmarks.store import CONNECTIONS, REST_SECONDS, K, Store
from benchmarks.traffic import drive

ROUNDS = 3


def proportional_megabytes(server: psutil.Process) -> float:
    """All the server's processes together. A page that several map is counted once."""
    return sum(process.memory_full_info().pss for process in [server, *server.children(recursive=True)]) / 1e6


def search(store: Store, **options) -> tuple[float, float, float]:
    """The median of a few rates, the recall, and the share of a core that the load generator took."""
    requests = store.collection.searches(k=K, **options)
    drive(store.url, requests, connections=CONNECTIONS).checked()
    outcomes = [
        drive(store.url, itertools.cycle(requests), connections=CONNECTIONS, seconds=store.seconds).checked()
        for _ in range(ROUNDS)
    ]
    median = statistics.median(outcome.rate() for outcome in outcomes)
    return median, delivered(store.data, outcomes[-1], K), statistics.mean(outcome.busy for outcome in outcomes)


def measure(data: Dataset, workers: int, seconds: float) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        store = Store(data, folder, seconds)
        with store.serving(workers):
            call("PUT", store.url, {"dim": data.train.shape[1], "metric": data.metric})
            loading = store.collection.load()
            rate, recall, busy = search(store)
            base64_rate = search(store, base64=True)[0]
            time.sleep(REST_SECONDS)
            megabytes = proportional_megabytes(store.process)
    figures = [f"{loading:.1f} s", f"{rate:,.0f}", f"{base64_rate:,.0f}", f"{recall:.3f}", f"{busy:.0%}"]
    return [str(workers), f"{megabytes:,.0f} MB", *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=2.0, help="for each of the rates that a median is taken of")
    options = parser.parse_args()
    machine.unwind_on_sigterm()
    data = Dataset.read(options.dataset)
    head = ["Workers", "Memory", "Loaded and indexed", "JSON searches a second", "Base64", "Recall", "Generator's core"]
    print(table(head, [measure(data, workers, options.seconds) for workers in options.workers]))


if __name__ == "__main__":
    main()
