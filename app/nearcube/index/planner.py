"""Chooses, segment by segment, between probing cells and scanning."""

import math
from typing import Any, NamedTuple

from nearcube.index.calibration import effort_for
from nearcube.index.plan import Plan, scan_effort, view
from nearcube.index.segment import Part
from nearcube.index.subset import Subset
from nearcube.kernels.search import FLOOR

# A filter can make neighbours harder to find than calibration saw, so until it is audited it gets this many steps more.
FILTER_SHIFT = 2


class Ask(NamedTuple):
    """Everything about a search that decides its plan."""

    k: int
    recall: float
    subset: Subset | None
    has_radius: bool


def make_plan(parts: tuple[Part, ...], ask: Ask, shift: float) -> Plan:
    """Plan a search, `shift` steps above the calibrated effort."""
    views: list[dict[str, Any]] = []
    estimated = False
    for part in parts:
        selection = None if ask.subset is None else ask.subset.select(part)
        effort = scan_effort(part, selection)
        share = (part.live if selection is None else min(part.live, selection.size)) / part.count
        if ask.recall < 1 and share:
            # A radius, or an earlier segment's hits, can leave this one only a few to find.
            fewest = min(ask.k, FLOOR) if views or ask.has_radius else ask.k
            # Fewer allowed points lie further apart, in more cells.
            budget = effort.work * share**0.7
            probing = effort_for(part.segment, fewest, ask.k, ask.recall, 0.0)
            if probing and probing.work < budget:
                estimated = True
                # Scattered matches are like a smaller collection, which needs less effort.
                relief = 0.0 if selection is None else min(-math.log(selection.density(part)), FILTER_SHIFT)
                if shift != relief:
                    probing = effort_for(part.segment, fewest, ask.k, ask.recall, shift - relief)
                effort = probing if probing and probing.work < budget else effort
        views.append(view(part, effort, selection))
    return Plan(views, estimated)
