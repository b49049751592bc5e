"""Prometheus metrics: the monitor's tally, and each collection's state at the moment of asking."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from nearcube.server.http.monitor import EDGES, Histogram, Tally, added
from nearcube.server.http.reports import Report, State

_LABELS = [floatToGoString(edge) for edge in (*EDGES, math.inf)]  # type: ignore[no-untyped-call]
_GAUGES: dict[str, tuple[str, Callable[[State], float | None]]] = {
    "points": ("Points stored.", lambda state: state.points),
    "indexing": ("1 while background work is pending.", lambda state: state.indexing),
    "unfiled_points": (
        "Points that are scanned because they are not in cells yet.",
        lambda state: state.stats.unfiled if state.stats else None,
    ),
    "segments": ("Segments that each search visits.", lambda state: state.stats.segments if state.stats else None),
}


@dataclass
class _Collector:
    reports: list[Report]

    def collect(self) -> Iterator[Metric]:
        tally, states = Tally(), dict(self.reports[0].states)
        for report in self.reports:
            tally.add(report.tally)
            # Another worker may have open a collection that this one has not.
            states |= {name: state for name, state in report.states.items() if _is_closed(states.get(name))}
        requests = CounterMetricFamily("nearcube_requests", "Replies sent.", labels=["route", "status"])
        latencies: dict[str, Histogram] = {}
        for (route, status), counts in sorted(tally.requests.items()):
            requests.add_metric([route, str(status)], sum(counts[:-1]))
            latencies[route] = added(latencies.get(route), counts)
        yield requests
        yield _histograms("nearcube_request_seconds", "From a request's head to its reply.", "route", latencies)
        searches = {name: counts for name, counts in tally.searches.items() if name in states}
        yield _histograms("nearcube_search_seconds", "The same, for successful searches.", "collection", searches)
        yield _gauge("collection_up", "0 while out of service.", {n: bool(s) for n, s in states.items()})
        for gauge, (meaning, read) in _GAUGES.items():
            yield _gauge(gauge, meaning, {name: read(state) for name, state in states.items() if state})
        recalls = {name: self._measured_recall(name) for name in states}
        yield _gauge("measured_recall", "Mean recall of recently audited searches.", recalls)
        for first, *others in zip(*(report.process for report in self.reports if report.process), strict=False):
            first.samples += [sample for family in others for sample in family.samples]
            yield first

    def _measured_recall(self, name: str) -> float | None:
        """Each worker audits the searches that it answers."""
        stats = [state.stats for report in self.reports if (state := report.states.get(name)) and state.stats]
        audits = [(each.measured_recall, each.audited_queries) for each in stats if each.measured_recall is not None]
        return fmean(*zip(*audits, strict=True)) if audits else None


def _is_closed(state: State | None) -> bool:
    return state is not None and state.stats is None


def _histograms(name: str, meaning: str, label: str, series: dict[str, Histogram]) -> Metric:
    family = HistogramMetricFamily(name, meaning, labels=[label])
    for value, counts in series.items():
        family.add_metric([value], list(zip(_LABELS, accumulate(counts[:-1]), strict=True)), counts[-1])
    return family


def _gauge(name: str, meaning: str, values: dict[str, float | None]) -> Metric:
    family = GaugeMetricFamily(f"nearcube_{name}", meaning, labels=["collection"])
    for collection, value in values.items():
        if value is not None:
            family.add_metric([collection], value)
    return family


def metrics_page(reports: list[Report]) -> bytes:
    return generate_latest(_Collector(reports))
