"""How a method is written once for both clients: as a generator that yields each wait, and never waits itself."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator
from functools import update_wrapper
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

P = ParamSpec("P")
T = TypeVar("T")


class Step(Protocol):
    """Something that takes time, with a way to wait for it in a thread and one on an event loop."""

    def run(self) -> Any: ...

    def run_async(self) -> Awaitable[Any]: ...


# Each step's result is sent back into the generator, and its exception is thrown there.
Steps = Generator[Step, Any, T]


class Blocking:
    def _run(self, steps: Steps[T]) -> T:
        try:
            step = next(steps)
            while True:
                try:
                    outcome = step.run()
                except Exception as failure:
                    step = steps.throw(failure)
                else:
                    step = steps.send(outcome)
        except StopIteration as end:
            result: T = end.value
            return result


class Awaiting:
    async def _run(self, steps: Steps[T]) -> T:
        try:
            step = next(steps)
            while True:
                try:
                    outcome = await step.run_async()
                except Exception as failure:
                    step = steps.throw(failure)
                else:
                    step = steps.send(outcome)
        except StopIteration as end:
            result: T = end.value
            return result


class Pause:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def run(self) -> None:
        time.sleep(self._seconds)

    def run_async(self) -> Awaitable[None]:
        return asyncio.sleep(self._seconds)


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
