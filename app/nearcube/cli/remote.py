"""What the commands that talk to a server share: its address, their output, and their exit codes."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from nearcube import errors

if TYPE_CHECKING:
    from nearcube.client import Client

Name = Annotated[str, Argument(metavar="COLLECTION", help="The collection's name.")]
UrlOption = Annotated[
    str | None,
    Option(envvar="NEARCUBE_URL", help="The server; http://127.0.0.1:8000 by default. Its key is NEARCUBE_API_KEY."),
]
JsonOption = Annotated[bool, Option("--json", help="Print the result, or the error, as JSON.")]
FilterOption = Annotated[str | None, Option(help='Conditions on metadata, such as \'{"year": {"$gte": 1990}}\'.')]

# 2 is a mistake in the command line itself.
_FAILURES: dict[type[BaseException], tuple[int, str]] = {
    errors.InvalidInputError: (3, "invalid_input"),
    errors.ConflictError: (3, "conflict"),
    errors.NotFoundError: (4, "not_found"),
    errors.AccessError: (5, "access_denied"),
    errors.UnavailableError: (6, "unavailable"),
    KeyboardInterrupt: (130, "interrupted"),
}


@contextmanager
def connected(url: str | None, as_json: bool, progress: dict[str, Any] | None = None) -> Iterator["Client"]:
    """A client. A failure in the block is printed, in JSON along with `progress`, and ends the command."""
    from nearcube.client import Client

    try:
        with Client(url) as client:
            yield client
    except (errors.NearcubeError, KeyboardInterrupt) as error:
        status, code = next((found for kind, found in _FAILURES.items() if isinstance(error, kind)), (1, "failure"))
        message = "\n".join([str(error) or code, *getattr(error, "__notes__", ())])
        if as_json:
            print_json({"error": {"code": code, "message": message}, **(progress or {})})
        hint = "\nThe key goes in NEARCUBE_API_KEY." if isinstance(error, errors.AccessError) else ""
        print(f"nearcube: {message}{hint}", file=sys.stderr)
        raise Exit(status) from None


def read_filter(text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    try:
        conditions = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise errors.InvalidInputError(f"--filter should be JSON: {error}") from None
    if not isinstance(conditions, dict):
        raise errors.InvalidInputError('--filter should be a JSON object, such as {"genre": "jazz"}')
    return conditions


def print_json(result: object) -> None:
    print(json.dumps(result))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Control characters are spelt out, so that stored text cannot steer the terminal."""
    lines = [
        ["".join(c if c.isprintable() else ascii(c)[1:-1] for c in cell) for cell in row] for row in [header, *rows]
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
