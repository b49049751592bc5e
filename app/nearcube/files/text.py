"""The lines of a text file."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from nearcube.errors import InvalidInputError
from nearcube.files.source import RowError

MAX_LINE = 32 << 20


def lines_of(path: Path, encoding: str) -> Iterator[str]:
    try:
        with path.open(encoding=encoding, newline="") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE), ""), 1):
                if len(line) == MAX_LINE:
                    raise RowError(number, f"the line passes the limit of {MAX_LINE:,} characters")
                yield line
    except LookupError:
        raise InvalidInputError(f"--encoding should be one that Python knows, not {encoding!r}") from None
    except UnicodeError:
        name = encoding.removesuffix("-sig")
        raise InvalidInputError(
            f"it is not {name} text; name its encoding, as in --encoding cp1252 or utf-16"
        ) from None
