"""What a process knows that /metrics shows, and how workers learn it of each other."""

import pickle
import threading
from contextlib import suppress
from typing import NamedTuple

from prometheus_client import PROCESS_COLLECTOR
from prometheus_client.core import Metric

from nearcube.database.interface import Database
from nearcube.model.results import Description, Stats, Summary
from nearcube.server.http.monitor import Monitor, Tally
from nearcube.server.http.supervisor import LOADED, REPORTS_WANTED, Post


class State(NamedTuple):
    """Of a collection that is in service. Only one that this process has open has the last two."""

    points: int
    indexing: bool | None = None
    stats: Stats | None = None


# None for a collection that is out of service.
States = dict[str, State | None]


class Report(NamedTuple):
    tally: Tally
    states: States
    process: list[Metric]


class Reporter:
    """For a server of one process. Its methods may wait."""

    def __init__(self, monitor: Monitor, database: Database) -> None:
        self.monitor, self._database = monitor, database

    def own(self) -> Report:
        states = {name: _state(described) for name, described in self._database.descriptions().items()}
        return Report(Tally().add(self.monitor.tally), states, list(PROCESS_COLLECTOR.collect()))

    def gather(self) -> list[Report]:
        """A report for each process, this one's first."""
        return [self.own()]


class WorkerReporter(Reporter):
    def __init__(self, monitor: Monitor, database: Database, post: Post) -> None:
        super().__init__(monitor, database)
        self._post = post
        self._asking = threading.Lock()

    def report_for_duty(self) -> None:
        threading.Thread(target=self._answer_supervisor, name="nearcube-reports", daemon=True).start()
        self._post.requests.send(LOADED)

    def own(self) -> Report:
        report = super().own()
        for name in report.tally.searches.keys() - report.states.keys():  # Deleted through another worker.
            self.monitor.tally.searches.pop(name, None)
        for family in report.process:
            family.samples = [sample._replace(labels={"worker": str(self._post.number)}) for sample in family.samples]
        return report

    def gather(self) -> list[Report]:
        with self._asking:
            self._post.requests.send(REPORTS_WANTED)
            running, past = self._post.requests.recv()
        own = running.pop(self._post.number, None)
        return [
            pickle.loads(own) if own else self.own(),
            *map(pickle.loads, running.values()),
            *(Report(pickle.loads(report).tally, {}, []) for report in past),
        ]

    def _answer_supervisor(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._post.reports.recv_bytes()
                self._post.reports.send(self.own())


def _state(described: object) -> State | None:
    if isinstance(described, Description):
        return State(described.count, described.indexing, described.index)
    return State(described.count) if isinstance(described, Summary) else None
