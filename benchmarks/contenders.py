"""The libraries under test, behind one interface. Each is imported only in the process that measures it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np

from benchmarks.datasets import unit
from benchmarks.machine import CORES
from benchmarks.sweep import asked_recall, effort

Search = Callable[[np.ndarray], Any]


class Contender(ABC):
    package: ClassVar[str]
    builds: ClassVar[list[dict[str, Any]]] = [{}]  # Build settings to explore, likeliest first.
    ks: ClassVar[tuple[int, ...]] = (10, 1, 100)
    environment: ClassVar[dict[str, str]] = {}
    first_step, last_step = 12, 36
    approximate = True
    exact = False  # Whether `last_step + 1` is an exact search.
    reranks = False  # Whether the length of a shortlist is a second search setting.
    normalises = False  # Otherwise cosine data is normalised for it, off the clock.
    one_as_matrix = False

    def __init__(self, metric: str) -> None:
        """Load the library. Not timed."""
        self.metric = metric

    def prepare(self, vectors: np.ndarray) -> np.ndarray:
        return unit(vectors) if self.metric == "cosine" and not self.normalises else vectors

    @abstractmethod
    def build(self, points: np.ndarray, **settings: Any) -> None: ...

    @abstractmethod
    def searcher(self, k: int, step: int, shortlist: int, threads: int) -> Search:
        """A function from queries to rows. It is given one query when `threads` is 1, and else a batch."""


class Nearcube(Contender):
    package = "nearcube"
    first_step, last_step = 9, 30
    exact = normalises = True
    cube: ClassVar[dict[str, Any] | None] = None

    def __init__(self, metric):
        from nearcube import Cube, Index
        from nearcube.index import warm_up

        super().__init__(metric)
        self.new_index = partial(Index, metric=metric, cube=self.cube and Cube(**self.cube))
        warm_up(lambda: print("compiling kernels", flush=True))

    def build(self, points):
        self.index = self.new_index(points.shape[1])
        self.index.add(points)
        self.index.optimize()
        self.index.search(points[0], k=10, recall=0.95)

    def searcher(self, k, step, shortlist, threads):
        search, recall = self.index.search, asked_recall(step) if step <= self.last_step else 1.0
        return lambda queries: search(queries, k, recall, threads=threads)[0]


class NearcubeAvx2(Nearcube):
    ks = (10,)
    environment: ClassVar = {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+popcnt,+sse4.1,+sse4.2,+ssse3",
        "OPENBLAS_CORETYPE": "Haswell",
    }


class NearcubeTextbook(Nearcube):
    ks = (10,)
    exact = False
    cube: ClassVar = {"dims": 5, "epsilon": 0.1, "nested": False}


class Hnswlib(Contender):
    package = "hnswlib"
    builds: ClassVar = [
        {"M": 16, "ef_construction": 128},
        {"M": 32, "ef_construction": 200},
        {"M": 12, "ef_construction": 300},
    ]

    def build(self, points, **settings):
        import hnswlib

        self.index = hnswlib.Index("l2" if self.metric == "l2" else "ip", points.shape[1])
        self.index.init_index(len(points), **settings)
        self.index.add_items(points, num_threads=CORES)

    def searcher(self, k, step, shortlist, threads):
        self.index.set_ef(k - 1 + effort(step))
        search = self.index.knn_query
        return lambda queries: search(queries, k, threads)[0]


class Faiss(Contender):
    package = "faiss-cpu"
    one_as_matrix = True

    def __init__(self, metric):
        import faiss

        super().__init__(metric)
        self.faiss = faiss
        self.kind = faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT

    def searcher(self, k, step, shortlist, threads):
        self.faiss.omp_set_num_threads(threads)
        search = self.index.search
        return lambda queries: search(queries, k)[1]


class FaissFlat(Faiss):
    ks = (10,)
    approximate, exact = False, True

    def build(self, points):
        self.index = self.faiss.IndexFlat(points.shape[1], self.kind)
        self.index.add(points)


class FaissHnsw(Faiss):
    builds: ClassVar = Hnswlib.builds

    def build(self, points, M, ef_construction):
        self.index = self.faiss.IndexHNSWFlat(points.shape[1], M, self.kind)
        self.index.hnsw.efConstruction = ef_construction
        self.index.add(points)

    def searcher(self, k, step, shortlist, threads):
        self.index.hnsw.efSearch = k - 1 + effort(step)
        return super().searcher(k, step, shortlist, threads)


def partitions(points: np.ndarray, per_root: float) -> int:
    return round(per_root * math.sqrt(len(points)))


class FaissFastScan(Faiss):
    builds: ClassVar = [
        {"lists_per_root": 1, "dims_per_code": 2},
        {"lists_per_root": 2, "dims_per_code": 4},
        {"lists_per_root": 4, "dims_per_code": 2},
    ]
    reranks = True
    last_step = 27

    def build(self, points, lists_per_root, dims_per_code):
        dim = points.shape[1]
        codes = next(count for count in range(dim // dims_per_code, dim + 1) if count and dim % count == 0)
        recipe = f"IVF{partitions(points, lists_per_root)},PQ{codes}x4fs,RFlat"
        self.index = self.faiss.index_factory(dim, recipe, self.kind)
        self.lists = self.faiss.extract_index_ivf(self.index)
        self.lists.cp.max_points_per_centroid = 100
        self.index.train(points)
        self.index.add(points)

    def searcher(self, k, step, shortlist, threads):
        self.lists.nprobe, self.index.k_factor = effort(step), shortlist / k
        return super().searcher(k, step, shortlist, threads)


class Scann(Contender):
    package = "scann"
    builds: ClassVar = [
        {"leaves_per_root": 2, "dims_per_block": 2, "soar": False},
        {"leaves_per_root": 1, "dims_per_block": 4, "soar": False},
        {"leaves_per_root": 2, "dims_per_block": 4, "soar": True},
    ]
    reranks = True
    last_step = 27

    def __init__(self, metric):
        from scann.scann_ops.py import scann_ops_pybind

        super().__init__(metric)
        self.builder = scann_ops_pybind.builder

    def build(self, points, leaves_per_root, dims_per_block, soar):
        products = self.metric != "l2"  # ScaNN has SOAR and anisotropic codes for inner products only.
        # The threshold is stated for unit vectors.
        threshold = 0.2 * float(np.median(np.linalg.norm(points[::100], axis=1))) if products else math.nan
        self.leaves = partitions(points, leaves_per_root)
        builder = self.builder(points, 10, "dot_product" if products else "squared_l2").set_n_training_threads(CORES)
        builder.tree(
            self.leaves,
            1,
            training_sample_size=100 * self.leaves,
            spherical=self.metric == "cosine",
            quantize_centroids=True,
            soar_lambda=1.5 if soar and products else None,
        )
        self.index = builder.score_ah(dims_per_block, anisotropic_quantization_threshold=threshold).reorder(1).build()
        self.index.set_num_threads(CORES)

    def searcher(self, k, step, shortlist, threads):
        search = self.index.search if threads == 1 else self.index.search_batched_parallel
        leaves = min(effort(step), self.leaves)
        return lambda queries: search(queries, k, shortlist, leaves)[0]


class Lorann(Contender):
    package = "lorann"
    builds: ClassVar = [
        {"clusters_per_root": 2, "global_dim": 128, "rank": 32},
        {"clusters_per_root": 2, "global_dim": 256, "rank": 32},
        {"clusters_per_root": 4, "global_dim": 384, "rank": 64},
    ]
    reranks = True
    last_step = 27

    def build(self, points, clusters_per_root, global_dim, rank):
        import lorann

        self.clusters = partitions(points, clusters_per_root)
        self.index = lorann.LorannIndex(
            points,
            self.clusters,
            global_dim if global_dim < points.shape[1] else None,
            rank=rank,
            distance=lorann.L2 if self.metric == "l2" else lorann.IP,
            copy=True,
        )
        self.index.build(n_threads=CORES)

    def searcher(self, k, step, shortlist, threads):
        search, clusters = self.index.search, min(effort(step), self.clusters)
        return lambda queries: search(queries, k, clusters, shortlist, False, threads)


class SymphonyQg(Contender):
    package = "rabitqlib"
    builds: ClassVar = [
        {"max_degree": 32, "nbits": 32},
        {"max_degree": 32, "nbits": 8},
        {"max_degree": 64, "nbits": 32},
    ]
    one_as_matrix = True

    def build(self, points, **settings):
        import rabitqlib

        self.index = rabitqlib.SymqgIndex(points.shape[1], metric="ip" if self.metric == "dot" else "l2", **settings)
        self.index.add(points, num_threads=CORES)

    def searcher(self, k, step, shortlist, threads):
        search, breadth = self.index.search, k - 1 + effort(step)
        return lambda queries: search(queries, k, breadth, num_threads=threads)[0]


CONTENDERS: dict[str, type[Contender]] = {
    "nearcube": Nearcube,
    "nearcube-avx2": NearcubeAvx2,
    "nearcube-textbook": NearcubeTextbook,
    "hnswlib": Hnswlib,
    "faiss-hnsw": FaissHnsw,
    "faiss-fastscan": FaissFastScan,
    "faiss-flat": FaissFlat,
    "scann": Scann,
    "lorann": Lorann,
    "symphonyqg": SymphonyQg,
}
