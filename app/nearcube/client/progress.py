"""The one kind of progress bar."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm


def progress_bar(total: int | None, unit: str = " points", show: bool | None = None) -> "tqdm[Any]":
    """On standard error. By default it appears only in a terminal or a notebook, and for work that takes a while."""
    from tqdm.auto import tqdm

    hidden = None if show is None else not show
    return tqdm(total=total, unit=unit, unit_scale=True, disable=hidden, delay=0 if show else 0.5)
