"""Made the zip files beside it, when run with commit fe06811 on the path. `stored` says what they hold."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

SETTINGS = {
    "songs": {"dim": 4, "metric": "l2", "cube": {"seed": 7}},
    "terms": {"dim": 1000, "metric": "dot", "sparse": True},
    "empty": {"dim": 2},
}


def song(n):
    return [n % 7, n % 11 / 4, -(n % 13), n], {"n": n, "tags": ["é", "a\nb"][: n % 3], "big": 2**70 + n}


def stored():
    """By collection and id, each point's vector and metadata."""
    songs = {str(n): song(n) for n in range(300) if n % 10} | {"7": song(1007), 'odd "id"\0/é': song(2000)}
    songs["11"] = song(11)[0], {"n": 11, "big": 2**70 + 11, "patched": True}
    terms = {f"t{n}": ({n: 0.5, 999 - n: n + 1.0}, {}) for n in range(20)}
    return {"songs": songs, "terms": terms, "empty": {}}


def make(root, target):
    import numpy as np
    from nearcube.collection.catalog import Catalog
    from nearcube.collection.records import Settings
    from nearcube.projection.inputs import as_sparse

    from nearcube.storage.backup import back_up
    from nearcube.storage.folder import DataFolder

    def upsert(collection, points):
        vectors, metadata = zip(*points.values(), strict=True)
        if collection.settings.sparse:
            vectors = as_sparse([{"indices": list(each), "values": list(each.values())} for each in vectors], 1000)
        collection.upsert(list(points), vectors if collection.settings.sparse else np.array(vectors), metadata).result()

    catalog = Catalog(DataFolder(root))
    catalog.load()
    for name, settings in SETTINGS.items():
        catalog.create(name, Settings.from_dict({"cube": {}, **settings}))
    songs = catalog.get("songs")
    upsert(songs, {str(n): song(n) for n in range(300)})
    songs.optimize()
    songs.delete([str(n) for n in range(0, 300, 10)]).result()
    upsert(songs, {"7": song(1007), 'odd "id"\0/é': song(2000)})
    songs.patch("11", {"tags": None, "patched": True}).result()
    upsert(catalog.get("terms"), stored()["terms"])
    back_up(root, target / "backup.zip")
    # Taken as a kill would leave it, with the last commits in the WAL.
    shutil.make_archive(target / "folder", "zip", root)
    os._exit(0)


if __name__ == "__main__":
    make(Path(tempfile.mkdtemp()), Path(sys.argv[1]))
