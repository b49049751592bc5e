"""Which of a segment's points pass a filter."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from nearcube.index.metadata.columns import Condition, Field
from nearcube.index.metadata.filtering import Mask, Test, conditions_of, evaluate
from nearcube.index.subset import Selection
from nearcube.model.filters import ID_KEY, Among, Exists, Filter
from nearcube.model.queries import Checkpoint, carry_on
from nearcube.shard.fields import Overlay, WantedIds
from nearcube.shard.segment import SegmentReader

FILTERS_KEPT = 32
# Reading one point's metadata takes as long as testing this many, once their columns are built.
_TESTS_PER_READ = 32


@dataclass
class Matches:
    """The positions, dead or alive, that pass a filter at one moment: as bits, without the overlay and with it."""

    count: int
    overlay: Overlay | None
    stored_bits: NDArray[np.uint8]
    bits: NDArray[np.uint8]
    # The same, as each named vector's column sees them.
    selections: dict[str, Selection] = field(default_factory=dict)

    def mask(self) -> Mask:
        return _unpacked(self.bits, self.count)

    def selection(self, reader: SegmentReader, name: str) -> Selection:
        if (selection := self.selections.get(name)) is None:
            column, mask = reader.columns[name], self.mask()
            if column.count < reader.count:
                mask = mask[reader.positions(column.rows)]
            selection = self.selections[name] = Selection(column, mask.nonzero()[0].astype(np.int32))
        return selection


def matches(reader: SegmentReader, tree: Filter, checkpoint: Checkpoint = carry_on, *, keep: bool = True) -> Matches:
    """`keep` is false for a reader that may never be committed."""
    kept = reader.segment.matches
    known: Matches | None = kept.get(tree)
    if known is not None and known.count != reader.count:
        known = None
    if known is not None and known.overlay is reader.overlay:
        return known
    id_fields, fields = _fields(tree)
    test_id = _id_test(reader, id_fields, checkpoint)
    if known is None:
        test = reader.segment.metadata.filters.test(fields, reader.count, checkpoint)
        stored_bits = np.packbits(evaluate(tree, lambda each: (test_id if each.key == ID_KEY else test)(each)))
    else:
        stored_bits = known.stored_bits
    found = Matches(reader.count, reader.overlay, stored_bits, stored_bits)
    if (overlay := reader.overlay) is not None:
        patched, mask = overlay.column.filters.test(fields, overlay.used, checkpoint), found.mask()
        mask[overlay.positions] = evaluate(
            tree, lambda each: test_id(each)[overlay.positions] if each.key == ID_KEY else patched(each)[overlay.slots]
        )
        found.bits = np.packbits(mask)
    if known is not None and np.array_equal(known.bits, found.bits):
        found.selections = known.selections
    if keep:
        for oldest in [tree, *list(kept)[:-FILTERS_KEPT]]:
            kept.pop(oldest, None)
        kept[tree] = found
    return found


def live_matches(reader: SegmentReader, tree: Filter | None, checkpoint: Checkpoint, *, keep: bool = True) -> Mask:
    mask = np.ones(reader.count, np.bool_) if tree is None else matches(reader, tree, checkpoint, keep=keep).mask()
    return mask if reader.alive is None else mask & reader.alive[: reader.count]


def work_to_match(reader: SegmentReader, tree: Filter) -> int:
    """What `matches` would take, as a number of points read."""
    segment, overlay = reader.segment, reader.overlay
    known = segment.matches.get(tree)
    if known is not None and known.count == reader.count and known.overlay is overlay:
        return 0
    id_fields, fields = _fields(tree)
    conditions = list(conditions_of(tree))
    listed = sum(len(values) for each in conditions if isinstance(each, Among) for _, values in each.values)
    work = listed + reader.count * len(conditions) // _TESTS_PER_READ
    work += segment.ids.filters.unread(id_fields, reader.count) + segment.metadata.filters.unread(fields, reader.count)
    return work + (0 if overlay is None else overlay.column.filters.unread(fields, overlay.used))


def _fields(tree: Filter) -> tuple[set[Field], set[Field]]:
    """The columns that a filter needs, of ids and of metadata. Listed ids are looked up, and need none."""
    conditions = list(conditions_of(tree))
    ids = {Field.of(each) for each in conditions if each.key == ID_KEY and not isinstance(each, Among | Exists)}
    return ids, {Field.of(each) for each in conditions if each.key != ID_KEY}


def _id_test(reader: SegmentReader, fields: set[Field], checkpoint: Checkpoint) -> Test:
    ids = reader.segment.ids
    compare = ids.filters.test(fields, reader.count, checkpoint)

    def test(condition: Condition) -> Mask:
        if not isinstance(condition, Among | Exists):
            return compare(condition)
        mask = np.full(reader.count, isinstance(condition, Exists))
        if isinstance(condition, Among) and (listed := _listed_ids(condition)):
            positions = ids.candidates(WantedIds(list(listed)), reader.count)
            mask[positions] = [point_id in listed for point_id in ids.texts.take(positions)]
        return mask

    return test


def _listed_ids(condition: Among) -> set[bytes]:
    values = dict(condition.values)
    spelt = [str(int(number)) for number in values.get("number", ()) if number == int(number)]
    return {text.encode(errors="surrogatepass") for text in (*values.get("text", ()), *spelt)}


def _unpacked(bits: NDArray[np.uint8], count: int) -> Mask:
    return np.unpackbits(bits, count=count).view(np.bool_)
