"""Runs the service under uvicorn until it is told to stop."""

import asyncio
import gc
import logging
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import uvicorn

from nearcube import process
from nearcube.api.access import Access
from nearcube.api.app import create_app
from nearcube.api.monitor import Monitor
from nearcube.api.protocol import ShortCutProtocol
from nearcube.collection.interface import AnyCatalog
from nearcube.errors import NearcubeError

BACKLOG = 2048
SHUTDOWN_SECONDS = 60
KEEP_ALIVE_SECONDS = 75

log = logging.getLogger(__name__)


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise NearcubeError(f"cannot listen on {host} port {port}: {error.strerror}") from error


def run(listener: socket.socket, catalog: AnyCatalog, access: Access, *, access_log: bool) -> None:
    """Serve until SIGTERM or Ctrl-C, then finish the requests in flight. Probes are answered while the data loads."""
    process.tune()
    config = uvicorn.Config(
        create_app(catalog, access, Monitor(log_all=access_log)),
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
    server = uvicorn.Server(config)
    failures: list[Exception] = []
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def load() -> None:
        try:
            catalog.load(lambda: log.info("Compiling the search kernels for this CPU; later starts skip this"))
        except Exception as error:
            failures.append(error)
            server.should_exit = True
            return
        gc.freeze()  # Otherwise every full collection walks all that the imports made, and stalls the searches.
        log.info("Ready at %s", url)

    # uvicorn raises the signal again once it has stopped, which would end the process before the files are closed.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: setattr(server, "should_exit", True))
    threading.Thread(target=load, name="nearcube-loader", daemon=True).start()
    with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.get_loop().set_default_executor(ThreadPoolExecutor(catalog.request_threads, "nearcube-request"))
        runner.run(server.serve([listener]))
    if failures:
        raise failures[0]
