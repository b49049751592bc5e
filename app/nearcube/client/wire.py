"""One call to the server: its request, its retries, and its failures as exceptions."""

import os
import random
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import httpx
from pydantic_core import from_json

from nearcube import errors
from nearcube.client.backend import closed
from nearcube.client.calls import Pause, Steps
from nearcube.settings import is_loopback

DEFAULT_URL = "http://127.0.0.1:8000"
CONNECT_SECONDS = 10
# Under the server's own time-out, so that it seldom closes a connection that is about to be used.
KEEP_ALIVE_SECONDS = 60
FIRST_PAUSE = 0.2
# httpcore copies what is left of a piece after every partial send.
PIECE_BYTES = 256 << 10

_BY_CODE = {kind.code: kind.error for kind in errors.ERROR_KINDS}
# What HTTP itself refuses, in the server or in a proxy before it.
_BY_STATUS: dict[int, type[errors.NearcubeError]] = {
    **dict.fromkeys((401, 403), errors.AccessError),
    **dict.fromkeys((413, 414, 431), errors.InvalidInputError),
    **dict.fromkeys((408, 429, 502, 503, 504), errors.UnavailableError),
}
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


class _Pieces(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, content: bytes) -> None:
        self._content = content

    def __iter__(self) -> Iterator[bytes]:
        return (self._content[start : start + PIECE_BYTES] for start in range(0, len(self._content), PIECE_BYTES))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._content


class _Exchange(NamedTuple):
    pool: Any
    request: httpx.Request

    def run(self) -> Any:
        return self.pool.send(self.request)

    def run_async(self) -> Any:
        return self.pool.send(self.request)


class _Closing(NamedTuple):
    pool: Any

    def run(self) -> None:
        self.pool.close()

    async def run_async(self) -> None:
        await self.pool.aclose()


class Wire:
    def __init__(
        self,
        pool_type: Callable[..., Any],
        url: str | None,
        api_key: str | None,
        timeout: float,
        retries: int,
        verify: ssl.SSLContext | bool,
    ) -> None:
        url = url or os.environ.get("NEARCUBE_URL") or DEFAULT_URL
        try:
            self.base = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise errors.InvalidInputError(f"the URL should be like {DEFAULT_URL}: {error}") from None
        if self.base.scheme not in ("http", "https") or not self.base.host:
            raise errors.InvalidInputError(f"the URL should be like {DEFAULT_URL}")
        self.url = str(self.base.copy_with(userinfo=b"")).rstrip("/")
        self._headers = [(b"host", self.base.netloc), (b"content-type", b"application/json")]
        if key := (os.environ.get("NEARCUBE_API_KEY", "") if api_key is None else api_key).strip():
            if not key.isprintable():
                raise errors.InvalidInputError("the API key should be one line of printable characters")
            self._headers.append((b"authorization", f"Bearer {key}".encode()))
        self._extensions = {"timeout": httpx.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS)).as_dict()}
        self._timeout, self._retries = timeout, retries
        # Parsing a URL takes as long as a search.
        self._locate = lru_cache(256)(lambda path: httpx.URL(f"{str(self.base).rstrip('/')}{path}"))
        self._new_pool = partial(
            pool_type,
            # Plain HTTP needs no certificates, and loading them is slow. This context trusts none.
            verify=verify if self.base.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            # A proxy named in the environment would get the key, and could not reach this machine's server.
            trust_env=not is_loopback(self.base.host),
            limits=httpx.Limits(max_connections=100, keepalive_expiry=KEEP_ALIVE_SECONDS),
        )
        self._pools = {os.getpid(): self._new_pool()}

    def call(
        self, method: str, path: str, body: bytes = b"", *, writes: bool = False, once: bool = False
    ) -> Steps[Any]:
        """The reply's JSON.

        A call that `writes` is sent again only if it certainly had no effect. Even an upsert could otherwise undo
        what another client wrote between its two copies.
        """
        if self._pool().is_closed:
            raise closed()
        exchange = _Exchange(self._pool(), self._request(method, path, body))
        failures, deadline = 0, time.monotonic() + self._timeout
        while True:
            outcome: httpx.Response | httpx.RequestError
            try:
                outcome = yield exchange
            except httpx.RequestError as failure:
                outcome = failure
            if isinstance(outcome, httpx.Response) and outcome.is_success:
                return self._read(outcome)
            error, untouched = self._judge(outcome)
            passing = isinstance(error, errors.UnavailableError)
            if writes and passing and not untouched:
                raise _outcome_unknown(error)
            if once or not self._retries:
                raise error
            if untouched and (pause := _asked_pause(outcome)) and time.monotonic() + pause < deadline:
                yield Pause(pause * random.uniform(1, 1.25))
                continue
            # After a time-out the server is probably still at work, and asking again would add to it.
            if failures >= self._retries or not passing or isinstance(outcome, httpx.ReadTimeout):
                raise error
            yield Pause(FIRST_PAUSE * 2**failures * random.uniform(0.75, 1.25))
            failures += 1

    def close(self) -> Steps[None]:
        yield _Closing(self._pool())

    def _pool(self) -> Any:
        """This process's connections. A forked child that used its parent's would read the parent's replies.

        The child keeps the parent's pool, untouched: to close it would take its sockets off the parent's event loop.
        """
        process = os.getpid()
        return self._pools.get(process) or self._pools.setdefault(process, self._new_pool())

    def _request(self, method: str, path: str, content: bytes) -> httpx.Request:
        try:
            url = self._locate(path)
        except httpx.InvalidURL as error:
            raise errors.InvalidInputError(f"the request cannot be sent: {error}") from None
        headers = [*self._headers, (b"content-length", b"%d" % len(content))]
        return httpx.Request(method, url, headers=headers, stream=_Pieces(content), extensions=self._extensions)

    def _read(self, response: httpx.Response) -> Any:
        try:
            return from_json(response.content)
        except ValueError:
            raise errors.NearcubeError(f"{self.url} did not answer in JSON; is it a Nearcube server?") from None

    def _judge(self, outcome: httpx.Response | httpx.RequestError) -> tuple[errors.NearcubeError, bool]:
        """The exception for a failure, and whether it is a passing one that certainly changed nothing."""
        error: errors.NearcubeError
        if isinstance(outcome, httpx.RequestError):
            unsent, cause = isinstance(outcome, _NEVER_SENT), str(outcome) or type(outcome).__name__
            hint = "; is `nearcube serve` running there?" if unsent else ""
            error = errors.UnavailableError(f"no answer from {self.url} ({cause}){hint}")
            error.__cause__ = outcome
            return error, unsent
        status = outcome.status_code
        try:
            problem = from_json(outcome.content)["error"]
            code, message = str(problem["code"]), problem["message"]
        except (ValueError, KeyError, TypeError):
            code, message = "", f"{self.url} answered {status} {outcome.reason_phrase}"
        if status == 404 and code != "not_found":
            hint = f"is {self.url} a Nearcube server's address, with no /v1 at its end?"
            return errors.NearcubeError(f"there is no route {outcome.request.url.path}; {hint}"), False
        error = (_BY_CODE.get(code) or _BY_STATUS.get(status, errors.NearcubeError))(message)
        if status >= 500 and "x-request-id" in outcome.headers:
            error.add_note(f"The request's id in the server's log is {outcome.headers['x-request-id']}.")
        return error, code == "unavailable" or status == 429


def _outcome_unknown(cause: errors.NearcubeError) -> errors.NearcubeError:
    error = errors.PartialWriteError(*cause.args)
    error.__cause__ = cause.__cause__
    for note in [*getattr(cause, "__notes__", ()), "The write may have been applied, so it was not sent again."]:
        error.add_note(note)
    return error


def _asked_pause(outcome: object) -> float:
    seconds = outcome.headers.get("retry-after", "") if isinstance(outcome, httpx.Response) else ""
    return float(seconds) if seconds.isdecimal() else 0.0
