"""Inverted indexes of metadata keys over a short run of rows, and filters evaluated on them."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearcube.model.filters import ID_KEY, Among, Compare, Exists, Filter, Join, Not, id_values
from nearcube.model.metadata import KINDS, Kind, Metadata, instant, values_at

Mask = NDArray[np.bool_]
Places = NDArray[np.uint16]


class Field(NamedTuple):
    """What a column is built for. $exists needs no values, which spares memory on long texts."""

    key: str
    presence_only: bool


class Postings:
    """The sorted distinct values of one kind, each with the places that hold it. Python compares them exactly."""

    def __init__(self, places_by_value: dict[Any, list[int]]) -> None:
        self._values = tuple(sorted(places_by_value))
        lists = [places_by_value[value] for value in self._values]
        self._starts = np.fromiter(accumulate(map(len, lists), initial=0), np.uint32)
        self._places: Places = np.fromiter(chain.from_iterable(lists), np.uint16)

    def select(self, operator: str, value: Any) -> Places:
        first, last = 0, len(self._values)
        if operator in ("$eq", "$gte", "$gt"):
            first = (bisect_right if operator == "$gt" else bisect_left)(self._values, value)
        if operator in ("$eq", "$lte", "$lt"):
            last = (bisect_left if operator == "$lt" else bisect_right)(self._values, value, first)
        return self._places[self._starts[first] : self._starts[last]]

    def among(self, values: frozenset[Any]) -> list[Places]:
        if 30 * len(values) > len(self._values):  # One pass over all the values is quicker than many bisections.
            values = values.intersection(self._values)
        return [self.select("$eq", value) for value in values]


Column = dict[Kind, Postings]


class ColumnBuilder:
    def __init__(self, field: Field) -> None:
        self._field = field
        self._places: dict[Kind, dict[Any, list[int]]] = {kind: defaultdict(list) for kind in KINDS.values()}

    def add(self, places: list[int], ids: list[str], documents: list[Metadata]) -> None:
        key = self._field.key
        if key == ID_KEY:
            self._add_ids(places, ids)
            return
        pairs = zip(places, documents, strict=True)
        if "." in key:
            found = [(place, value) for place, document in pairs for value in values_at(document, key)]
        else:
            found = [(place, document[key]) for place, document in pairs if key in document]
        if self._field.presence_only:
            self._places["null"][0] += [place for place, _ in found]
            return
        for place, value in found:
            for element in value if type(value) is list else (value,):
                if kind := KINDS.get(type(element)):
                    self._places[kind][0 if element is None else element].append(place)

    def _add_ids(self, places: list[int], ids: list[str]) -> None:
        if self._field.presence_only:
            self._places["null"][0] += places
            return
        for place, point_id in zip(places, ids, strict=True):
            for kind, value in id_values(point_id):
                self._places[kind][value].append(place)

    def finish(self) -> Column:
        # A date is also text, so that it can be compared with a prefix such as "2024".
        dates = self._places["date"] = defaultdict(list)
        for text, places in self._places["text"].items():
            if self._field.key != ID_KEY and (moment := instant(text)) is not None:
                dates[moment] += places
        return {kind: Postings(places) for kind, places in self._places.items() if places}


def fields_of(tree: Filter) -> set[Field]:
    match tree:
        case Join(_, parts):
            return set().union(*map(fields_of, parts))
        case Not(part):
            return fields_of(part)
        case _:
            return {Field(tree.key, isinstance(tree, Exists))}


def evaluate(tree: Filter, columns: dict[Field, Column], size: int) -> Mask:
    """Which of `size` places pass the filter."""
    if isinstance(tree, Not):
        return ~evaluate(tree.part, columns, size)
    if isinstance(tree, Join):
        masks = (evaluate(part, columns, size) for part in tree.parts)
        mask = next(masks)
        for other in masks:
            (np.logical_and if tree.every else np.logical_or)(mask, other, out=mask)
        return mask
    mask = np.zeros(size, np.bool_)
    for places in _select(tree, columns[Field(tree.key, isinstance(tree, Exists))]):
        mask[places.astype(np.intp)] = True
    return mask


def _select(condition: Exists | Among | Compare, column: Column) -> list[Places]:
    if isinstance(condition, Among):
        return [places for kind, values in condition.values if kind in column for places in column[kind].among(values)]
    if isinstance(condition, Exists):
        return [postings.select("$eq", 0) for postings in column.values()]
    postings = column.get(condition.kind)
    return [postings.select(condition.operator, condition.value)] if postings else []
