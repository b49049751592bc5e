"""Finds out which of Ray's nodes has which volume."""

import logging
import os
import threading
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nearcube.cluster.node import DATA_VARIABLE, FRONT_LABEL
from nearcube.storage.volume import volume_name

MIN_SLOTS = 4

log = logging.getLogger(__name__)


class Mount(NamedTuple):
    """A volume on a live node."""

    volume: str
    node: str
    root: Path
    slots: int


def data_folder(default: Path) -> Path:
    """This node's data folder. One that `ray start` started may not have named any."""
    return Path(os.environ.get(DATA_VARIABLE) or default).absolute()


def on_node(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


@ray.remote(num_cpus=0, max_retries=0)
def _look(node: str, default: Path) -> Mount:
    root = data_folder(default)
    return Mount(volume_name(root), node, root, max(MIN_SLOTS, os.cpu_count() or 1))


class Volumes:
    def __init__(self, default: Path) -> None:
        self._default = default
        self._asked: dict[str, Any] = {}
        self._lock = threading.Lock()

    def mounted(self, timeout: float) -> dict[str, Mount]:
        """By volume. Each node is asked once, and those that have not answered within `timeout` are left out."""
        with self._lock:
            known = ray.nodes()  # type: ignore[no-untyped-call]
            nodes = [node["NodeID"] for node in known if node["Alive"] and FRONT_LABEL not in node["Labels"]]
            self._asked = asked = {node: self._asked.get(node) or self._ask(node) for node in nodes}
        answered, _ = ray.wait(list(asked.values()), num_returns=len(asked), timeout=timeout)
        mounts = {}
        for node, answer in asked.items():
            try:
                if answer in answered:
                    mount: Mount = ray.get(answer)
                    mounts[mount.volume] = mount
            except RayError as error:
                log.warning("Node %s has no usable data folder: %s", node, error)
                with self._lock:
                    self._asked = {other: reply for other, reply in self._asked.items() if other != node}
        return mounts

    def _ask(self, node: str) -> Any:
        return _look.options(scheduling_strategy=on_node(node)).remote(node, self._default)
