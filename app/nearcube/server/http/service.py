"""What one process answers requests from."""

from ctypes import c_bool
from dataclasses import dataclass, field
from typing import Any

from nearcube.database.interface import Database
from nearcube.server.http.access import Access
from nearcube.server.http.lanes import Lanes, start_lanes
from nearcube.server.http.reports import Reporter

STARTING = "the server is starting; try again shortly"


class Load:
    """This worker's requests in progress, and the bytes of bodies and replies that each worker holds."""

    def __init__(self, sizes: Any = None, worker: int = 0) -> None:
        self.requests, self.sizes, self.worker = 0, sizes or [0], worker


@dataclass(frozen=True)
class Service:
    database: Database
    access: Access
    reporter: Reporter
    lanes: Lanes = field(default_factory=start_lanes)
    load: Load = field(default_factory=Load)
    # All workers become ready together, so that one probe speaks for the server.
    all_loaded: c_bool = field(default_factory=lambda: c_bool(True))

    @property
    def ready(self) -> bool:
        return self.database.ready and self.all_loaded.value
