"""Metadata as it is stored, patched, and seen by filters."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from pydantic_core import from_json, to_json

from nearcube.errors import InvalidInputError
from nearcube.model.limits import MAX_METADATA_BYTES

Metadata = dict[str, Any]
# Values compare only with values of their own kind, so true is not 1 and "1" is not 1.
Kind = Literal["null", "boolean", "number", "text", "date"]
KINDS: dict[type, Kind] = {type(None): "null", bool: "boolean", int: "number", float: "number", str: "text"}

_ISO_DATE = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,](\d+))?)?(?:Z|[+-]\d\d(?::?\d\d)?)?)?", re.ASCII | re.IGNORECASE
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def encode(metadata: Mapping[str, Any] | None, fallback: Callable[[Any], Any] | None = None) -> bytes:
    """Compact JSON, with integers of any size kept exact. `fallback` converts values of other types."""
    if not metadata:
        return b"{}"
    encoded = to_json(metadata, fallback=fallback)
    if len(encoded) > MAX_METADATA_BYTES:
        raise InvalidInputError(f"metadata takes {len(encoded):,} bytes, and the limit is {MAX_METADATA_BYTES:,}")
    if b"NaN" in encoded or b"Infinity" in encoded:
        try:
            from_json(encoded, allow_inf_nan=False)
        except ValueError:
            raise InvalidInputError("metadata holds NaN or an infinite number; numbers should be finite") from None
    return encoded


def decode(encoded: bytes) -> Any:
    return from_json(encoded)


def decode_all(encoded: Sequence[bytes]) -> list[Any]:
    documents: list[Any] = from_json(b"[%b]" % b",".join(encoded))
    return documents


def merge(metadata: Any, changes: Metadata) -> Metadata:
    """Apply a JSON merge patch (RFC 7396): objects merge, null removes a key, and anything else replaces."""
    merged = dict(metadata) if isinstance(metadata, dict) else {}
    for key, change in changes.items():
        if change is None:
            merged.pop(key, None)
        else:
            merged[key] = merge(merged.get(key), change) if isinstance(change, dict) else change
    return merged


def values_at(holder: Any, key: str) -> Iterator[Any]:
    """Every value that a key reaches. A dot steps into an object or a list of objects, or is part of a name."""
    if isinstance(holder, list):
        for element in holder:
            yield from values_at(element, key)
    elif isinstance(holder, dict):
        if key in holder:
            yield holder[key]
        dot = key.find(".")
        while dot >= 0:
            if key[:dot] in holder:
                yield from values_at(holder[key[:dot]], key[dot + 1 :])
            dot = key.find(".", dot + 1)


def instant(text: str) -> int | None:
    """Nanoseconds since 1970 if the text is an ISO 8601 date, with or without a time. No zone means UTC."""
    match = _ISO_DATE.fullmatch(text)
    if match is None:
        return None
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        return None
    microseconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    return microseconds * 1000 + int((match[1] or "")[6:9].ljust(3, "0"))
