"""JSON Lines: one object a line."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from nearcube.errors import InvalidInputError
from nearcube.files.layout import find_layout
from nearcube.files.records import Record, content_of, gather, read_id, read_metadata, read_settings, read_vectors
from nearcube.files.source import SETTINGS_KEY, ReadOptions, RowError, Source
from nearcube.files.text import lines_of


def _objects(path: Path, encoding: str) -> Iterator[tuple[int, int, dict[str, Any]]]:
    for number, line in enumerate(lines_of(path, encoding), 1):
        # Files that were joined keep their byte-order marks.
        if text := line.lstrip("\ufeff").strip():
            try:
                parsed = from_json(text)
            except ValueError as error:
                problem = str(error).replace("at line 1 ", "at ")
                raise RowError(number, f"each line should be one JSON object: {problem}") from None
            if not isinstance(parsed, dict):
                raise RowError(number, "each line should be one JSON object, in braces")
            yield number, len(text), parsed


def read_jsonl(path: Path, options: ReadOptions) -> Source:
    objects = _objects(path, options.encoding)
    number, size, first = next(objects, (0, 0, {}))
    settings = read_settings(first.pop(SETTINGS_KEY, {}))
    if not number or (settings and not first):
        return Source(gather(objects, _refuse), "line", None, settings)
    names = list(first)
    try:
        layout = find_layout(names, list(map(content_of, first.values())), options)
    except InvalidInputError as error:
        raise RowError(number, str(error)) from None
    id_key = None if layout.id is None else names[layout.id]
    vector_keys = names[layout.vector] if isinstance(layout.vector, int) else [names[c] for c in layout.vector]
    dropped = [name for column, name in enumerate(names) if column not in layout.metadata.values()] + [SETTINGS_KEY]

    def read(row: dict[str, Any]) -> Record:
        if id_key is None and any(key.casefold() == "id" for key in row):
            raise InvalidInputError("it has an id, and the first line has none")
        point_id = None if id_key is None else read_id(row.get(id_key))
        if isinstance(vector_keys, str):
            vectors = read_vectors(row.get(vector_keys), vector_keys, settings)
        else:
            vectors = read_vectors(list(map(row.get, vector_keys)), "", settings)
        for key in dropped:
            row.pop(key, None)
        return Record(point_id, vectors, read_metadata(row))

    return Source(gather(chain([(number, size, first)], objects), read), "line", None, settings)


def _refuse(row: object) -> Record:
    raise InvalidInputError("it follows the export of an empty collection")
