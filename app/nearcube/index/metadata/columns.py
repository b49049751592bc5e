"""The inverted index of one metadata key over a short run of points."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearcube.model.filters import ID_KEY, Among, Compare, Exists, id_values
from nearcube.model.metadata import KINDS, Kind, Metadata, instant, values_at

Places = NDArray[np.uint16]
Condition = Exists | Among | Compare


class Field(NamedTuple):
    """What a column is built for. $exists needs no values, which spares memory on long texts."""

    key: str
    presence_only: bool

    @classmethod
    def of(cls, condition: Condition) -> "Field":
        return cls(condition.key, isinstance(condition, Exists))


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


KeyColumn = dict[Kind, Postings]


class ColumnBuilder:
    def __init__(self, field: Field) -> None:
        self._field = field
        self._places: dict[Kind, dict[Any, list[int]]] = {kind: defaultdict(list) for kind in (*KINDS.values(), "date")}

    def add(self, first: int, sources: list[Any]) -> None:
        """Add the points from a place on, by their metadata or, for the id's key, by their ids."""
        key, places = self._field.key, self._places
        if key == ID_KEY:
            for place, point_id in enumerate(sources, first):
                for kind, value in id_values(point_id):
                    places[kind][value].append(place)
        elif self._field.presence_only:
            places["null"][0] += [place for place, _ in _values(key, first, sources)]
        else:
            for place, value in _values(key, first, sources):
                for element in value if type(value) is list else (value,):
                    if found := KINDS.get(type(element)):
                        places[found][0 if element is None else element].append(place)

    def finish(self) -> KeyColumn:
        # A date is also text, so that it can be compared with a prefix such as "2024".
        for text, holders in self._places["text"].items() if self._field.key != ID_KEY else ():
            if (moment := instant(text)) is not None:
                self._places["date"][moment] += holders
        return {kind: Postings(by_value) for kind, by_value in self._places.items() if by_value}


def _values(key: str, first: int, documents: list[Metadata]) -> list[tuple[int, Any]]:
    numbered = enumerate(documents, first)
    if "." in key:
        return [(place, value) for place, document in numbered for value in values_at(document, key)]
    return [(place, document[key]) for place, document in numbered if key in document]


def select(condition: Condition, column: KeyColumn) -> list[Places]:
    """The places that meet a condition, in runs that may overlap."""
    if isinstance(condition, Among):
        return [places for kind, values in condition.values if kind in column for places in column[kind].among(values)]
    if isinstance(condition, Exists):
        return [postings.select("$eq", 0) for postings in column.values()]
    postings = column.get(condition.kind)
    return [postings.select(condition.operator, condition.value)] if postings else []
