"""Time projections beside scikit-learn's, from nothing to the projected float32 vectors."""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.metrics import euclidean_distances
from sklearn.random_projection import GaussianRandomProjection, SparseRandomProjection

from benchmarks import markdown
from benchmarks.datasets import Dataset
from benchmarks.machine import stamp
from benchmarks.texts import definitions, tf_idf
from nearcube.projection import project

DIM = 256
# Its default map, very sparse, has no equal here: it is set against the kind that suits the input.
THEIRS = {
    "gaussian": GaussianRandomProjection,
    "rademacher": partial(SparseRandomProjection, density=1, dense_output=True),
    "achlioptas": partial(SparseRandomProjection, density=1 / 3, dense_output=True),
    "default": partial(SparseRandomProjection, dense_output=True),
}


def measure(run: Callable[[], np.ndarray], vectors) -> tuple[float, float, float]:
    """The best time of the runs that fit in a second or two, the peak megabytes, and the worst distortion."""
    times: list[float] = []
    while sum(times) < 1.5 and len(times) < 25:
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    tracemalloc.start()
    images = run()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    before = euclidean_distances(vectors[:1000].astype(np.float64), squared=True)[np.triu_indices(1000, 1)]
    apart = before > 1e-9
    return min(times), peak, abs(pdist(images[:1000], "sqeuclidean")[apart] / before[apart] - 1).max()


def compare(vectors, against_default: str) -> str:
    rows = []
    for name, make in THEIRS.items():
        kind = against_default if name == "default" else name
        ours = measure(partial(project, vectors, DIM, kind), vectors)
        theirs = measure(partial(make(DIM, random_state=0).fit_transform, vectors), vectors)
        label = f"{kind}, against its default" if name == "default" else kind
        pairs = [f"{markdown.figure(a)} / {markdown.figure(b)}" for a, b in zip(ours, theirs, strict=True)]
        rows.append([label, markdown.times(theirs[0] / ours[0]), *pairs])
    return markdown.table(["Kind", "Speed-up", "Seconds", "Peak MB", "Worst distortion"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds fashion.hdf5; the text is fetched into it")
    folder = parser.parse_args().folder
    dense, texts = Dataset.read(folder / "fashion.hdf5").train[:20_000], tf_idf(definitions(folder), "word-pairs")
    project(dense[:1], DIM)
    tables = {
        "Dense: {:,} × {:,}".format(*dense.shape): compare(dense, "hadamard"),
        "Sparse: {:,} × {:,}".format(*texts.shape): compare(texts, "rademacher"),
    }
    print(stamp(), "Each cell is Nearcube / scikit-learn.", markdown.sections(tables), sep="\n\n")


if __name__ == "__main__":
    main()
