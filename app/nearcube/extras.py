"""Heavy dependencies are extras. A missing one is named, with the command that installs it."""

from collections.abc import Iterator
from contextlib import contextmanager

from nearcube.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str, package: str) -> Iterator[None]:
    """Wrap the imports of `package`, which `extra` brings."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {package}, from the {extra!r} extra. Install it with: pip install {package}"
        ) from error
