"""Starts this machine's Ray node, with authentication on and nothing that reports home.

Ray reads its settings from the environment when it is imported, so this module imports it late, and the rest of
the package is imported only once a node runs.
"""

import ipaddress
import os
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nearcube.errors import InvalidInputError, UnavailableError
from nearcube.extras import needs_extra
from nearcube.storage.volume import volume_name

LOOPBACK = "127.0.0.1"
DATA_VARIABLE = "NEARCUBE_DATA"
# Marks the node that a front end runs for itself, which holds no shards.
FRONT_LABEL = "nearcube-front"
# Only requests and replies pass through it.
OBJECT_STORE_BYTES = 1 << 30
RAY_SETTINGS = {
    # Ray gives a node up after five failed checks.
    "health_check_period_ms": 1000,
    "health_check_initial_delay_ms": 1000,
    # Both are only for the dashboard, and cost time in every call.
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    # Smaller requests and replies go straight to their receiver, and not through the object store.
    "max_direct_call_object_size": 8 << 20,
}


def watch_over(node: Any, closed: threading.Event) -> None:
    """Return once `closed` is set, or raise once the node has stopped."""
    while not closed.wait(0.5):
        if dead := node.dead_processes():
            raise UnavailableError(f"Ray's {dead[0][0]} has stopped, perhaps because the head has: start again")


@contextmanager
def running_node(data: Path | None, *, join: str = "", host: str = "", port: int = 0) -> Iterator[Any]:
    """A node that joins the head at `join`, or else is the head, on `port`. Call it on the main thread:
    Ray's processes end with the thread that started them."""
    head = _head_address(join) if join else None
    own = _address_towards(head) if head and not host else _resolve(host or LOOPBACK)
    os.environ.update(RAY_AUTH_MODE="token", RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_UV_RUN_RUNTIME_ENV="0")
    # Whatever its name says, this stops Ray from aiming at a public address to find its own, and from swapping
    # loopback for what it finds. Every node here is told its address.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    if data is not None:
        volume_name(data)
        os.environ[DATA_VARIABLE] = str(data.absolute())
    with tempfile.TemporaryDirectory(prefix="nearcube-", ignore_cleanup_errors=True) as scratch:
        node = _start(
            node_ip_address=own,
            temp_dir=scratch,
            labels={} if data else {FRONT_LABEL: "true"},
            gcs_address=head and f"{head[0]}:{head[1]}",
            gcs_server_port=port,
            _system_config={} if head else RAY_SETTINGS,
        )
        try:
            yield node
        finally:
            node.kill_all_processes(check_alive=False, allow_graceful=True, wait=True)


def _start(**settings: Any) -> Any:
    with needs_extra("cluster", "ray"):
        from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
        from ray._private.node import Node
        from ray._private.parameter import RayParams
        from ray.exceptions import AuthenticationError

    class QuietNode(Node):
        def start_api_server(self, **_: Any) -> None:
            """Left out. With the dashboard and usage statistics off, this process still asks the cloud metadata
            addresses where it is, and reports that the statistics are off. `ray start` always runs it."""

    try:
        ensure_token_if_auth_enabled(create_token_if_missing=False)
        parameters = RayParams(
            num_cpus=0,  # Shards reserve none, and Ray would start an idle worker for each.
            num_gpus=0,
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            no_monitor=True,
            dashboard_agent_listen_port=0,
            **settings,
        )
        return QuietNode(parameters, head=not settings["gcs_address"], shutdown_at_exit=False)
    except AuthenticationError:
        raise InvalidInputError("set RAY_AUTH_TOKEN to the cluster's secret, the same on every node") from None
    except (RuntimeError, OSError) as error:
        raise UnavailableError(f"Ray did not start: {error}") from error


def _head_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise InvalidInputError(f"the head's address should be HOST:PORT, not {address!r}")
    return _resolve(host), int(port)


def _resolve(host: str) -> str:
    try:
        address = socket.gethostbyname(host)
    except OSError as error:
        raise InvalidInputError(f"{host!r} has no IPv4 address: {error.strerror}") from None
    if ipaddress.ip_address(address).is_unspecified:
        raise InvalidInputError(f"a node needs the address at which the others reach it, not {host!r}")
    return address


def _address_towards(head: tuple[str, int]) -> str:
    """This machine's address as the head sees it. Left to itself, Ray aims at a public address to find one."""
    try:
        with socket.create_connection(head, timeout=10) as connection:
            return str(connection.getsockname()[0])
    except OSError as error:
        raise UnavailableError(f"no Ray head answers at {head[0]}:{head[1]}: {error}") from None
