"""Parses JSON bodies. The parser holds the GIL until it is done, so a large body is given to it in pieces."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from nearcube.errors import InvalidInputError
from nearcube.model.limits import MAX_BATCH
from nearcube.model.queries import Checkpoint
from nearcube.server.http.limits import MAX_BODY_CONTAINERS, MAX_BODY_DEPTH, MAX_BODY_VALUES
from nearcube.server.http.wording import Place, explain

T = TypeVar("T")
Bytes = bytes | bytearray

# Strict, so that true and "1" are never taken for numbers.
STRICT = ConfigDict(strict=True, extra="forbid")
# About a millisecond of parsing.
PIECE_BYTES = 64 << 10
SCAN_BYTES = 256 << 10
# A body of so many values holds the GIL for a few milliseconds. So many bytes of any kind count as one more.
QUICK_VALUES, BYTES_A_VALUE = 100_000, 200

_KEY = re.compile(rb'[{,]\s*"(\w+)"\s*:\s*$')
_LONGEST_KEY = 256
_ESCAPED_LETTER = re.compile(rb"\\u00[67]")


class LongList(NamedTuple):
    place: Place
    items: list[Any]
    adapter: TypeAdapter[list[Any]]


class Body(BaseModel):
    model_config = STRICT

    # The key of the lists of points or vectors that can make this body large, and their depth; the body's own is 1.
    long_key: ClassVar[tuple[bytes, int] | None] = None

    def long_lists(self) -> Iterable[LongList]:
        """Those lists, in the order of the text. Validators see them empty, and they are filled afterwards."""
        return ()


Model = TypeVar("Model", bound=Body)


class _BrokenJsonError(InvalidInputError):
    pass


def parse_whole(model: type[Model], text: Bytes) -> Model:
    return _validated(model.model_validate_json, text[3:] if text.startswith(codecs.BOM_UTF8) else text)


def parse_in_pieces(model: type[Model], text: Bytes, checkpoint: Checkpoint) -> Model:
    """The same as `parse_whole`, to which it leaves any text that cannot be cut up safely."""
    values = _count(text, b",")
    _check_punctuation(text, values)
    # Long strings, such as base64, are quick to parse, and finding the cuts would add a third.
    is_quick = values + len(text) // BYTES_A_VALUE <= QUICK_VALUES
    if is_quick or model.long_key is None or not (cuts := _find_cuts(text, *model.long_key)):
        return parse_whole(model, text)
    starts, stops = [0, *(each[-1] for each in cuts)], [*(each[0] + 1 for each in cuts), len(text)]
    hollow = b"".join(text[start:stop] for start, stop in zip(starts, stops, strict=True))
    try:
        body = parse_whole(model, hollow)
        lists = list(body.long_lists())
        # A key that is given twice, or spelt with escapes, could pair a list with the wrong text.
        if len(lists) == len(cuts) == hollow.count(b'"%b"' % model.long_key[0]) and not _ESCAPED_LETTER.search(hollow):
            for long_list, edges in zip(lists, cuts, strict=True):
                _fill(long_list, text, edges, checkpoint)
            return body
    except _BrokenJsonError:
        pass  # Only the whole text gives the line and the column.
    return parse_whole(model, text)


def _validated(validate: Callable[[Bytes], T], text: Bytes, place: Place = (), skipped: int = 0) -> T:
    """If the text is a piece of the list at `place`, `skipped` items come before it."""
    try:
        return validate(text)
    except ValidationError as error:
        if error.error_count() > MAX_BATCH:
            raise InvalidInputError(f"the body has {error.error_count():,} unknown or bad fields") from None
        problems: Sequence[Mapping[str, Any]] = error.errors(include_url=False, include_input=False)
    if problems[0]["type"] == "json_invalid":
        raise _BrokenJsonError(explain(problems))
    if place:
        problems = [{**each, "loc": (*place, skipped + each["loc"][0], *each["loc"][1:])} for each in problems]
    raise InvalidInputError(explain(problems))


def _fill(long_list: LongList, text: Bytes, edges: list[int], checkpoint: Checkpoint) -> None:
    place, items, adapter = long_list
    for start, stop in pairwise(edges):
        checkpoint()
        more = _validated(adapter.validate_json, b"".join([b"[", text[start + 1 : stop], b"]"]), place, len(items))
        if not more and len(edges) > 2:  # A comma with nothing after it.
            raise _BrokenJsonError
        items += more
        if len(items) > MAX_BATCH:
            too_long = {"type": "too_long", "loc": place, "msg": f"should have at most {MAX_BATCH} items"}
            raise InvalidInputError(explain([too_long]))


def _count(text: Bytes, marks: bytes) -> int:
    return sum(int(np.count_nonzero(np.frombuffer(text, np.uint8) == mark)) for mark in marks)


def _check_punctuation(text: Bytes, commas: int) -> None:
    """Millions of tiny values would take seconds and gigabytes to parse, so their punctuation is counted first."""
    for shown, count, limit in (
        ("'[' and '{'", _count(text, b"[{"), MAX_BODY_CONTAINERS),
        ("','", commas, MAX_BODY_VALUES),
    ):
        if count > limit:
            raise InvalidInputError(f"the body holds more than the limit of {limit:,} {shown}: send smaller batches")


def _find_cuts(text: Bytes, key: bytes, depth: int) -> list[list[int]]:
    """For each list with this key at this depth: where its brackets are and, between them, the commas to cut at."""
    found: list[list[int]] = []
    edges: list[int] | None = None
    for places, opens, depths in _brackets(text):
        if not 0 < depths.min(initial=1) <= depths.max(initial=1) < MAX_BODY_DEPTH:
            return []
        wanted = (depths == depth) | ((depths == depth + 1) & ~opens)
        for place, level, opening in zip(*(each[wanted].tolist() for each in (places, depths, opens)), strict=True):
            if opening:
                named = _KEY.search(text, max(0, place - _LONGEST_KEY), place)
                edges = [place] if named and named[1] == key and text[place] == ord("[") else None
            elif edges and level == depth:
                found.append([*edges, place])
                edges = None
            elif edges and place - edges[-1] >= PIECE_BYTES and text[place + 1 : place + 2] == b",":
                edges.append(place + 1)
    return found


def _brackets(text: Bytes) -> Iterator[tuple[Any, Any, Any]]:
    """The brackets outside strings, some at a time: their places, whether they open, and their container's depth."""
    depth, in_string, escaped = 0, False, False
    for start in range(0, len(text), SCAN_BYTES):
        piece = text[start : start + SCAN_BYTES]
        if escaped or b"\\" in piece:
            piece = (b"_" + piece[1:] if escaped else piece).replace(b"\\\\", b"__").replace(b'\\"', b"__")
            escaped = piece.endswith(b"\\")
        codes = np.frombuffer(piece, np.uint8)
        folded = codes | 0x20  # Turns square brackets into braces.
        places = np.flatnonzero((folded == ord("{")) | (folded == ord("}")) | (codes == ord('"')))
        quotes = codes[places] == ord('"')
        places = places[~quotes & (np.logical_xor.accumulate(quotes) == in_string)]
        in_string ^= bool(np.count_nonzero(quotes) % 2)
        opens = folded[places] == ord("{")
        steps = np.where(opens, 1, -1)
        yield places + start, opens, depth + steps.cumsum() + ~opens
        depth += int(steps.sum())
