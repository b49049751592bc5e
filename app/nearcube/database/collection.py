"""A collection in this process: one shard, which is opened at its first use."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager

from nearcube.errors import DamagedError, NearcubeError, UnavailableError
from nearcube.model.operations import Operation, Outcome, check_operations
from nearcube.model.queries import Checkpoint, Describe, Query, R, carry_on
from nearcube.model.schema import Schema
from nearcube.query.run import run_query, run_quickly
from nearcube.shard.draft import Draft
from nearcube.shard.shard import Shard
from nearcube.shard.snapshot import Snapshot
from nearcube.shard.writer import Writer

logger = logging.getLogger(__name__)


class LocalCollection:
    """Implements `interface.Collection`. Damage takes it out of service until the next start."""

    def __init__(self, name: str, open_shard: Callable[[], Shard]) -> None:
        self.name = name
        self._open_shard = open_shard
        self._opening = threading.Lock()
        self._shard: Shard | None = None
        self._refusal: NearcubeError | None = None
        self._writer = Writer(self._writing)

    @property
    def is_open(self) -> bool:
        return self._shard is not None and self._shard.refusal is None

    @property
    def was_opened(self) -> bool:
        return self._shard is not None

    @property
    def schema(self) -> Schema:
        return (self._shard or self.open()).snapshot.schema

    @property
    def marker(self) -> str | None:
        """The last one that was committed with a write."""
        self.snapshot()
        return self.open().marker

    def open(self) -> Shard:
        """Raises the reason if it is out of service. A failure other than damage is not remembered."""
        shard = self._shard
        if shard is not None and shard.refusal is None:
            return shard
        with self.guarded("could not be opened"), self._opening:
            if self._shard is None:
                self._shard = self._open_shard()
            self._shard.check_in_service()
            return self._shard

    def write(
        self, operations: Sequence[Operation], *, marker: str | None = None, dry_run: bool = False
    ) -> Future[list[Outcome]]:
        """A `marker` is kept with the commit. A `dry_run` gives the outcomes or the refusal, and changes nothing."""
        return self._writer.submit(check_operations(self.open().snapshot.schema, operations), marker, dry_run)

    def snapshot(self) -> Snapshot:
        """One that holds every acknowledged write."""
        shard = self.open()
        if shard.is_current:
            return shard.snapshot
        with self.guarded("could not take in the latest writes"):
            return shard.latest()

    def read(self, query: Query[R], checkpoint: Checkpoint = carry_on, *, snapshot: Snapshot | None = None) -> R:
        """Answers from `snapshot`, if one was taken earlier."""
        snapshot = snapshot or self.snapshot()
        if type(query) is Describe:
            self.open().ask_for_merge()
        try:
            return run_query(snapshot, query, checkpoint)
        except DamagedError as error:
            raise self._damaged(error) from None

    def read_quickly(self, query: Query[R]) -> R | None:
        shard = self._shard
        if shard is None or shard.refusal is not None or not shard.is_current:
            return None
        try:
            return run_quickly(shard.snapshot, query)
        except DamagedError as error:
            raise self._damaged(error) from None

    def optimize(self) -> None:
        """Return once no merge is pending in this process."""
        self.snapshot()
        try:
            self.open().optimize()
        except DamagedError as error:
            raise self._damaged(error) from None

    def close(self, refusal: NearcubeError) -> None:
        """Finish the queued writes. Later calls raise `refusal`."""
        self._writer.finish()
        with self._opening:
            self._refusal, shard, self._shard = refusal, self._shard, None
            self._open_shard = self._refuse
        if shard is not None:
            shard.close(refusal)

    @contextmanager
    def guarded(self, failure: str) -> Iterator[None]:
        """For work on its files: refused if it is out of service, and failing only with errors that name it."""
        if self._refusal is not None:
            self._refuse()
        try:
            yield
        except DamagedError as error:
            raise self._damaged(error) from None
        except NearcubeError:
            raise
        except Exception as error:
            logger.exception("Collection %s %s", self.name, failure)
            cause = type(error).__name__
            raise UnavailableError(f"collection {self.name!r} {failure} ({cause}); nothing was changed") from error

    @contextmanager
    def _writing(self) -> Iterator[Draft]:
        with self.guarded("could not take the write"), self.open().writing() as draft:
            yield draft

    def _refuse(self) -> Shard:
        assert self._refusal is not None
        raise type(self._refusal)(*self._refusal.args)

    def _damaged(self, cause: DamagedError) -> NearcubeError:
        """Take the collection out of service, without waiting. Its files are left as they are."""
        if self._refusal is None:
            self._refusal = DamagedError(
                f"collection {self.name!r} is damaged, and out of service: {cause}. Restore it from a backup"
            )
            logger.error("%s", self._refusal)
        if (shard := self._shard) is not None:
            shard.refuse(self._refusal)
        return type(self._refusal)(*self._refusal.args)
