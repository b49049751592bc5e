"""The filter language, checked and parsed into a tree that can be a dictionary key."""

import math
import re
from dataclasses import dataclass
from typing import Any

from nearcube.errors import InvalidInputError
from nearcube.model.limits import MAX_FILTER_CONDITIONS, MAX_FILTER_DEPTH, MAX_FILTER_VALUES
from nearcube.model.metadata import KINDS, Kind, instant

MAX_KEY_LENGTH = 1024
# The key under which a tree reaches a point's id. No filter can name a metadata key that starts with a dollar.
ID_KEY = "$id"
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_OPERATORS = "$eq, $ne, $gt, $gte, $lt, $lte, $in, $nin, $exists or $not"


@dataclass(frozen=True, slots=True)
class Exists:
    key: str


@dataclass(frozen=True, slots=True)
class Among:
    key: str
    values: frozenset[tuple[Kind, frozenset[Any]]]


@dataclass(frozen=True, slots=True)
class Compare:
    key: str
    operator: str
    kind: Kind
    value: Any


@dataclass(frozen=True, slots=True)
class Not:
    part: "Filter"


@dataclass(frozen=True, slots=True)
class Join:
    """All of the parts, or else any of them."""

    every: bool
    parts: frozenset["Filter"]


Filter = Exists | Among | Compare | Not | Join


def parse_filter(document: dict[str, Any] | None) -> Filter | None:
    """The tree of a filter in the MongoDB style, or None for an empty one."""
    return None if document is None or document == {} else _Parser().filter(document, "filter", 1)


def id_values(point_id: str) -> list[tuple[Kind, Any]]:
    """What an id is to a filter: text, also a number if it is an integer's decimal spelling, and never a date."""
    return [("text", point_id), ("number", int(point_id))] if _INTEGER.fullmatch(point_id) else [("text", point_id)]


class _Parser:
    def __init__(self) -> None:
        self._conditions = 0
        self._values = 0

    def filter(self, document: Any, where: str, depth: int) -> Filter:
        _check_object(document, where, depth)
        return _join(True, [self._entry(key, value, where, depth) for key, value in document.items()])

    def _entry(self, key: str, value: Any, where: str, depth: int) -> Filter:
        if not isinstance(key, str):
            raise InvalidInputError(f"{where} should have strings as keys, not {key!r:.50}")
        if len(key) > MAX_KEY_LENGTH:
            raise InvalidInputError(f"{where} has a key longer than the limit of {MAX_KEY_LENGTH:,} characters")
        where = f"{where}.{key}"
        if key == "$not":
            return Not(self.filter(value, where, depth + 1))
        if key in ("$and", "$or"):
            if not isinstance(value, list) or not value:
                raise InvalidInputError(f"{where} should be a list of one or more filters")
            return _join(key == "$and", [self.filter(part, f"{where}[{i}]", depth + 1) for i, part in enumerate(value)])
        if key.startswith("$") and key != ID_KEY:
            raise InvalidInputError(f"{where} is not known here: use $and, $or, $not, $id or a metadata key")
        if isinstance(value, dict):
            return self._operators(key, value, where, depth)
        return self._condition(key, "$eq", value, where)

    def _operators(self, key: str, operators: Any, where: str, depth: int) -> Filter:
        _check_object(operators, where, depth)
        parts = [
            Not(self._operators(key, operand, f"{where}.$not", depth + 1))
            if operator == "$not"
            else self._condition(key, operator, operand, f"{where}.{operator[:MAX_KEY_LENGTH]}")
            for operator, operand in operators.items()
        ]
        return _join(True, parts)

    def _condition(self, key: str, operator: str, operand: Any, where: str) -> Filter:
        self._conditions += 1
        if self._conditions > MAX_FILTER_CONDITIONS:
            raise InvalidInputError(f"filter has more than the limit of {MAX_FILTER_CONDITIONS} conditions")
        if operator in ("$in", "$nin"):
            if not isinstance(operand, list):
                raise InvalidInputError(f"{where} should be a list")
            self._values += len(operand)
            if self._values > MAX_FILTER_VALUES:
                raise InvalidInputError(f"filter lists more than the limit of {MAX_FILTER_VALUES:,} values")
        test = _test(key, operator, operand, where)
        if key == "id":  # The metadata key where a point has one, and otherwise the point's id.
            on_id = _test(ID_KEY, operator, operand, where, any_kind=True)
            test = _join(False, [test, _join(True, [Not(Exists(key)), on_id])])
        return Not(test) if operator in ("$ne", "$nin") or (operator == "$exists" and not operand) else test


def _test(key: str, operator: str, operand: Any, where: str, *, any_kind: bool = False) -> Filter:
    """What an operator tests, or the opposite if the operator is a negative one."""

    def typed(value: Any, where: str) -> tuple[Kind, Any]:
        if key == ID_KEY and isinstance(value, str):
            return "text", value
        if key == ID_KEY and not any_kind and type(value) not in (int, float):
            raise InvalidInputError(f"{where} should be an id: a string or an integer; $in takes a list")
        return _typed(value, where)

    if operator in ("$eq", "$ne"):
        return _among(key, [typed(operand, where)])
    if operator in ("$in", "$nin"):
        return _among(key, [typed(value, f"{where}[{i}]") for i, value in enumerate(operand)])
    if operator in ("$gt", "$gte", "$lt", "$lte"):
        if type(operand) not in (int, float, str):
            raise InvalidInputError(f"{where} should be a number, a string or an ISO date")
        return Compare(key, operator, *typed(operand, where))
    if operator == "$exists":
        if not isinstance(operand, bool):
            raise InvalidInputError(f"{where} should be true or false")
        return Exists(key)
    raise InvalidInputError(f'{where} is not an operator: use {_OPERATORS}, or "a.b" to reach a nested key')


def _check_object(document: Any, where: str, depth: int) -> None:
    if depth > MAX_FILTER_DEPTH:
        raise InvalidInputError(f"filter nests deeper than the limit of {MAX_FILTER_DEPTH} levels")
    if not isinstance(document, dict) or not document:
        raise InvalidInputError(f"{where} should be an object with at least one condition")


def _join(every: bool, parts: list[Filter]) -> Filter:
    return parts[0] if len(parts) == 1 else Join(every, frozenset(parts))


def _among(key: str, values: list[tuple[Kind, Any]]) -> Among:
    by_kind: dict[Kind, list[Any]] = {}
    for kind, value in values:
        by_kind.setdefault(kind, []).append(value)
    return Among(key, frozenset((kind, frozenset(group)) for kind, group in by_kind.items()))


def _typed(value: Any, where: str) -> tuple[Kind, Any]:
    kind = KINDS.get(type(value))
    if kind is None:
        raise InvalidInputError(f"{where} should be a string, a number, true, false or null; $in takes a list")
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidInputError(f"{where} should be a finite number")
    if kind == "text" and (moment := instant(value)) is not None:
        return "date", moment
    return kind, 0 if value is None else value
