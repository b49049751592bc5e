"""One request as a front end sees it: its body, the database, and a way to do work that ends if the client leaves."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from nearcube.database.interface import Collection
from nearcube.model.operations import Operation, Outcome
from nearcube.model.queries import Checkpoint
from nearcube.server.http.bodies import Bytes, Model, parse_in_pieces, parse_whole
from nearcube.server.http.lanes import FEW_POINTS, Lane, body_lane
from nearcube.server.http.limits import SMALL_BODY_BYTES
from nearcube.server.http.service import Service

T = TypeVar("T")

# Where the gateway puts a request's call in its ASGI scope.
CALL = "nearcube.call"
# Work that is over sooner is not worth the task that listens for the client leaving.
UNWATCHED_SECONDS = 0.01


async def leave_short_cut() -> None:
    """Comes before anything that must not be done twice. See `protocol.py`."""
    await asyncio.sleep(0)


class Call:
    __slots__ = ("_job", "_over", "_receive", "_watch", "body", "service")

    def __init__(self, service: Service, body: Bytes, receive: Receive) -> None:
        self.service, self.body = service, body
        self._receive = receive
        self._over = False
        self._job: asyncio.Future[Any] | None = None
        self._watch: asyncio.TimerHandle | asyncio.Task[None] | None = None

    async def parse(self, model: type[Model]) -> Model:
        if len(self.body) <= SMALL_BODY_BYTES:
            return parse_whole(model, self.body)
        return await self.run(body_lane(len(self.body)), partial(parse_in_pieces, model, self.body))

    async def collection(self, name: str) -> Collection:
        database = self.service.database
        found = database.get_if_open(name)
        return await self.run(Lane.CATALOG, lambda _: database.get(name)) if found is None else found

    async def write(
        self, collection: Collection, points: int, build: Callable[[], Sequence[Operation]]
    ) -> list[Outcome]:
        """Build a write of about so many points, and apply it. Once it is queued, it goes ahead whatever happens."""

        def queue(checkpoint: Checkpoint) -> Future[list[Outcome]]:
            operations = build()
            checkpoint()  # A client that has given up may have sent a newer write since.
            return collection.write(operations)

        if points <= FEW_POINTS and len(self.body) <= SMALL_BODY_BYTES:
            queued = collection.write(build())
        else:
            queued = await self.run(body_lane(len(self.body)), queue)
        return await asyncio.wrap_future(queued)

    async def run(self, lane: Lane, work: Callable[[Checkpoint], T]) -> T:
        """Run `work(checkpoint)` on a thread. If the client leaves, it is never begun, or its checkpoint raises."""
        await leave_short_cut()
        self._checkpoint()
        loop = asyncio.get_running_loop()
        self._watch = self._watch or loop.call_later(UNWATCHED_SECONDS, self._start_watching)
        self._job = job = loop.run_in_executor(self.service.lanes[lane], copy_context().run, work, self._checkpoint)
        try:
            return await job
        except asyncio.CancelledError:
            self._checkpoint()
            raise

    def close(self) -> None:
        self._over, self.body = True, b""  # An idle connection keeps its last scope.
        if self._watch is not None:
            self._watch.cancel()
            self._watch = self._job = None

    def _checkpoint(self) -> None:
        if self._over:
            raise ClientDisconnect

    def _start_watching(self) -> None:
        self._watch = asyncio.create_task(self._end_with_client())

    async def _end_with_client(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._over = True
        if self._job is not None:
            self._job.cancel()
