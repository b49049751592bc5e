"""Decides which of a table's columns are the id, the vector and the metadata."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from nearcube.errors import InvalidInputError
from nearcube.files.source import SETTINGS_KEY, ReadOptions

# What a column holds, judged by its first values. A list is one of numbers, or a sparse vector.
Content = Literal["list", "number", "other"]

VECTOR_NAMES = {"vector", "vectors", "vec", "embedding", "embeddings", "emb", "values"}
_NUMBERED = re.compile(r"(.*?)([0-9]{1,5})\]?")
# How pandas names an index that has no name.
_INDEX = re.compile(r"|Unnamed: 0|__index_level_0__")


@dataclass(frozen=True)
class Layout:
    """Columns by position. The vector is one column of lists, or else several of numbers."""

    id: int | None
    vector: int | list[int]
    metadata: dict[str, int]


def find_layout(names: Sequence[str], contents: Sequence[Content], options: ReadOptions) -> Layout:
    names = [name.strip() for name in names]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise InvalidInputError(f"it has {count} columns named {name!r}; rename or remove all but one")
    indexes = [column for column, name in enumerate(names) if _INDEX.fullmatch(name) and (name or not column)]
    id_column = _find_id(names, options.id_column)
    if id_column is None:  # An index of labels names the rows, and one of numbers only counts them.
        id_column = next((column for column in indexes if contents[column] == "other"), None)
    counters = {column for column in indexes if contents[column] == "number"}
    others = {column: name for column, name in enumerate(names) if column != id_column and column not in counters}
    vector = _find_vector(others, contents, options.vector_column)
    taken = {vector} if isinstance(vector, int) else set(vector)
    metadata = {name or f"column {c + 1}": c for c, name in others.items() if c not in taken and name != SETTINGS_KEY}
    return Layout(id_column, vector, metadata)


def _find_id(names: list[str], wanted: str | None) -> int | None:
    if wanted in names:
        return names.index(wanted)
    found = [column for column, name in enumerate(names) if name.casefold() == (wanted or "id").casefold()]
    if len(found) > 1:
        raise InvalidInputError(f"the id could be {_listed([names[c] for c in found])}; choose with --id-column")
    if wanted and not found:
        raise InvalidInputError(f"--id-column should be {_listed(names)}, not {wanted!r}")
    return found[0] if found else None


def _find_vector(columns: dict[int, str], contents: Sequence[Content], wanted: str | None) -> int | list[int]:
    numbered: dict[str, dict[int, int]] = defaultdict(dict)
    for column, name in columns.items():
        if match := _NUMBERED.fullmatch(name):
            numbered[match[1].casefold()][int(match[2])] = column
    runs = {
        f"{prefix}*": run
        for prefix, run in numbered.items()
        if len(run) > 1 and min(run) <= 1 and any(contents[column] == "number" for column in run.values())
    }
    lists = {name: column for column, name in columns.items() if contents[column] == "list"}
    if wanted is not None:
        lists = {name: column for column, name in columns.items()}
        choices = [name for name in [*lists, *runs] if name.casefold().rstrip("*") == wanted.casefold().rstrip("*")]
        choices = [wanted] if wanted in choices else choices
    else:
        choices = _usual([*lists, *runs])
        # A column of that name whose first values are bad is still the vector, so that they are reported by line.
        if not choices and (named := _usual([name for c, name in columns.items() if contents[c] == "other"])):
            lists, choices = {name: column for column, name in columns.items()}, named
        choices = choices or [*lists, *runs]
    if len(choices) > 1:
        raise InvalidInputError(f"the vector could be {_listed(choices)}; choose with --vector-column")
    if not choices:
        raise InvalidInputError(
            f"none of {_listed(list(columns.values()))} is {repr(wanted) if wanted else 'a vector'}: that should be a "
            "column of lists such as [0.1, 0.2], or numbered columns such as x0, x1. Name it with --vector-column"
        )
    if choices[0] in lists:
        return lists[choices[0]]
    run = runs[choices[0]]
    if gaps := set(range(min(run), max(run))) - set(run):
        raise InvalidInputError(f"the vector's columns {choices[0]!r} lack number {min(gaps)}")
    return [run[number] for number in sorted(run)]


def _usual(names: list[str]) -> list[str]:
    return [name for name in names if name.casefold().rstrip("*_-.[ ") in VECTOR_NAMES]


def _listed(names: Sequence[str]) -> str:
    return " or ".join(f"{name!r:.40}" for name in names[:8]) + (" or …" if len(names) > 8 else "")
