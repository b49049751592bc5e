"""What the commands that use a client share: the server or the folder, their output, and their exit codes."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Exit, Option

from nearcube import errors

if TYPE_CHECKING:
    from nearcube.client import Client

Name = Annotated[str, Argument(metavar="COLLECTION", help="The collection's name.")]
UrlOption = Annotated[
    str | None,
    Option(help="The server; by default NEARCUBE_URL, or http://127.0.0.1:8000. Its key is NEARCUBE_API_KEY."),
]
PathOption = Annotated[
    Path | None, Option("--path", "--data", help="Open this data folder as an embedded database, with no server.")
]
JsonOption = Annotated[bool, Option("--json", help="Print the result, or the error, as JSON.")]
FilterOption = Annotated[str | None, Option(help='Conditions on metadata, such as \'{"year": {"$gte": 1990}}\'.')]


@contextmanager
def connected(
    url: str | None, path: Path | None, as_json: bool, progress: dict[str, Any] | None = None, *, creates: bool = False
) -> Iterator["Client"]:
    """A client. A failure in the block is printed, in JSON along with `progress`, and ends the command."""
    from nearcube.client import Client

    if url is not None and path is not None:
        raise BadParameter("give either --url or --path, and not both")
    try:
        if path is not None and not creates and not path.expanduser().exists():
            raise errors.NotFoundError(f"there is no data folder {path}")
        with Client(url, path=path) as client:
            yield client
    except (errors.NearcubeError, KeyboardInterrupt) as error:
        status, code = (130, "interrupted") if isinstance(error, KeyboardInterrupt) else (1, "failure")
        if kind := errors.kind_of(error):
            status, code = kind.exit_status, kind.code
        message = "\n".join([str(error) or code, *getattr(error, "__notes__", ())])
        if as_json:
            print_json({"error": {"code": code, "message": message}, **(progress or {})})
        hint = "\nThe key goes in NEARCUBE_API_KEY." if isinstance(error, errors.AccessError) else ""
        print(f"nearcube: {message}{hint}", file=sys.stderr)
        raise Exit(status) from None


def vectors_of(summary: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """The settings of each of a collection's vectors. A listing spells out only those that have names."""
    return summary.get("vectors") or {"": summary}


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
