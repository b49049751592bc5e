"""Chooses, column by column, between probing cells and scanning."""

from typing import NamedTuple

from nearcube.index.column import ColumnReader
from nearcube.index.dense.calibration import effort_for
from nearcube.index.plan import Plan, View, scan_effort
from nearcube.index.subset import Subset
from nearcube.kernels.search import FLOOR


class SearchParams(NamedTuple):
    """Everything about a search that decides its plan."""

    k: int
    recall: float
    subset: Subset | None
    has_radius: bool


def make_plan(readers: tuple[ColumnReader, ...], params: SearchParams) -> Plan:
    views: list[View] = []
    for reader in readers:
        selection = None if params.subset is None else params.subset.select(reader)
        effort = scan_effort(reader, selection)
        share = (reader.live if selection is None else min(reader.live, selection.size)) / reader.count
        if params.recall < 1 and share:
            # A radius, or an earlier column's hits, can leave this one only a few to find.
            fewest = min(params.k, FLOOR) if views or params.has_radius else params.k
            probing = effort_for(reader.column, fewest, params.k, params.recall)
            # Fewer allowed points lie further apart, in more cells.
            if probing and probing.work < effort.work * share**0.7:
                effort = probing
        views.append(View(reader, effort, selection))
    return Plan(views)
