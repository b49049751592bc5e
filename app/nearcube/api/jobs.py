"""Long computations, kept off the threads that searches use, and ended when their caller leaves."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, TypeVar

from starlette.requests import Request

from nearcube.errors import UnavailableError

T = TypeVar("T")
Checkpoint = Callable[[], None]


async def run_job(request: Request, threads: Executor, work: Callable[[Checkpoint], T]) -> T:
    """Run `work(checkpoint)`. The checkpoint raises once nobody waits for the answer."""
    abandoned = threading.Event()

    def checkpoint() -> None:
        if abandoned.is_set():
            raise UnavailableError("the caller has left")

    job = asyncio.wrap_future(threads.submit(work, checkpoint))
    # The body has been read, so the next message is the disconnection.
    leaving: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([job, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        abandoned.set()
        leaving.cancel()
        job.cancel()
    if job.cancelled():
        checkpoint()
    return job.result()
