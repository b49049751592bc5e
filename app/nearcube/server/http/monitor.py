"""Counts and logs each reply. It is on every search's path, so it keeps plain numbers; metrics.py shows them."""

import itertools
import logging
import operator
import re
import secrets
from bisect import bisect_left
from dataclasses import dataclass, field

from starlette.types import Scope

from nearcube.server.http.logs import request_id

# The upper edges of the latency histograms, in seconds.
EDGES = (25e-6, 50e-6, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0)
ID_HEADER = b"x-request-id"

_USABLE_ID = re.compile(rb"[\w.:=/+-]{1,128}")

log = logging.getLogger("nearcube.requests")

# A count for each edge, a count of the slower rest, and the sum of the seconds.
Histogram = list[float]


@dataclass
class Tally:
    """All that a process has counted."""

    # By route and status.
    requests: dict[tuple[str, int], Histogram] = field(default_factory=dict)
    # Successful single searches, by collection.
    searches: dict[str, Histogram] = field(default_factory=dict)

    def add(self, other: "Tally") -> "Tally":
        requests, searches = other.requests.copy(), other.searches.copy()  # The event loop may be adding to them.
        self.requests |= {key: added(self.requests.get(key), counts) for key, counts in requests.items()}
        self.searches |= {key: added(self.searches.get(key), counts) for key, counts in searches.items()}
        return self


def added(first: Histogram | None, second: Histogram) -> Histogram:
    return list(map(operator.add, first, second) if first else second)


def _empty() -> Histogram:
    return [0] * (len(EDGES) + 2)


class Monitor:
    """Used from the event loop only."""

    def __init__(self, log_all: bool) -> None:
        self.tally = Tally()
        self._log_all = log_all
        self._new_ids = map(f"{secrets.token_hex(4)}-%x".encode().__mod__, itertools.count(1))

    def identify(self, headers: dict[bytes, bytes]) -> tuple[bytes, bytes]:
        """Name the current request, by the caller's own id if it is harmless. Returns the header for the reply."""
        given = headers.get(ID_HEADER)
        name = given if given and _USABLE_ID.fullmatch(given) else next(self._new_ids)
        request_id.set(name)
        return ID_HEADER, name

    def record(self, scope: Scope, route: str, collection: str, status: int, seconds: float) -> None:
        """Count a reply. Labels come only from routes and collections that exist, so callers cannot add series."""
        place, tally = bisect_left(EDGES, seconds), self.tally
        counts = tally.requests.get((route, status)) or tally.requests.setdefault((route, status), _empty())
        counts[place] += 1
        counts[-1] += seconds
        if status == 200:
            if route == "search":
                counts = tally.searches.get(collection) or tally.searches.setdefault(collection, _empty())
                counts[place] += 1
                counts[-1] += seconds
            elif route == "delete_collection":
                tally.searches.pop(scope["path_params"]["name"], None)
        # Refusals under overload are left out: logging each would add to it.
        if self._log_all or (status >= 500 and status != 503):
            method, path = scope["method"], scope["raw_path"].decode("latin-1")
            fields = {"method": method, "path": path, "route": route, "status": status, "ms": round(seconds * 1000, 3)}
            level = logging.ERROR if status >= 500 else logging.INFO
            log.log(level, "%s %s %d", method, path, status, extra={"fields": fields})
