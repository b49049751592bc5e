"""A job is a request that spans several calls to hosts. It lasts only while its front end keeps saying so."""

import itertools
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from nearcube.errors import UnavailableError
from nearcube.model.queries import Checkpoint, carry_on

TICK_SECONDS = 0.05
TICKS_A_HEARTBEAT = 20
SILENCE_SECONDS = 10


@contextmanager
def attended_job(tell_hosts: Callable[[str, str], None], checkpoint: Checkpoint = carry_on) -> Iterator[str]:
    """The name of a job that ends with the block, or as soon as `checkpoint` raises."""
    job, done = secrets.token_hex(12), threading.Event()

    def attend() -> None:
        with suppress(Exception):  # The block's own thread learns why from its next checkpoint.
            for tick in itertools.count(1):
                if done.wait(TICK_SECONDS):
                    break
                checkpoint()
                if tick % TICKS_A_HEARTBEAT == 0:
                    tell_hosts("keep_job", job)
        tell_hosts("end_job", job)

    threading.Thread(target=attend, name="nearcube-job", daemon=True).start()
    try:
        yield job
    finally:
        done.set()


@dataclass
class Job:
    heard: float = field(default_factory=time.monotonic)
    # By shard, the way to read its snapshot.
    readers: dict[str, Callable[..., Any]] = field(default_factory=dict)


class Jobs:
    """The jobs that a host takes part in."""

    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        threading.Thread(target=self._keep_ending_silent, name="nearcube-jobs", daemon=True).start()

    def __contains__(self, name: str) -> bool:
        return name in self._jobs

    def __getitem__(self, name: str) -> Job:
        if (job := self._jobs.get(name)) is None:
            raise UnavailableError("a shard restarted during the request, or lost touch with the front end")
        return job

    def begin(self, name: str) -> Job:
        return self._jobs.setdefault(name, Job())

    def keep(self, name: str) -> None:
        if job := self._jobs.get(name):
            job.heard = time.monotonic()

    def end(self, name: str) -> None:
        self._jobs.pop(name, None)

    def check(self, name: str) -> None:
        """The checkpoint of a job's work."""
        self[name]

    def _keep_ending_silent(self) -> None:
        while True:
            time.sleep(1)
            for name in [
                name for name, job in self._jobs.copy().items() if time.monotonic() > job.heard + SILENCE_SECONDS
            ]:
                self.end(name)
