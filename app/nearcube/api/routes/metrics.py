"""Prometheus metrics: the monitor's tally, and each collection's state at the moment of asking."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString
from starlette.requests import Request
from starlette.responses import PlainTextResponse

from nearcube.api.monitor import EDGES, Histogram, Tally, added
from nearcube.api.routing import TheCatalog, new_router
from nearcube.errors import NearcubeError

router = new_router("monitoring")

_LABELS = [floatToGoString(edge) for edge in (*EDGES, math.inf)]  # type: ignore[no-untyped-call]
_GAUGES: dict[str, tuple[str, Callable[[dict[str, Any]], float | None]]] = {
    "points": ("Points stored.", lambda state: state["count"]),
    "indexing": ("1 while background work is pending.", lambda state: state["indexing"]),
    "unfiled_points": ("Points that are scanned because they are not in cells yet.", lambda s: s["index"].unfiled),
    "segments": ("Segments that each search visits.", lambda state: state["index"].segments),
    "measured_recall": ("Mean recall of recently audited searches.", lambda state: state["index"].measured_recall),
}


@dataclass
class _Collector:
    tally: Tally
    # None for a collection that is out of service.
    states: dict[str, dict[str, Any] | None]

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily("nearcube_requests", "Replies sent.", labels=["route", "status"])
        latencies: dict[str, Histogram] = {}
        for (route, status), counts in sorted(self.tally.requests.items()):
            requests.add_metric([route, str(status)], sum(counts[:-1]))
            latencies[route] = added(latencies.get(route), counts)
        yield requests
        yield _histograms("nearcube_request_seconds", "From a request's head to its reply.", "route", latencies)
        searches = {name: counts for name, counts in self.tally.searches.items() if name in self.states}
        yield _histograms("nearcube_search_seconds", "The same, for successful searches.", "collection", searches)
        yield _gauge("collection_up", "0 while out of service.", {n: bool(s) for n, s in self.states.items()})
        for gauge, (meaning, read) in _GAUGES.items():
            yield _gauge(gauge, meaning, {name: read(state) for name, state in self.states.items() if state})
        yield from PROCESS_COLLECTOR.collect()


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


@router.get("/metrics", response_class=PlainTextResponse)
async def read_metrics(request: Request, catalog: TheCatalog) -> PlainTextResponse:
    """Requests, latency, points, pending work and measured recall, in Prometheus's text format."""
    tally = Tally().add(request.app.state.monitor.tally)  # A copy, which holds still for the thread.

    def render() -> bytes:
        states: dict[str, dict[str, Any] | None] = dict.fromkeys(catalog.names())
        for name in states:
            with suppress(NearcubeError):
                states[name] = catalog.get(name).describe()
        return generate_latest(_Collector(tally, states))

    return PlainTextResponse(await asyncio.to_thread(render), media_type="text/plain; version=0.0.4")
