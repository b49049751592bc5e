"""Time sparse search on TF-IDF of real text, beside an exact SciPy product. One thread; k = 10."""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks import markdown
from benchmarks.datasets import QUERIES, TIE
from benchmarks.machine import stamp
from benchmarks.texts import SETS, definitions, passages, tf_idf
from nearcube import Index

K, RECALL = 10, 0.95
SECONDS = 1.0


def best_products(queries: sparse.csr_array, by_feature: sparse.csr_array) -> list[np.ndarray]:
    """Each query's K largest cosines. The points are kept by feature, so only a query's own lists are read."""
    products = queries @ by_feature
    scores = np.split(products.data, products.indptr[1:-1])
    return [row[np.argpartition(row, -K)[-K:]] if len(row) > K else row for row in scores]


def rate(run: Callable[[object], object], calls: Sequence[object], each: int) -> float:
    """Queries a second, over as many of the calls as fit the time."""
    began = time.perf_counter()
    for done, call in enumerate(calls, 1):
        run(call)
        if (spent := time.perf_counter() - began) > SECONDS or done == len(calls):
            break
    return done * each / spent


def compare(name: str, points: sparse.csr_array, queries: sparse.csr_array) -> list[str]:
    by_feature, index = points.T.tocsr(), Index(points.shape[1], sparse=True)
    began = time.perf_counter()
    index.add(points)
    index.optimize()
    build = time.perf_counter() - began
    singles = [queries[row : row + 1] for row in range(queries.shape[0])]
    batches = [queries[row : row + 50] for row in range(0, queries.shape[0], 50)]

    def product(some: sparse.csr_array) -> list[np.ndarray]:
        return best_products(some, by_feature)

    theirs = max(rate(product, singles, 1), rate(product, batches, 50))
    exact = rate(lambda query: index.search(query, K, 1), singles, 1)
    ours = rate(lambda query: index.search(query, K, RECALL), singles, 1)
    limits = [1 - (row.min() if len(row) == K else 0) for some in batches[:6] for row in product(some)]
    recall = (index.search(queries[:300], K, RECALL)[1] <= np.array(limits)[:, None] + TIE).mean()
    time.sleep(0.6)  # Only searches that probe cells are audited.
    way = "cells" if index.stats().audited_queries else "lists"
    sizes = [f"{points.shape[0]:,}", f"{points.nnz / points.shape[0]:.0f}"]
    figures = map(markdown.figure, (build, theirs, exact, ours))
    return [name, *sizes, *figures, f"{recall:.3f}", way, markdown.times(ours / theirs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the text is fetched into it")
    texts, random = definitions(parser.parse_args().folder), np.random.default_rng(0)
    cases = [(name, name, texts) for name in SETS] + [("edited passages", "trigrams", passages(texts, 16, random))]
    rows = []
    for label, name, corpus in cases:
        matrix = tf_idf(corpus, name)
        queries, points = np.split(random.permutation(matrix.shape[0]), [QUERIES])
        rows.append(compare(label, matrix[np.sort(points)], matrix[queries]))
    speeds = ["SciPy q/s", "q/s at recall 1", f"q/s at {RECALL}"]
    header = ["Set", "Points", "Non-zeros", "Build s", *speeds, "Recall", "Way", "Over SciPy"]
    print(stamp(), markdown.table(header, rows), sep="\n\n")


if __name__ == "__main__":
    main()
