"""Runs the service under uvicorn until it is told to stop."""

import asyncio
import gc
import logging
import signal
import socket
import threading
from collections.abc import Callable
from functools import partial

import uvicorn

from nearcube import process
from nearcube.database.interface import Database
from nearcube.server.http.gateway import Gateway
from nearcube.server.http.listener import BACKLOG
from nearcube.server.http.protocol import ShortCutProtocol

SHUTDOWN_SECONDS = 60
KEEP_ALIVE_SECONDS = 75

log = logging.getLogger(__name__)


class DealtServer(uvicorn.Server):
    """Its socket is a line from the supervisor, on which connections arrive already accepted."""

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        loop, arriving = asyncio.get_running_loop(), set()
        protocol = partial(ShortCutProtocol, self.config, self.server_state, self.lifespan.state)

        def take(line: socket.socket) -> None:
            for descriptor in socket.recv_fds(line, 1, 1)[1]:
                task = loop.create_task(loop.connect_accepted_socket(protocol, socket.socket(fileno=descriptor)))
                arriving.add(task)
                task.add_done_callback(arriving.discard)

        for line in sockets or ():
            loop.add_reader(line.fileno(), take, line)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for line in sockets or ():
            asyncio.get_running_loop().remove_reader(line.fileno())
        await super().shutdown(sockets)


def serve(
    kind: type[uvicorn.Server], source: socket.socket, app: Gateway, database: Database, on_loaded: Callable[[], None]
) -> None:
    """Serve until SIGTERM or Ctrl-C, then finish the requests in flight. Probes are answered while the data loads."""
    process.tune()
    config = uvicorn.Config(
        app,
        workers=1,
        http=ShortCutProtocol,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    logging.getLogger("uvicorn.error").setLevel(logging.WARNING)
    server = kind(config)
    failures: list[Exception] = []

    def load_data() -> None:
        try:
            database.load(lambda: log.info("Compiling the search kernels for this CPU; later starts skip this"))
        except Exception as error:
            failures.append(error)
            server.should_exit = True
            return
        gc.freeze()  # Otherwise every full collection walks all that the imports made, and stalls the searches.
        on_loaded()

    # uvicorn raises the signal again once it has stopped, which would end the process before the files are closed.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: setattr(server, "should_exit", True))
    threading.Thread(target=load_data, name="nearcube-loader", daemon=True).start()
    with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(server.serve([source]))
    if failures:
        raise failures[0]
