"""What a process knows that /metrics shows, and how workers learn it of each other."""

import pickle
import threading
from contextlib import suppress
from typing import Any, NamedTuple

from prometheus_client import PROCESS_COLLECTOR
from prometheus_client.core import Metric

from nearcube.api.monitor import Monitor, Tally
from nearcube.api.worker import LOADED, REPORTS_WANTED, Lines
from nearcube.collection.interface import AnyCatalog
from nearcube.errors import NearcubeError

# None for a collection that is out of service.
States = dict[str, dict[str, Any] | None]


class Report(NamedTuple):
    tally: Tally
    states: States
    process: list[Metric]


class Reporter:
    """For a server of one process. Its methods may wait."""

    def __init__(self, monitor: Monitor, catalog: AnyCatalog) -> None:
        self.monitor, self.catalog = monitor, catalog

    def own(self) -> Report:
        states: States = dict.fromkeys(self.catalog.names())
        for name in states:
            with suppress(NearcubeError):
                states[name] = self.catalog.get(name).describe()
        return Report(Tally().add(self.monitor.tally), states, list(PROCESS_COLLECTOR.collect()))

    def gather(self) -> list[Report]:
        """A report for each process, this one's first."""
        return [self.own()]


class WorkerReporter(Reporter):
    def __init__(self, monitor: Monitor, catalog: AnyCatalog, number: int, lines: Lines) -> None:
        super().__init__(monitor, catalog)
        self._number, self._lines = number, lines
        self._asking = threading.Lock()

    def report_for_duty(self) -> None:
        threading.Thread(target=self._answer_supervisor, name="nearcube-reports", daemon=True).start()
        self._lines.requests.send(LOADED)

    def own(self) -> Report:
        report = super().own()
        for name in report.tally.searches.keys() - self.catalog.names():  # Deleted through another worker.
            self.monitor.tally.searches.pop(name, None)
        for family in report.process:
            family.samples = [sample._replace(labels={"worker": str(self._number)}) for sample in family.samples]
        return report

    def gather(self) -> list[Report]:
        with self._asking:
            self._lines.requests.send(REPORTS_WANTED)
            running, past = self._lines.requests.recv()
        own = running.pop(self._number, None)
        return [
            pickle.loads(own) if own else self.own(),
            *map(pickle.loads, running.values()),
            *(Report(pickle.loads(report).tally, {}, []) for report in past),
        ]

    def _answer_supervisor(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._lines.reports.recv_bytes()
                self._lines.reports.send(self.own())
