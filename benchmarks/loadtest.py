"""Load a Nearcube server with searches and writes for a bounded time.

The test makes a collection of its own and deletes it afterwards. The key, if any, is read from NEARCUBE_API_KEY.
"""

import argparse
import math
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, cycle
from pathlib import Path

import httpx
import numpy as np

from benchmarks.datasets import DEPTH, Dataset, synthetic
from benchmarks.markdown import figure, table
from benchmarks.remote import Collection, delivered
from benchmarks.traffic import Outcome, Request, drive


def within(kind: type, low: float, high: float):
    def parse(text: str) -> float:
        if not low <= (value := kind(text)) <= high:
            raise argparse.ArgumentTypeError(f"should be from {low:,} to {high:,}, not {text}")
        return value

    parse.__name__ = kind.__name__  # argparse names the type in its own message.
    return parse


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("url", nargs="?", default="http://127.0.0.1:8000", help="the server")
    add("--seconds", type=within(float, 0.1, 3600), default=10, help="how long to send for")
    add("--connections", type=within(int, 1, 1000), default=16, help="requests in flight, at most")
    add("--rate", type=within(float, 0.1, 1_000_000), help="requests a second; without it, as fast as replies come")
    add("--writes", type=within(float, 0, 1), default=0.05, help="the share of requests that are upserts")
    add("--write-size", type=within(int, 1, 1000), default=1, help="points in each upsert")
    add("-k", type=within(int, 1, DEPTH), default=10, help="hits in each search")
    add("--recall", type=within(float, 0.01, 1), default=0.98, help="the recall to ask for")
    add("--base64", action="store_true", help="send queries as base64, not as lists of numbers")
    add("--data", type=Path, metavar="HDF5", help="an ann-benchmarks file, in place of synthetic points")
    add("--points", type=within(int, DEPTH, 10_000_000), default=50_000, help="how many synthetic points")
    add("--dim", type=within(int, 1, 16_384), default=384, help="their dimension")
    return parser.parse_args(arguments)


def mixture(collection: Collection, options: argparse.Namespace) -> Iterator[Request]:
    """Searches with writes spread evenly among them. A write replaces points' metadata and sends their vectors
    unchanged, so the exact answers hold throughout."""
    searches = cycle(collection.searches(base64=options.base64, k=options.k, recall=options.recall))
    stored, size = len(collection.data.train), options.write_size
    order = np.random.default_rng(0).permutation(stored)[:50_000].tolist()
    groups = [order[first : first + size] for first in range(0, len(order), size)]
    writes = cycle([collection.upsert(rows, metadata={"edition": edition}) for edition in (1, 2) for rows in groups])
    share = options.writes
    return (next(writes if math.floor((n + 1) * share) > math.floor(n * share) else searches) for n in count())


def summary(outcome: Outcome) -> str:
    rows = [
        [
            kind,
            f"{len(outcome.latencies.get(kind, ())):,}",
            figure(outcome.rate(kind)),
            *(figure(outcome.milliseconds(percentile, kind)) for percentile in (50, 99)),
            ", ".join(f"{n:,} × {error}" for error, n in Counter(outcome.errors.get(kind, ())).items()) or "0",
        ]
        for kind in sorted({*outcome.latencies, *outcome.errors})
    ]
    return table(["", "answered", "a second", "p50 ms", "p99 ms", "errors"], rows)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    try:
        if options.data:
            data = Dataset.read(options.data)
        else:
            data = Dataset.solve("synthetic", "cosine", *synthetic(options.points, options.dim))
        with Collection(options.url, data, os.environ.get("NEARCUBE_API_KEY")) as collection:
            print(f"Loaded {len(data.train):,} {data.name} points in {collection.load():.1f} s.\n", flush=True)
            outcome = drive(
                options.url,
                mixture(collection, options),
                connections=options.connections,
                seconds=options.seconds,
                rate=options.rate,
            )
            print(summary(outcome), end="\n\n")
            if outcome.replies:
                print(f"Recall: {delivered(data, outcome, options.k):.4f} measured, {options.recall} asked for.")
            advice = " It may be the limit: run several copies." if outcome.busy > 0.8 else ""
            print(f"The load generator used {outcome.busy:.0%} of a core.{advice}")
    except (OSError, RuntimeError, httpx.TransportError) as error:
        print(f"The load test of {options.url} stopped: {error}", file=sys.stderr)
        return 2
    return 1 if outcome.errors else 0


if __name__ == "__main__":
    sys.exit(main())
