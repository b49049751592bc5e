"""Makes this process a front end of a cluster. Ray is imported only once a node runs; `node.py` says why."""

import logging
import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from nearcube.cluster.node import running_node, watch_over
from nearcube.database.interface import Database
from nearcube.errors import UnavailableError

log = logging.getLogger(__name__)


@contextmanager
def on_ray(address: str, data: Path, default_shards: int | None) -> Iterator[Database]:
    """The database of the cluster at `address`, or of a private one that keeps its shards in `data`."""
    if address == "local":
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
        starting = running_node(data)
    else:
        starting = running_node(None, join=address)
    with starting as node:
        import ray

        from nearcube.cluster.database import ClusterDatabase

        ray.init(
            node.gcs_address,
            namespace="nearcube",
            logging_level=logging.WARNING,
            _node_ip_address=node.node_ip_address,
            _temp_dir=node.temp_dir,
        )
        closed = threading.Event()
        threading.Thread(target=_end_with, args=[node, closed], name="nearcube-node", daemon=True).start()
        try:
            with closing(ClusterDatabase(data, default_shards)) as database:
                yield database
        finally:
            closed.set()
            ray.shutdown()


def _end_with(node: Any, closed: threading.Event) -> None:
    try:
        watch_over(node, closed)
    except UnavailableError as error:
        log.error("%s", error)
        os._exit(1)  # A driver cannot rejoin, and an orderly end would wait for Ray. It holds no data.
