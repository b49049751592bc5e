"""Turns a sealed segment into files, and back."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from nearcube.errors import DamagedError
from nearcube.index.column import Column, Space
from nearcube.index.threads import CORES, in_parallel
from nearcube.model.vectors import SparseVectors
from nearcube.shard.fields import IdColumn, MetadataColumn
from nearcube.shard.segment import Segment, SegmentReader, vector_sums
from nearcube.shard.texts import PackedTexts
from nearcube.storage.arrays import Arrays
from nearcube.storage.segments import SegmentFiles, SegmentFolder

# A column's other arrays are its index, which can be built again from these.
_DATA = ("rows", "vectors", "vector_starts", "vector_sums")
# The files of a larger segment are written side by side, so that one is copied while another is synced.
_SAVED_ALONE = 10_000

logger = logging.getLogger(__name__)


def save_segment(folder: SegmentFolder, reader: SegmentReader, spaces: Mapping[str, Space]) -> SegmentReader:
    """Write, durably, the files that the segment does not have yet, and return it as mapped from them."""
    segment = reader.segment
    assert isinstance(segment.metadata.texts, PackedTexts)
    contents = {"metadata": segment.metadata.texts.arrays}
    if not segment.files:
        contents["ids"] = segment.ids.to_arrays() | {"rows": segment.rows}
        for name, each in reader.columns.items():
            arrays = each.column.arrays | {"vector_sums": vector_sums(each.column.vectors)}
            contents[f"vectors:{name}"] = {key: array for key, array in arrays.items() if key in _DATA}
            contents[f"index:{name}"] = {key: array for key, array in arrays.items() if key not in _DATA}
    before, roles, files = folder.names(), list(contents), dict(segment.files)

    def write(place: int, _: int) -> None:
        files[roles[place]] = folder.write(roles[place], contents[roles[place]])

    try:
        in_parallel(write, len(roles), 1, threads=CORES if reader.count > _SAVED_ALONE else 1)
        folder.sync()
        saved = open_segment(folder, files, spaces, [reader])
    except BaseException:
        folder.remove(folder.names() - before)
        raise
    return replace(reader, segment=saved.segment) if segment.files else saved


def open_segment(
    folder: SegmentFolder, files: SegmentFiles, spaces: Mapping[str, Space], known: Iterable[SegmentReader]
) -> SegmentReader:
    """A segment with all its points alive. Files that a `known` reader has open are not read again."""
    same = next((reader for reader in known if reader.segment.files.get("ids") == files["ids"]), None)
    if same is None:
        arrays = folder.read(files["ids"])
        rows, ids = arrays["rows"], IdColumn.from_arrays(arrays)
        names = [name for name in spaces if f"vectors:{name}" in files]
        columns = {name: _open_column(folder, files, name, spaces[name]) for name in names}
    else:
        rows, ids = same.segment.rows, same.segment.ids
        columns = {name: reader.column for name, reader in same.columns.items()}
        if same.segment.files == files:
            return SegmentReader.whole(same.segment, columns)
    metadata = MetadataColumn(PackedTexts(folder.read(files["metadata"])))
    return SegmentReader.whole(Segment(rows, ids, metadata, sealed=True, files=files), columns)


def _open_column(folder: SegmentFolder, files: SegmentFiles, name: str, space: Space) -> Column:
    index: Arrays = {}
    try:
        index, problem = folder.read(files[f"index:{name}"]), "another release wrote it"
    except (FileNotFoundError, DamagedError) as error:
        problem = str(error)
    data = folder.read(files[f"vectors:{name}"])
    if np.array_equal(index.get("stamp", ()), space.stamp):
        return Column(space, index | data)
    logger.warning("Rebuilding an index in %s from its vectors, which are scanned meanwhile: %s", folder.path, problem)
    vectors = SparseVectors(data["vectors"], data["vector_starts"], space.dim) if space.sparse else data["vectors"]
    column = Column.blank(space, len(vectors), vectors)
    column.fill(0, data["rows"], vectors)
    return Column(space, column.arrays | data)
