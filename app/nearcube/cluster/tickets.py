"""Puts an actor's changes in order, so that one that arrives late can never undo a newer one.

A change is first staged, which alters nothing and gives a ticket, and is made only when that ticket comes back. The
changes of one lane are made in the order of their tickets, and a ticket that keeps a later one waiting lapses. A caller
that gave up held its ticket before any newer change was staged, so its change is made before that one or never.
No clock decides that: the grace only says how long to wait.
"""

import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from nearcube.errors import UnavailableError

GRACE_SECONDS = 1.0


class LapsedError(UnavailableError):
    """The ticket's change has not been made, and never will be."""


class HeldUpError(UnavailableError):
    """The call has done nothing, and should be made again in a moment."""


@dataclass
class _Staged:
    lane: str
    make: Callable[[], Any]
    confirmed: bool = False


class Tickets:
    def __init__(self) -> None:
        # In the order of staging. A change stays here until it has been made.
        self._staged: dict[str, _Staged] = {}
        self._changed = threading.Condition()

    def stage(self, lane: str, make: Callable[[], Any]) -> str:
        ticket = secrets.token_hex(12)  # Not a count, which an actor's successor would use again.
        with self._changed:
            self._staged[ticket] = _Staged(lane, make)
        return ticket

    def discard(self, ticket: str) -> None:
        with self._changed:
            if ticket in self._staged and not self._staged[ticket].confirmed:
                del self._staged[ticket]
                self._changed.notify_all()

    def confirm(self, ticket: str) -> Any:
        """Make the change in its turn. The next begins once `make` returns, so `make` may just queue it."""
        with self._changed:
            staged = self._staged.get(ticket)
            if staged is None or staged.confirmed:
                raise LapsedError("the write was overtaken by newer ones")
            staged.confirmed = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: all(self._staged[t].confirmed for t in self._ahead(ticket)), GRACE_SECONDS)
            for earlier in self._ahead(ticket):
                self.discard(earlier)
            self._changed.wait_for(lambda: not self._ahead(ticket))
        try:
            return staged.make()
        finally:
            with self._changed:
                del self._staged[ticket]
                self._changed.notify_all()

    def _ahead(self, ticket: str) -> list[str]:
        lane = self._staged[ticket].lane
        return [other for other in takewhile(ticket.__ne__, self._staged) if self._staged[other].lane == lane]
