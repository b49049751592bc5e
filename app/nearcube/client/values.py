"""The one set of rules by which Python's values become JSON's, in metadata, patches, filters and imported files."""

from collections import deque
from collections.abc import Iterator, Mapping, Set
from dataclasses import fields, is_dataclass
from decimal import Decimal
from enum import Enum
from numbers import Complex, Integral, Rational, Real
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from nearcube.errors import InvalidInputError

_PLAIN = frozenset({str, int, float, bool, type(None)})
_LISTS = (list, tuple, Set, deque, Iterator)
# Python refuses to print a longer integer, and takes minutes to make a much longer one.
_MOST_DIGITS = 4300


def plain(value: Any, what: str) -> Any:
    """The value in dicts, lists, strings, numbers, booleans and None. `what` names it if it is refused."""
    try:
        return _plain(value)
    except RecursionError:
        raise InvalidInputError(f"{what} nests too deeply, or holds itself") from None
    except (ValueError, OverflowError) as error:
        raise InvalidInputError(f"{what} is not JSON: {error}") from None


def as_printed(number: np.floating[Any]) -> float:
    """The shortest decimal that stands for a float32 or float16: 4.1, which widening would make 4.099999904632568."""
    return float(np.format_float_scientific(number, unique=True))


def _plain(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    if type(value) is dict or (type(value) is not list and isinstance(value, Mapping)):
        return {
            key if type(key) is str else _key(key): inner if type(inner) in _PLAIN else _plain(inner)
            for key, inner in value.items()
        }
    if isinstance(value, _LISTS):
        return [inner if type(inner) in _PLAIN else _plain(inner) for inner in value]
    if isinstance(value, np.ndarray | np.generic):
        return _from_numpy(value)
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, Decimal | Complex):
        return _number(value)
    # pydantic would open these itself, and turn the decimals in them into text.
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if hasattr(type(value), "model_dump"):
        return _plain(value.model_dump(by_alias=True))
    return to_jsonable_python(value, fallback=_refuse)


def _from_numpy(value: Any) -> Any:
    if value.dtype.kind == "M" or (value.dtype.kind == "f" and value.dtype.itemsize != 8):
        if value.ndim:
            return list(map(_plain, np.asarray(value) if isinstance(value, np.matrix) else value))
        value = value[()]
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    return as_printed(value) if isinstance(value, np.floating) else _plain(value.tolist())


def _number(value: Decimal | Complex) -> int | float:
    """A whole number stays exact, and any other becomes the nearest float."""
    if isinstance(value, Decimal):
        whole = value.is_finite() and value.adjusted() < _MOST_DIGITS and value == value.to_integral_value()
        return int(value) if whole else float(value)
    if not isinstance(value, Real):
        raise ValueError("JSON has no form for a complex number")
    if isinstance(value, Integral) or (isinstance(value, Rational) and value.denominator == 1):
        return int(value.numerator)
    return float(value)


def _key(key: object) -> str:
    spelt: str = next(iter(to_jsonable_python({_plain(key) if isinstance(key, np.generic) else key: None})))
    return spelt


def _refuse(value: object) -> None:
    raise ValueError(f"JSON has no form for {type(value).__name__}")
