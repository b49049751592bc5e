"""`nearcube node`."""

import logging
import signal
import threading
from contextlib import closing, suppress
from typing import Annotated

from typer import Option

from nearcube.cli.serve import DEFAULT_DATA, DataOption
from nearcube.server.http.logs import start_logging

log = logging.getLogger(__name__)


def node(
    join: Annotated[str, Option(envvar="NEARCUBE_JOIN", help="The head's HOST:PORT. Without it, be the head.")] = "",
    address: Annotated[
        str, Option(envvar="NEARCUBE_ADDRESS", help="Where other nodes reach this one. A head's default is loopback.")
    ] = "",
    ray_port: Annotated[int, Option(envvar="NEARCUBE_RAY_PORT", min=0, max=65535, help="A head's port.")] = 6379,
    data: DataOption = DEFAULT_DATA,
) -> None:
    """Run a Ray node that keeps shards in its data folder. Every node needs the same RAY_AUTH_TOKEN."""
    from nearcube.cluster.node import running_node, watch_over
    from nearcube.storage.folder import DataFolder

    start_logging("text")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        closing(DataFolder(data)),
        running_node(data, join=join, host=address, port=ray_port) as running,
    ):
        log.info("Ready as a node of the cluster at %s", running.gcs_address)
        watch_over(running, threading.Event())
