"""The ids of points, the names of collections, and the cursors that page through ids."""

import base64
import re
from numbers import Integral

from nearcube.errors import InvalidInputError, NotFoundError
from nearcube.model.limits import MAX_ID_LENGTH

NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
_NAME = re.compile(NAME_PATTERN)


def as_id(value: object) -> str:
    """An integer stands for its decimal spelling."""
    if isinstance(value, str) and 0 < len(value) <= MAX_ID_LENGTH:
        if not value.isascii() and value.encode(errors="replace").decode() != value:
            raise InvalidInputError(f"id {value!r:.50} holds half of a surrogate pair, and should be valid Unicode")
        return value
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value).bit_length() < 3 * MAX_ID_LENGTH:
        return str(value)
    raise InvalidInputError(f"id should be an integer or 1 to {MAX_ID_LENGTH:,} characters, not {value!r:.50}")


def check_name(name: object, what: str = "a collection's name") -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidInputError(
            f"{what} should be 1 to 128 ASCII letters, digits, _, - and ., and not start with - or ., not {name!r:.50}"
        )


def write_cursor(last_id: str | None) -> str | None:
    return None if last_id is None else base64.urlsafe_b64encode(last_id.encode()).rstrip(b"=").decode()


def read_cursor(cursor: str) -> str:
    """The id after which the next page begins."""
    try:
        return base64.b64decode(cursor + "=" * (-len(cursor) % 4), b"-_", validate=True).decode()
    except (TypeError, ValueError):
        raise InvalidInputError("cursor should be one that an earlier page returned") from None


def no_such_point(point_id: str) -> NotFoundError:
    return NotFoundError(f"there is no point with id {point_id!r}")


def no_such_collection(name: str) -> NotFoundError:
    return NotFoundError(f"there is no collection named {name!r}")
