"""CSV and TSV, as spreadsheets, pandas and people write them. A first pass over the file finds the columns' types."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, islice
from pathlib import Path

import numpy as np

from nearcube.errors import InvalidInputError
from nearcube.files.cells import Column, decimal_mark
from nearcube.files.layout import Content, Layout, find_layout
from nearcube.files.records import (
    Record,
    content_of,
    gather,
    read_id,
    read_metadata,
    read_numbers,
    read_settings,
    read_vectors,
)
from nearcube.files.source import SETTINGS_KEY, ReadOptions, RowError, Source
from nearcube.files.text import MAX_LINE, lines_of

# Commas come last, since lists and decimal numbers are full of them.
DELIMITERS = "\t;|,"
SAMPLE_ROWS = 30
_NUMBER = re.compile(r"\s*[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?\s*")

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class _Table:
    delimiter: str
    header: list[str]
    first_line: int
    layout: Layout


def _rows(path: Path, encoding: str, delimiter: str) -> Iterator[Row]:
    """The rows that are not blank, each with the line that it starts on."""
    csv.field_size_limit(MAX_LINE)
    reader = csv.reader(lines_of(path, encoding), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise RowError(line, f"a cell's quotes do not pair up ({error})") from None


def _sample(path: Path, encoding: str, delimiter: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(RowError):
        rows.extend(islice(_rows(path, encoding, delimiter), SAMPLE_ROWS))
    return rows


def _content(cell: str) -> Content:
    return "number" if _NUMBER.fullmatch(cell) else content_of(cell)


def _table_at(sample: list[Row], place: int, first_place: int, delimiter: str, options: ReadOptions) -> _Table:
    """The table whose header is the sample's row at `place`, or that starts there without one."""
    (line, header), body = sample[place], [cells for _, cells in sample[place + 1 :]]
    own = [_content(cell) for cell in header if cell.strip()]
    numbers = [cell.strip() for cell in header if _content(cell) == "number"]
    # pandas names columns 0, 1, 2 by default.
    counts_up = numbers in ([str(first + n) for n in range(len(numbers))] for first in (0, 1))
    if "list" in own or (not counts_up and 2 * len(numbers) > len(own)):
        under_names = place > first_place and len(sample[first_place][1]) == len(header)
        if under_names or not len(own) == len(numbers) > 1 or _starts_with_counter([header, *body]):
            raise InvalidInputError(f"line {line} is data, so it needs a header above it, such as id,x0,x1")
        return _Table(delimiter, header, line, Layout(None, list(range(len(own))), {}))
    if not body:
        raise InvalidInputError("it holds no points, or no header row such as id,vector")
    contents: list[Content] = []
    for column in range(len(header)):
        seen = Counter(_content(cells[column]) for cells in body if column < len(cells) and cells[column].strip())
        contents.append(seen.most_common(1)[0][0] if seen else "other")
    return _Table(delimiter, header, line + 1, find_layout(header, contents, options))


def _starts_with_counter(rows: list[list[str]]) -> bool:
    """Whether the first column looks like ids beside vectors: whole numbers, among fractions or counting up."""
    firsts = [cells[0].strip() for cells in rows]
    if not all(map(str.isdecimal, firsts)):
        return False
    counts_up = len(rows) > 2 and [int(first) - int(firsts[0]) for first in firsts] == list(range(len(rows)))
    return counts_up or any(not float(c.replace(",", ".")).is_integer() for c in rows[0] if c.strip())


def _header_places(sample: list[Row]) -> list[int]:
    """The rows that could be the header: unlike a title, it names every column in use but pandas' index."""
    used = Counter(column for _, cells in sample for column, cell in enumerate(cells) if cell.strip())
    wanted = {column for column, count in used.items() if column and 2 * count > len(sample)}
    places = []
    for place, (_, cells) in enumerate(sample):
        if wanted <= {column for column, cell in enumerate(cells) if cell.strip()}:
            places.append(place)
            if sum(_content(cell) != "other" for cell in cells) > 1 or "list" in map(_content, cells):
                break  # This is data, or a header of numbers.
    return places


def _find_table(path: Path, options: ReadOptions) -> _Table:
    failures: list[tuple[int, InvalidInputError]] = []
    for delimiter in DELIMITERS:
        sample = _sample(path, options.encoding, delimiter)
        places, tables = _header_places(sample), []
        if not places or (delimiter != "," and len(sample[places[0]][1]) == 1):
            continue
        for place in places:
            try:
                tables.append(_table_at(sample, place, places[0], delimiter, options))
            except InvalidInputError as error:
                failures.append((len(sample[place][1]) if place == places[0] else 0, error))
        if tables:  # A title can be as wide as the header, but names no id.
            return min(tables, key=lambda table: table.layout.id is None)
    if not failures:
        next(_rows(path, options.encoding, ","), None)
        raise InvalidInputError("it has no header row, such as id,vector")
    raise max(failures, key=lambda failure: failure[0])[1]


def read_delimited(path: Path, options: ReadOptions) -> Source:
    table = _find_table(path, options)
    layout, width = table.layout, len(table.header)
    settings_column = table.header.index(SETTINGS_KEY) if SETTINGS_KEY in table.header else None
    settings: dict[str, object] = {}
    columns = {column: Column() for column in layout.metadata.values()}
    numbered = [] if isinstance(layout.vector, int) else layout.vector

    def body() -> Iterator[Row]:
        for line, cells in dropwhile(
            lambda row: row[0] < table.first_line, _rows(path, options.encoding, table.delimiter)
        ):
            # Files that were joined repeat their header.
            if line == table.first_line or cells != table.header or layout.vector == list(range(width)):
                if settings_column is not None and any(cells[settings_column:]):
                    settings.update(read_settings(cells[settings_column]))
                if any(cells[:settings_column]):
                    yield line, cells

    total, mark = 0, options.decimal
    with suppress(RowError):  # The second pass gets there too, having stored the rows before it.
        for line, cells in body():
            total += 1
            if len(cells) >= width:
                for column, guess in columns.items():
                    guess.see(line, cells[column])
                if mark is None and (found := re.search("[.,]", "".join(cells[column] for column in numbered))):
                    mark = found[0]
    mark = mark or ("." if table.delimiter == "," else decimal_mark(list(columns.values())))
    readers = {name: (column, columns[column].reader(mark)) for name, column in layout.metadata.items()}

    def read(cells: list[str]) -> Record:
        if len(cells) < width - (not table.header[-1]) or any(map(str.strip, cells[width:])):
            raise InvalidInputError(f"it has {len(cells)} cells, and the header has {width}")
        cells += [""] * (width - len(cells))
        point_id = None if layout.id is None else read_id(cells[layout.id])
        if point_id and settings_column is not None:
            point_id = point_id.removeprefix("'")  # Export puts this before what a spreadsheet would alter.
        if isinstance(layout.vector, int):
            vectors = read_vectors(cells[layout.vector], table.header[layout.vector], settings)
        else:
            words = [cells[column] for column in numbered]
            words = [word.replace(",", ".") for word in words] if mark == "," else words
            vectors = {"": np.array(read_numbers(words))}
        return Record(point_id, vectors, read_metadata({name: value(cells[c]) for name, (c, value) in readers.items()}))

    sized = ((line, sum(map(len, cells)), cells) for line, cells in body())
    return Source(gather(sized, read), "line", total, settings)
