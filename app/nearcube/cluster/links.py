"""Calls to actors that may be slow, starting or gone.

A slow actor is waited for as long as it answers pings. One that does not is looked for again, and the call is
repeated on its successor, unless it makes a change. Waits are counted in ticks, so a pause of this process does not
use them up.
"""

import logging
import pickle
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from nearcube.cluster.layout import Place
from nearcube.cluster.tickets import HeldUpError, LapsedError, Tickets
from nearcube.errors import NearcubeError, PartialWriteError, UnavailableError

REGISTRY = "registry"
TICK_SECONDS = 1.0
HELD_UP_SECONDS = 0.05
PATIENCE = 5
# Long enough to compile the kernels and load a large index.
START_PATIENCE = 600
STAGINGS = 3

log = logging.getLogger(__name__)
_pack = partial(pickle.dumps, protocol=pickle.HIGHEST_PROTOCOL)


class Actor:
    """What the actors share. Requests and replies are plain pickles, which Ray passes on faster than objects.
    A refusal travels as a reply, because Ray would wrap and log an exception."""

    def __init__(self) -> None:
        self._tickets = Tickets()

    def call(self, request: bytes) -> bytes:
        method, *arguments = pickle.loads(request)
        try:
            outcome = getattr(self, method)(*arguments)
            if isinstance(outcome, Future):
                outcome = outcome.result()
        except NearcubeError as refusal:
            outcome = refusal
        return _pack(outcome)

    def stage(self, method: str, lane: str, *arguments: Any) -> str:
        """A ticket for a call that makes a change. Its first argument names what it changes."""
        return self._tickets.stage(lane, partial(getattr(self, method), lane, *arguments))

    def confirm(self, ticket: str) -> Any:
        return self._tickets.confirm(ticket)

    def discard(self, ticket: str) -> None:
        self._tickets.discard(ticket)

    @ray.method(concurrency_group="pings")
    def ping(self) -> None:
        pass


def running_actor(name: str) -> Any:
    try:
        return ray.get_actor(name)
    except ValueError:
        raise UnavailableError("it is not running") from None


def lasting_actor(kind: type[Actor], name: str, threads: int, *arguments: Any, **placement: Any) -> Any:
    """The cluster's one actor of this name, started if need be. It outlives whoever started it."""
    with suppress(UnavailableError):
        return running_actor(name)
    options = {"num_cpus": 0, "max_concurrency": threads, "concurrency_groups": {"pings": 1}, **placement}
    options["enable_task_events"] = False
    return ray.remote(**options)(kind).options(name=name, lifetime="detached", get_if_exists=True).remote(*arguments)


def host_links(start_host: Callable[[Place], None]) -> Callable[[Place], "Link"]:
    def find(place: Place) -> Any:
        start_host(place)
        return running_actor(str(place))

    return cache(lambda place: Link(str(place), partial(find, place)))


class _Sent(NamedTuple):
    actor: Any = None
    reply: Any = None


class Link:
    """The way to one actor. `find` returns its handle, or raises UnavailableError."""

    def __init__(self, name: str, find: Callable[[], Any]) -> None:
        self._name = name
        self._find = find
        # Set only while it answers, so that requests never pile up at an actor that is not serving.
        self._actor: Any = None
        self._problem = ""

    @property
    def is_up(self) -> bool:
        return self._actor is not None

    def call(self, *request: Any, patience: int = PATIENCE) -> Any:
        return results(call_each([(self, request)], patience))[0]

    def change(self, *request: Any) -> Any:
        return results(change_each([(self, request)]))[0]

    def tell(self, *request: Any) -> None:
        """Send a call whose answer does not matter, unless the actor is down."""
        self._send(request)

    @staticmethod
    def wake_all(links: Iterable["Link"]) -> None:
        """Start the actors side by side, and wait while they load, but not for a node that is absent."""
        if asleep := [link for link in links if not link.is_up]:
            with ThreadPoolExecutor(len(asleep), "nearcube-wake") as threads:
                list(threads.map(Link._wake, asleep))

    def _wake(self) -> None:
        with suppress(RayError, NearcubeError):
            for _ in range(START_PATIENCE):
                with suppress(GetTimeoutError):
                    self._ping()
                    return

    def _send(self, request: Sequence[Any]) -> _Sent:
        actor = self._actor
        return _Sent() if actor is None else _Sent(actor, actor.call.remote(_pack(request)))

    def _persist(self, request: Sequence[Any], sent: _Sent, patience: int, once: bool) -> Any:
        misses, was_sent = 0, sent.reply is not None
        while misses < patience:
            if sent.reply is not None:
                try:
                    return pickle.loads(ray.get(sent.reply, timeout=TICK_SECONDS if self.is_up else 0))
                except GetTimeoutError:
                    pass
                except RayTaskError as fault:
                    return fault
                except RayError:
                    sent, self._actor, misses = _Sent(), None, misses + 1
                    if once:
                        break
            next_tick = time.monotonic() + TICK_SECONDS
            try:
                if self._ping() != sent.actor:
                    if once and was_sent:
                        break
                    sent = self._send(request)
                    was_sent = sent.reply is not None
            except (RayError, NearcubeError):
                misses += 1
                time.sleep(max(0, next_tick - time.monotonic()))
        problem = f"{self._name} is down: {self._problem or 'it stopped during the request'}"
        if once and was_sent:
            return PartialWriteError(f"{problem}, so the change may or may not have been made there")
        return UnavailableError(problem)

    def _ping(self) -> Any:
        try:
            actor = self._actor or self._find()
            ray.get(actor.ping.remote(), timeout=TICK_SECONDS)
        except (RayError, NearcubeError) as error:
            problem = str(error) if isinstance(error, NearcubeError) else "it does not answer, or is still starting"
            if problem != self._problem and not isinstance(error, GetTimeoutError):
                log.warning("%s is down: %s", self._name, error)
            self._actor, self._problem = None, problem
            raise
        self._actor, self._problem = actor, ""
        return actor


Calls = Sequence[tuple[Link, Sequence[Any]]]


def call_each(calls: Calls, patience: int = PATIENCE, *, once: bool = False) -> list[Any]:
    """Make the calls side by side. Each outcome is a result or an exception.

    With `once`, none is sent twice, and one that was sent and not answered gives a PartialWriteError.
    """
    outcomes = _call_each(calls, patience, once)
    while not once and (held := [n for n, outcome in enumerate(outcomes) if isinstance(outcome, HeldUpError)]):
        time.sleep(HELD_UP_SECONDS)
        for n, outcome in zip(held, _call_each([calls[n] for n in held], patience, once), strict=True):
            outcomes[n] = outcome
    return outcomes


def _call_each(calls: Calls, patience: int, once: bool) -> list[Any]:
    sent = [link._send(request) for link, request in calls]
    if all(call.reply is not None for call in sent):
        with suppress(RayError):
            return list(map(pickle.loads, ray.get([call.reply for call in sent], timeout=TICK_SECONDS)))
    with ThreadPoolExecutor(len(calls), "nearcube-retry") as threads:
        waits = [
            threads.submit(link._persist, ask, call, patience, once)
            for (link, ask), call in zip(calls, sent, strict=True)
        ]
        return [wait.result() for wait in waits]


def change_each(calls: Calls, patience: int = PATIENCE, *, together: bool = True) -> list[Any]:
    """`call_each` for changes, each of which is made at most once. `together`, none begins unless all are staged."""
    outcomes: dict[int, Any] = {}
    pending, lapses = list(range(len(calls))), 0
    while pending and lapses < STAGINGS:
        staged = call_each([(calls[n][0], ("stage", *calls[n][1])) for n in pending], patience)
        outcomes.update(zip(pending, staged, strict=True))
        tickets = {n: outcomes[n] for n in pending if isinstance(outcomes[n], str)}
        if together and (failure := first_failure(staged)):
            for n, ticket in tickets.items():
                calls[n][0].tell("discard", ticket)
            return [failure] * len(calls)
        made = call_each([(calls[n][0], ("confirm", ticket)) for n, ticket in tickets.items()], patience, once=True)
        outcomes.update(zip(tickets, made, strict=True))
        pending, together = [n for n in tickets if isinstance(outcomes[n], LapsedError | HeldUpError)], False
        if any(isinstance(outcome, HeldUpError) for outcome in made):
            time.sleep(HELD_UP_SECONDS)
        else:
            lapses += 1
    return list(outcomes.values())


def first_failure(outcomes: list[Any]) -> Exception | None:
    return next((outcome for outcome in outcomes if isinstance(outcome, Exception)), None)


def results(outcomes: list[Any]) -> list[Any]:
    """All of the results, or else the first failure: never some of them."""
    if failure := first_failure(outcomes):
        raise failure
    return outcomes
