"""Builds a sparse column's inverted index: for each feature, the points that have it."""

import numpy as np

from nearcube.index.column import Arrays
from nearcube.kernels.lanes import LANES
from nearcube.kernels.layout import POSTING_WORK
from nearcube.model.vectors import SparseVectors, split_pairs


def invert(vectors: SparseVectors) -> Arrays:
    """The arrays that `kernels.postings` reads, and the work of a search by them for a query like these vectors."""
    count, (features, values) = len(vectors), split_pairs(vectors.pairs[: vectors.starts[-1]])
    owners = np.repeat(np.arange(count, dtype=np.int32), np.diff(vectors.starts) - 1)
    lengths = np.sqrt(np.bincount(owners, np.square(values, dtype=np.float64), count + LANES))
    shares = (values / np.where(lengths, lengths, 1)[owners]).astype(np.float32)
    # Sorting keys that carry their own place is several times as fast as a stable argsort.
    keys = features.astype(np.uint64) << np.uint64(32) | np.arange(len(features), dtype=np.uint64)
    keys.sort()
    order = keys.astype(np.uint32)
    features = features[order]
    starts = np.flatnonzero(np.diff(features, prepend=-1, append=-1))
    postings = (np.diff(starts).astype(np.float64) ** 2).sum() / count
    return {
        "features": features[starts[:-1]].astype(np.int64),
        "posting_starts": starts,
        "posting_positions": owners[order],
        "posting_values": shares[order],
        "lengths": lengths,
        "postings_work": np.array([(postings + count / 4) * POSTING_WORK]),
    }
