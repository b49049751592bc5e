"""Types for CSV cells. A column is numbers or booleans only if all of it is, so "1984" stays a title among titles."""

import re
from collections.abc import Callable
from typing import Any

from nearcube.errors import InvalidInputError

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_BOOLEANS = {"true": True, "false": False}
_OTHER_MARK = {".": ",", ",": "."}
# A leading zero or plus marks a code or a telephone number, which is text.
_NUMBERS = {
    mark: re.compile(
        rf"-?(?:0|[1-9]\d{{0,30}}|[1-9]\d{{0,2}}(?:[{other}]\d\d\d)+|(?=[{mark}]))(?:[{mark}]\d+)?(?:[eE][-+]\d\d?)?",
        re.ASCII,
    )
    for mark, other in _OTHER_MARK.items()
}


class Column:
    """What the cells seen so far could all be."""

    def __init__(self) -> None:
        self.marks = set(_NUMBERS)
        self.boolean = True
        self.has_values = False
        # The line and text of a number with a separator in it.
        self.example: tuple[int, str] | None = None

    def see(self, line: int, cell: str) -> None:
        if not (self.marks or self.boolean) or (text := cell.strip()).lower() in MISSING:
            return
        self.has_values = True
        self.boolean &= text.lower() in _BOOLEANS
        self.marks = {mark for mark in self.marks if _NUMBERS[mark].fullmatch(text)}
        if self.example is None and ("." in text or "," in text):
            self.example = line, text

    def reader(self, mark: str) -> Callable[[str], Any]:
        """Turns a cell into its value, or None if it has none."""
        if not self.has_values or not (self.boolean or mark in self.marks):
            return lambda cell: cell or None
        if self.boolean:
            return lambda cell: _BOOLEANS.get(cell.strip().lower())

        def number(cell: str) -> int | float | None:
            if (text := cell.strip()).lower() in MISSING:
                return None
            text = text.replace(_OTHER_MARK[mark], "").replace(mark, ".")
            return int(text) if text.lstrip("-").isdigit() else float(text)

        return number


def decimal_mark(columns: list[Column]) -> str:
    """The mark that the columns agree on. "1,234" could be either, and has to lean on another column."""
    examples = [(column.marks, *column.example) for column in columns if column.marks and column.example]
    certain = {mark for marks, _, _ in examples if len(marks) == 1 for mark in marks}
    if len(certain) == 1 or not examples:
        return certain.pop() if certain else "."
    _, line, text = examples[-1]
    raise InvalidInputError(
        f"the decimal mark is unclear, as in {text!r} on line {line}; give --decimal . or --decimal ,"
    )
