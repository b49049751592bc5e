"""Applies operations to a snapshot that nobody sees yet, and notes what the log has to hold."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nearcube.errors import InvalidInputError, InvalidPointError
from nearcube.index.column import Rows
from nearcube.model import metadata as documents
from nearcube.model.filters import Filter
from nearcube.model.operations import (
    Delete,
    DeleteMatching,
    Operation,
    Outcome,
    Patch,
    PatchMatching,
    Upsert,
    in_operation,
)
from nearcube.model.points import Points, VectorColumn
from nearcube.model.queries import Include, carry_on
from nearcube.model.vectors import stacked
from nearcube.shard.matching import live_matches
from nearcube.shard.snapshot import Snapshot

# Parsing holds the GIL, so other threads get their turn between pieces.
_PATCHED_AT_ONCE = 1024


@dataclass
class Draft:
    """The index takes a write before the log does, so nothing can fail between a commit and its showing."""

    snapshot: Snapshot
    added: list[Points] = field(default_factory=list)
    removed: list[Rows] = field(default_factory=list)
    patched: dict[int, bytes] = field(default_factory=dict)
    marker: str | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.added or self.removed or self.patched) and self.marker is None

    def apply(self, operations: Sequence[Operation], *, dry_run: bool = False) -> list[Outcome]:
        """Apply checked operations: all of them or, if one raises `InvalidInputError`, none."""
        trial, outcomes = Draft(self.snapshot), list[Outcome]()
        try:
            outcomes.extend(map(trial._apply, operations))
        except InvalidInputError as error:
            raise in_operation(error, len(outcomes), len(operations)) from None
        if not dry_run:
            self.snapshot = trial.snapshot
            self.added += trial.added
            self.removed += trial.removed
            self.patched |= trial.patched
        return outcomes

    def add(self, count: int, points: Points) -> None:
        if count:
            self.snapshot = self.snapshot.adding(count, points)
            self.added.append(points)

    def remove(self, rows: Rows) -> int:
        """Remove those of the rows that exist, and count them."""
        before, self.snapshot = self.snapshot.count, self.snapshot.removing(rows := rows[rows >= 0])
        if self.snapshot.count < before:
            self.removed.append(rows)
        return before - self.snapshot.count

    def _apply(self, operation: Operation) -> Outcome:
        match operation:
            case Upsert(points):
                self.remove(self.snapshot.find(points.ids))
                self.add(len(points.ids), points)
                return Outcome(len(points.ids))
            case Delete(ids):
                return Outcome(self.remove(self.snapshot.find(ids)))
            case DeleteMatching(tree):
                return Outcome(self.remove(self._matching(tree)))
            case PatchMatching(tree, patch):
                return self._patch_matching(self._matching(tree), documents.decode(patch))
            case Patch():
                return self._patch(operation)

    def _matching(self, tree: Filter) -> Rows:
        found = [each.rows[live_matches(each, tree, carry_on, keep=False)] for each in self.snapshot.readers]
        return np.concatenate([np.empty(0, np.int64), *found])

    def _patch_matching(self, rows: Rows, patch: documents.Metadata) -> Outcome:
        changed = {}
        for start in range(0, len(rows), _PATCHED_AT_ONCE):
            some = rows[start : start + _PATCHED_AT_ONCE]
            ids, stored, _ = self.snapshot.points(some, Include())
            for row, point_id, old in zip(some.tolist(), ids, stored or (), strict=True):
                try:
                    if (new := documents.encode(documents.merge(documents.decode(old), patch))) != old:
                        changed[row] = new
                except InvalidInputError as error:
                    raise InvalidInputError(f"the point with id {point_id!r}: {error}") from None
        self._set_metadata(changed)
        return Outcome(len(rows))

    def _patch(self, patch: Patch) -> Outcome:
        rows = self.snapshot.find(patch.ids)
        places = np.flatnonzero(rows >= 0)
        stored = dict(zip(rows[places].tolist(), self.snapshot.points(rows[places], Include())[1] or (), strict=True))
        latest, patches = dict(stored), patch.points.metadata or []
        for place, row in zip(places.tolist(), rows[places].tolist(), strict=True):
            try:
                merged = documents.merge(documents.decode(latest[row]), documents.decode(patches[place]))
                latest[row] = documents.encode(merged)
            except InvalidInputError as error:
                raise InvalidPointError(place, patch.ids[place], str(error)) from None
        moved = self._replace_vectors(patch, rows, latest)
        self._set_metadata({row: new for row, new in latest.items() if new != stored[row] and row not in moved})
        returned = {patch.ids[place]: latest[rows[place]] for place in places} if patch.returning else None
        return Outcome(len(latest), returned)

    def _set_metadata(self, metadata: dict[int, bytes]) -> None:
        self.snapshot = self.snapshot.patching(metadata)
        self.patched |= metadata

    def _replace_vectors(self, patch: Patch, rows: Rows, metadata: dict[int, bytes]) -> set[int]:
        """Write anew the points whose vectors a patch changes, since a row's never do. Returns their old rows."""
        given, dropped = patch.points.vectors or {}, patch.dropped or [()] * len(rows)
        changes = np.fromiter(map(bool, dropped), np.bool_, len(rows))
        for column in given.values():
            changes[column.holders()] = True
        moved = np.unique(rows[changes & (rows >= 0)])
        if not len(moved):
            return set()
        old = self.snapshot.points(moved, Include(metadata=False, vector=True))
        targets, vectors = moved.searchsorted(rows), {}
        for name, space in self.snapshot.indexes.spaces.items():
            nothing = VectorColumn(space.no_vectors, np.zeros(0, np.bool_))
            before, after = (old.vectors or {}).get(name, nothing), given.get(name, nothing)
            # For each point, its line among the old vectors followed by the new, or -1.
            lines = np.full(len(moved), -1)
            lines[before.holders()] = np.arange(len(before.values))
            steps = [(place, len(before.values) + line) for line, place in enumerate(after.holders().tolist())]
            for place, line in sorted([(place, -1) for place, names in enumerate(dropped) if name in names] + steps):
                if rows[place] >= 0:
                    lines[targets[place]] = line
            if (present := lines >= 0).any():
                vectors[name] = VectorColumn(stacked([before.values, after.values])[lines[present]], present)
        self.remove(moved)
        self.add(len(moved), Points(old.ids, [metadata[row] for row in moved.tolist()], vectors))
        return set(moved.tolist())
