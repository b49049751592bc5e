"""Runs several workers on one data folder: starts them, deals out the connections, and replaces any that die.

Workers that all accepted from one socket would share connections by luck, and a busy client keeps its own for long.
"""

import itertools
import logging
import multiprocessing
import selectors
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_bool, c_int64
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from nearcube import process
from nearcube.errors import NearcubeError
from nearcube.server.http.listener import url_of

# What a worker may say to its supervisor.
LOADED, REPORTS_WANTED = "loaded", "reports wanted"
REPORT_SECONDS = 2.0
RETRY_SECONDS = 1.0

log = logging.getLogger(__name__)


class Post(NamedTuple):
    """What a worker is given: its number, memory that all of them share, and its lines to the supervisor."""

    number: int
    all_loaded: c_bool
    bytes_in_flight: Any
    # The supervisor sends accepted connections, answers requests, and asks for reports.
    connections: socket.socket
    requests: Connection
    reports: Connection


class _Worker:
    """A running worker, and this end of each line to it."""

    def __init__(self, work: Callable[[Post], None], number: int, all_loaded: c_bool, bytes_in_flight: Any) -> None:
        self.number = number
        self.loaded = False
        self.report: bytes | None = None
        self.connections, connections = socket.socketpair()
        self.connections.setblocking(False)
        self.requests, requests = multiprocessing.Pipe()
        self.reports, reports = multiprocessing.Pipe()
        post = Post(number, all_loaded, bytes_in_flight, connections, requests, reports)
        self.process = multiprocessing.get_context("spawn").Process(target=work, args=[post])
        with connections, requests, reports:
            self.process.start()


class Supervisor:
    def __init__(
        self, listener: socket.socket, count: int, work: Callable[[Post], None], on_death: Callable[[], None]
    ) -> None:
        self._listener, self._count, self._work, self._on_death = listener, count, work, on_death
        self._all_loaded = multiprocessing.RawValue(c_bool)
        self._bytes_in_flight = multiprocessing.RawArray(c_int64, count)
        self._workers: dict[int, _Worker] = {}
        self._starting = threading.Lock()
        self._gathering = threading.Lock()
        # The last reports of workers that have ended, so that no count ever falls.
        self._past_reports: list[bytes] = []
        self._turns = itertools.count()
        self._stopping = False
        self._failure: str | None = None

    def run(self) -> None:
        """Serve until SIGTERM or Ctrl-C, then let the workers finish the requests in flight."""
        process.tune()
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, lambda *_: setattr(self, "_stopping", True))
        keepers = [threading.Thread(target=self._keep, args=[number]) for number in range(self._count)]
        for keeper in keepers:
            keeper.start()
        try:
            with self._listener:
                self._accept_until_stopped()
        finally:
            with self._starting:
                self._stopping = True
                for running in list(self._workers.values()):
                    running.process.terminate()
            for keeper in keepers:
                keeper.join()
        if self._failure:
            raise NearcubeError(self._failure)

    def _accept_until_stopped(self) -> None:
        self._listener.setblocking(False)
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            while not self._stopping:
                try:
                    with self._listener.accept()[0] as connection:
                        while not (self._hand_over(connection) or self._stopping):
                            time.sleep(0.005)
                except BlockingIOError:
                    selector.select(0.05)
                except OSError:  # The client has left already, or there are too many open files.
                    time.sleep(0.005)

    def _hand_over(self, connection: socket.socket) -> bool:
        """Give a connection to the next worker that can take it. One that is still loading is the last resort."""
        workers = list(self._workers.values())
        workers = [running for running in workers if running.loaded] or workers
        for _ in workers:
            with suppress(OSError):
                socket.send_fds(workers[next(self._turns) % len(workers)].connections, [b"."], [connection.fileno()])
                return True
        return False

    def _keep(self, number: int) -> None:
        """Keep a worker running under this number. Number 0 is the one that merges."""
        while True:
            try:
                with self._starting:
                    if self._stopping:
                        return
                    running = _Worker(self._work, number, self._all_loaded, self._bytes_in_flight)
                    self._workers[number] = running
                ending, had_loaded = self._attend(running), running.loaded
            except OSError as error:
                ending, had_loaded = f"could not be started: {error}", False
            if self._stopping:
                return
            if not self._all_loaded.value:
                self._failure, self._stopping = f"worker {number} {ending}", True
                return
            log.error("Worker %d %s; starting another", number, ending)
            if not had_loaded:
                time.sleep(RETRY_SECONDS)

    def _attend(self, running: _Worker) -> str:
        """Answer a worker's requests until it ends, and say how it did."""
        with suppress(EOFError, OSError):
            while True:
                if running.requests.recv() == LOADED:
                    self._note_loaded(running)
                else:
                    running.requests.send(self._gather_reports())
        running.process.join()
        self._bytes_in_flight[running.number] = 0
        self._on_death()
        with self._gathering:
            del self._workers[running.number]
            self._past_reports += filter(None, [running.report])
        code = running.process.exitcode or 0
        return f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"

    def _note_loaded(self, running: _Worker) -> None:
        with self._starting:
            running.loaded = True
            log.info("Worker %d is running as process %d", running.number, running.process.pid)
            loaded = sum(other.loaded for other in list(self._workers.values()))
            if loaded == self._count and not self._all_loaded.value:
                self._all_loaded.value = True
                log.info("Ready at %s", url_of(self._listener))

    def _gather_reports(self) -> tuple[dict[int, bytes], list[bytes]]:
        """The reports of the running workers and of past ones. A worker that is slow to answer gives its last."""
        with self._gathering:
            asked = [running for running in list(self._workers.values()) if running.loaded]
            deadline = time.monotonic() + REPORT_SECONDS
            for running in asked:
                with suppress(EOFError, OSError):
                    while running.reports.poll():  # Answers that came too late last time.
                        running.report = running.reports.recv_bytes()
                    running.reports.send_bytes(b"")
            for running in asked:
                with suppress(EOFError, OSError):
                    if running.reports.poll(max(0, deadline - time.monotonic())):
                        running.report = running.reports.recv_bytes()
            return {running.number: running.report for running in asked if running.report}, list(self._past_reports)
