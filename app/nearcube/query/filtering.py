"""A filter as a search sees it: a subset of one snapshot's rows."""

from nearcube.index.column import ColumnReader
from nearcube.index.subset import Selection, Subset
from nearcube.model.filters import Filter
from nearcube.model.queries import Checkpoint
from nearcube.shard.matching import FILTERS_KEPT, matches, work_to_match
from nearcube.shard.snapshot import Snapshot


class FilterSubset(Subset):
    """The segments remember what a filter matched, so a later snapshot redoes only what has changed."""

    def __init__(self, snapshot: Snapshot, tree: Filter, name: str) -> None:
        self._tree, self._name = tree, name
        self._readers = {reader.columns[name].column: reader for reader in snapshot.readers if name in reader.columns}
        self._prepared = False

    def prepare(self, checkpoint: Checkpoint) -> "FilterSubset":
        """Do the part that may take long, and can be ended."""
        if not self._prepared:
            for reader in self._readers.values():
                matches(reader, self._tree, checkpoint)
            self._prepared = True
        return self

    def unasked(self, reader: ColumnReader) -> int:
        return work_to_match(self._readers[reader.column], self._tree)

    def select(self, reader: ColumnReader) -> Selection:
        segment = self._readers[reader.column]
        return matches(segment, self._tree).selection(segment, self._name)


def subset_of(snapshot: Snapshot, tree: Filter, name: str) -> FilterSubset:
    """The same object for as long as the snapshot lasts, since plans are kept by subset."""
    subset: FilterSubset | None = snapshot.cache.get((tree, name))
    if subset is None:
        if len(snapshot.cache) >= 8 * FILTERS_KEPT:
            snapshot.cache.clear()
        subset = snapshot.cache[tree, name] = FilterSubset(snapshot, tree, name)
    return subset
