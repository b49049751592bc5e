"""Load each set over HTTP, and check that its queries get the recall they ask for."""

import argparse
import os
import sys
from contextlib import nullcontext
from pathlib import Path

from benchmarks import machine
from benchmarks.datasets import Dataset
from benchmarks.remote import Collection, delivered, nearcube_server
from benchmarks.results import RESULTS, save
from benchmarks.tables import promise_table
from benchmarks.traffic import drive

# The least mean recall that keeps the promise.
PROMISED = {0.9: 0.89, 0.98: 0.97, 1: 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="HDF5")
    parser.add_argument("--url", help="a running server (key in NEARCUBE_API_KEY); by default one is started")
    parser.add_argument("--results", type=Path, default=RESULTS, help="the folder that keeps the measurements")
    options = parser.parse_args()
    machine.unwind_on_sigterm()
    broken = []
    with nullcontext(options.url) if options.url else nearcube_server() as url:
        for data in map(Dataset.read, options.files):
            with Collection(url, data, os.environ.get("NEARCUBE_API_KEY")) as collection:
                run = {**machine.stamp(), "ingest_seconds": collection.load(), "delivered": {}}
                for asked, least in PROMISED.items():
                    outcome = drive(url, collection.searches(k=10, recall=asked), connections=4).checked()
                    run["delivered"][asked] = recall = delivered(data, outcome, 10)
                    if recall < least:
                        broken.append(f"{data.name} got {recall:.4f} when it asked for {asked}")
            save(options.results / "promise" / f"{data.name}.json", [run])
    print(promise_table(options.results, [path.stem for path in options.files]))
    sys.exit("\n".join(broken) or None)


if __name__ == "__main__":
    main()
