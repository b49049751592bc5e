"""Chooses, column by column, between probing cells and scanning."""

import math
from typing import Any, NamedTuple

from nearcube.index.column import ColumnReader
from nearcube.index.dense.calibration import effort_for
from nearcube.index.plan import Plan, scan_effort, view
from nearcube.index.subset import Subset
from nearcube.kernels.search import FLOOR

# A filter can make neighbours harder to find than calibration saw, so until it is audited it gets this many steps more.
FILTER_SHIFT = 2


class SearchParams(NamedTuple):
    """Everything about a search that decides its plan."""

    k: int
    recall: float
    subset: Subset | None
    has_radius: bool


def make_plan(readers: tuple[ColumnReader, ...], params: SearchParams, shift: float) -> Plan:
    """Plan a search, `shift` steps above the calibrated effort."""
    views: list[dict[str, Any]] = []
    estimated = False
    for reader in readers:
        selection = None if params.subset is None else params.subset.select(reader)
        effort = scan_effort(reader, selection)
        share = (reader.live if selection is None else min(reader.live, selection.size)) / reader.count
        if params.recall < 1 and share:
            # A radius, or an earlier column's hits, can leave this one only a few to find.
            fewest = min(params.k, FLOOR) if views or params.has_radius else params.k
            # Fewer allowed points lie further apart, in more cells.
            budget = effort.work * share**0.7
            probing = effort_for(reader.column, fewest, params.k, params.recall, 0.0)
            if probing and probing.work < budget:
                estimated = True
                # Scattered matches are like a smaller collection, which needs less effort.
                relief = 0.0 if selection is None else min(-math.log(selection.density(reader)), FILTER_SHIFT)
                if shift != relief:
                    probing = effort_for(reader.column, fewest, params.k, params.recall, shift - relief)
                effort = probing if probing and probing.work < budget else effort
        views.append(view(reader, effort, selection))
    return Plan(views, estimated)
