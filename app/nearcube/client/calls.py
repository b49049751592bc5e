"""How a method is written once for both clients: as a generator that yields what to send, and never waits itself."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Generator
from functools import update_wrapper
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

import httpx

P = ParamSpec("P")
T = TypeVar("T")

# Yields a request, and is sent its response or its failure; or yields the seconds to pause for.
Steps = Generator[httpx.Request | float, Any, T]


class Blocking:
    _http: httpx.Client

    def _run(self, steps: Steps[T]) -> T:
        outcome: object = None
        try:
            while True:
                step = steps.send(outcome)
                try:
                    outcome = self._http.send(step) if isinstance(step, httpx.Request) else time.sleep(step)  # type: ignore[func-returns-value]
                except httpx.RequestError as failure:
                    outcome = failure
        except StopIteration as end:
            result: T = end.value
            return result


class Awaiting:
    _http: httpx.AsyncClient

    async def _run(self, steps: Steps[T]) -> T:
        outcome: object = None
        try:
            while True:
                step = steps.send(outcome)
                try:
                    outcome = await (self._http.send(step) if isinstance(step, httpx.Request) else asyncio.sleep(step))
                except httpx.RequestError as failure:
                    outcome = failure
        except StopIteration as end:
            result: T = end.value
            return result


class operation(Generic[P, T]):
    """Makes a generator of steps a plain method of a `Blocking` object, and a coroutine of an `Awaiting` one."""

    def __init__(self, steps: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        def run(owner: Any, /, *arguments: P.args, **options: P.kwargs) -> Any:
            return owner._run(steps(owner, *arguments, **options))

        self._method = update_wrapper(run, steps)

    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, T]: ...

    @overload
    def __get__(self, instance: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...

    def __get__(self, instance: object, owner: type) -> object:
        return self._method if instance is None else MethodType(self._method, instance)
