"""How Nearcube's time and memory grow with the number of points.

Each size is a random sample of a real set, and past that set's size a synthetic one of the same dimension.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import machine
from benchmarks.datasets import Dataset, synthetic
from benchmarks.measure import Job
from benchmarks.results import RESULTS, load, save
from benchmarks.tables import growth_table

# Exact answers for ten million points are slow to find.
QUERIES = 500


def sample(real: Dataset, size: int, made_up: bool) -> Dataset:
    if made_up:
        points, queries = synthetic(size, real.train.shape[1])
    else:
        rows = np.sort(np.random.default_rng(0).choice(len(real.train), size, replace=False))
        points, queries = real.train[rows], real.test
    return Dataset.solve(real.name, real.metric, points, queries[:QUERIES])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, metavar="HDF5")
    parser.add_argument("--sizes", nargs="+", type=int, default=[10_000, 100_000, 1_000_000, 10_000_000])
    parser.add_argument("--results", type=Path, default=RESULTS, help="the folder that keeps the measurements")
    options = parser.parse_args()
    machine.unwind_on_sigterm()
    real, file = Dataset.read(options.file), options.results / "growth.json"
    runs = {(run["data"], run["size"]): run for run in load(file)}
    for size in options.sizes:
        # At the real set's full size both kinds are run, to show how much easier or harder the synthetic one is.
        for name in [real.name] * (size <= len(real.train)) + ["synthetic"] * (size >= len(real.train)):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "sample.hdf5"
                sample(real, size, name == "synthetic").write(path)
                result = Job(str(path), "nearcube", ks=[10], exact=False).run()
            runs[name, size] = {"data": name, "size": size, "dim": real.train.shape[1], **machine.stamp(), **result}
            save(file, [runs[key] for key in sorted(runs)])
    print(growth_table(options.results))


if __name__ == "__main__":
    main()
