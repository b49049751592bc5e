"""The two ways to run: as one process, or as a supervisor and its workers.

The heavy imports come late, since the supervisor needs none of them.
"""

import logging
import multiprocessing
import os
import signal
import socket
import threading
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nearcube.database.interface import Database
from nearcube.server.http.access import Access
from nearcube.server.http.listener import url_of
from nearcube.server.http.logs import LogFormat, start_logging
from nearcube.server.http.supervisor import Post, Supervisor
from nearcube.shard.counters import ChangeCounters
from nearcube.storage.folder import WorkerFolder

log = logging.getLogger(__name__)


class Options(NamedTuple):
    access: Access
    access_log: bool
    log_format: LogFormat


def serve_alone(listener: socket.socket, database: Database, options: Options, *, remote: bool) -> None:
    """Be the whole server. A `remote` database does its work in other processes."""
    import uvicorn

    from nearcube.server.app import create_app
    from nearcube.server.http.lanes import start_lanes
    from nearcube.server.http.monitor import Monitor
    from nearcube.server.http.reports import Reporter
    from nearcube.server.http.server import serve
    from nearcube.server.http.service import Service

    reporter = Reporter(Monitor(log_all=options.access_log), database)
    app = create_app(Service(database, options.access, reporter, start_lanes(remote=remote)))
    serve(uvicorn.Server, listener, app, database, partial(log.info, "Ready at %s", url_of(listener)))


def serve_with_workers(listener: socket.socket, root: Path, workers: int, options: Options) -> None:
    counters = ChangeCounters()
    # A worker may die between making a change and announcing it.
    Supervisor(listener, workers, partial(_work, root, counters, options), on_death=counters.announce_all).run()


def _work(root: Path, counters: ChangeCounters, options: Options, post: Post) -> None:
    threading.Thread(target=_end_with_supervisor, name="nearcube-lifeline", daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the supervisor too, which passes it on.
    start_logging(options.log_format)
    folder = WorkerFolder(root, post.number)

    from nearcube.database.local import LocalDatabase
    from nearcube.server.app import create_app
    from nearcube.server.http.monitor import Monitor
    from nearcube.server.http.reports import WorkerReporter
    from nearcube.server.http.server import DealtServer, serve
    from nearcube.server.http.service import Load, Service

    with closing(LocalDatabase(folder, counters, merges=post.number == 0)) as database:
        reporter = WorkerReporter(Monitor(log_all=options.access_log), database, post)
        load = Load(post.bytes_in_flight, post.number)
        app = create_app(Service(database, options.access, reporter, load=load, all_loaded=post.all_loaded))
        serve(DealtServer, post.connections, app, database, reporter.report_for_duty)


def _end_with_supervisor() -> None:
    """If the supervisor is killed, so is the server: a new one may be waiting for the folder."""
    if supervisor := multiprocessing.parent_process():
        supervisor.join()
        os._exit(1)
