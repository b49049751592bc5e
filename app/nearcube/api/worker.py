"""One of several processes that serve a data folder. The supervisor imports this, so the heavy imports come late."""

import multiprocessing
import os
import signal
import socket
import threading
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from nearcube.api.access import Access
from nearcube.api.logs import LogFormat, start_logging
from nearcube.collection.board import Board
from nearcube.storage.folder import WorkerFolder

# What a worker may say to its supervisor.
LOADED, REPORTS_WANTED = "loaded", "reports wanted"


class Options(NamedTuple):
    access: Access
    access_log: bool
    log_format: LogFormat


class Lines(NamedTuple):
    """To the supervisor, which sends accepted connections, answers requests, and asks for reports."""

    connections: socket.socket
    requests: Connection
    reports: Connection


def work(number: int, root: Path, board: Board, options: Options, lines: Lines) -> None:
    threading.Thread(target=_end_with_supervisor, name="nearcube-lifeline", daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the supervisor too, which passes it on.
    start_logging(options.log_format)
    folder = WorkerFolder(root, number)

    from nearcube.api import server
    from nearcube.api.gateway import Load
    from nearcube.api.monitor import Monitor
    from nearcube.api.reports import WorkerReporter
    from nearcube.collection.shared import SharedCatalog

    with closing(SharedCatalog(folder, board, merges=number == 0)) as catalog:
        reporter = WorkerReporter(Monitor(log_all=options.access_log), catalog, number, lines)
        load = Load(board.bytes_in_flight, number)
        server.serve(server.DealtServer, lines.connections, reporter, options.access, load, reporter.report_for_duty)


def _end_with_supervisor() -> None:
    """If the supervisor is killed, so is the server: a new one may be waiting for the folder."""
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        os._exit(1)
