"""Who may do what: API keys or, on a server without one, only programs and pages on this machine."""

import hmac
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

from starlette.exceptions import HTTPException

from nearcube.settings import is_loopback

_HOST = re.compile(rb"(?:\[(.+)\]|([^:]+))(?::\d+)?")


@lru_cache(64)
def _names_loopback(host_header: bytes) -> bool:
    match = _HOST.fullmatch(host_header)
    return match is not None and is_loopback((match[1] or match[2]).decode("latin-1"))


@dataclass(frozen=True)
class Access:
    key: bytes | None = field(default=None, repr=False)
    read_key: bytes | None = field(default=None, repr=False)

    def check(self, headers: dict[bytes, bytes], is_public: Callable[[], bool], only_reads: Callable[[], bool]) -> None:
        """Raise a 401 or a 403 unless the request is allowed."""
        if self.key is None:
            _check_origin(headers, is_public)
            return
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        given = given.strip() if scheme.lower() == b"bearer" else b""
        if hmac.compare_digest(given, self.key) or is_public():
            return
        if self.read_key is None or not hmac.compare_digest(given, self.read_key):
            problem = "the API key is wrong" if given else "this server needs an API key"
            raise HTTPException(401, f"{problem}: send Authorization: Bearer KEY", {"WWW-Authenticate": "Bearer"})
        if not only_reads():
            raise HTTPException(403, "this API key is read-only")


def _check_origin(headers: dict[bytes, bytes], is_public: Callable[[], bool]) -> None:
    host = headers.get(b"host", b"localhost")
    # A page whose own name has been pointed at 127.0.0.1 passes for the same origin, except in this header.
    if not _names_loopback(host):
        raise HTTPException(403, "without an API key, the Host header should be localhost or a loopback address")
    origin = headers.get(b"origin")
    foreign = origin is not None and origin.partition(b"://")[2] != host
    # Images, scripts and links carry no Origin. A link to a public page is harmless.
    embedded = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site") and not is_public()
    if foreign or embedded:
        raise HTTPException(403, "without an API key, pages from another origin are refused")
