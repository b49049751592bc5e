"""Short ways to use a database in this process."""

import json
import shutil
from contextlib import closing, suppress

import numpy as np

from nearcube.database.local import LocalDatabase
from nearcube.model.filters import parse_filter
from nearcube.model.operations import Delete, Patch, Upsert
from nearcube.model.points import Points
from nearcube.model.queries import Include, Nearest, Scroll, Search
from nearcube.model.vectors import SparseVectors, split_pairs
from nearcube.storage.folder import DataFolder

EVERYTHING = Include(vector=True)


def opened(root):
    return closing(LocalDatabase(DataFolder(root)))


def write(collection, *operations, **options):
    """How many points each operation changed."""
    return [outcome.points for outcome in collection.write(operations, **options).result()]


def upserting(ids, vectors, metadata=None):
    """`metadata` is a list, or one document for all. `vectors` is a matrix, or several by name."""
    ids = list(map(str, ids))
    named = vectors if isinstance(vectors, dict) else {"": np.asarray(vectors, np.float32)}
    return Upsert(Points.of(ids, named, [metadata] * len(ids) if isinstance(metadata, dict) else metadata))


def patching(ids, metadata):
    ids = list(map(str, ids))
    return Patch(Points.of(ids, None, [metadata] * len(ids) if isinstance(metadata, dict) else metadata))


def deleting(ids):
    return Delete(list(map(str, ids)))


def nearest(collection, vector, k=10, where=None, **options):
    """The ids that an exact search finds."""
    search = Search(k, recall=1, filter=parse_filter(where), **options)
    return collection.read(Nearest(np.asarray(vector, np.float32), search)).points.ids


def as_dict(points):
    """By id, each point's vectors by name and its metadata. A sparse vector is a dictionary."""
    vectors = [{} for _ in points.ids]
    for name, column in points.vectors.items():
        sparse = isinstance(column.values, SparseVectors)
        for own, vector in zip(vectors, column.spread(), strict=True):
            if vector is not None and sparse:
                own[name] = dict(zip(*(part.tolist() for part in split_pairs(vector)), strict=True))
            elif vector is not None:
                own[name] = vector.tolist()
    return dict(zip(points.ids, zip(vectors, map(json.loads, points.metadata), strict=True), strict=True))


def contents(collection):
    return as_dict(collection.read(Scroll(limit=10**6, include=EVERYTHING)).points)


def fill_disk(folder):
    """Returns the file that takes the rest of a small disk."""
    with suppress(OSError):
        (folder / "ballast").write_bytes(bytes(8 << 20))
    assert shutil.disk_usage(folder).free == 0
    return folder / "ballast"


def flip_bit(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))
