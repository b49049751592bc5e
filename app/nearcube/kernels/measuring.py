"""Exact distances between chosen vectors, by which a projection is judged."""

from nearcube.kernels.compiler import Doubles, FloatRows, LongRows, Longs, entry
from nearcube.kernels.layout import L2
from nearcube.kernels.memory import advance, pointer
from nearcube.kernels.pairs import sparse_distance
from nearcube.kernels.ranking import exact_distance


@entry
def measure_dense(vectors: FloatRows, couples: LongRows, out: Doubles) -> None:
    first, dim = pointer(vectors), vectors.shape[1]
    for i in range(len(couples)):
        one, other = advance(first, couples[i, 0] * dim), advance(first, couples[i, 1] * dim)
        pointer(out)[i] = exact_distance(L2, one, 0.0, other, dim)


@entry
def measure_sparse(pairs: Longs, starts: Longs, couples: LongRows, out: Doubles) -> None:
    for i in range(len(couples)):
        one, other = advance(pointer(pairs), starts[couples[i, 0]]), advance(pointer(pairs), starts[couples[i, 1]])
        pointer(out)[i] = sparse_distance(L2, one, 0.0, other)
