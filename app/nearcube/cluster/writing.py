"""Splits a write among the shards. Unless it is a lone upsert or delete, they commit it together; see `gate.py`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from nearcube.cluster.gate import Part
from nearcube.cluster.layout import positions_by_shard
from nearcube.cluster.links import call_each, change_each, first_failure, results
from nearcube.cluster.shards import Shards
from nearcube.errors import InvalidPointError, NearcubeError, PartialWriteError, UnavailableError
from nearcube.model.operations import Delete, DeleteMatching, Operation, Outcome, Patch, PatchMatching, Upsert
from nearcube.model.queries import Count

# By shard. Each has all the operations, perhaps with no points, so that refusals number them as the caller did.
Parts = Mapping[int, Sequence[Operation]]


def write_to(shards: Shards, operations: Sequence[Operation], *, atomic: bool) -> list[Outcome]:
    """Apply checked operations."""
    parts = _split(operations, len(shards))
    try:
        if len(parts) < 2:
            outcomes = results(shards.call("write", {n: [part] for n, part in parts.items()}, change_each))
        elif not atomic and len(operations) == 1 and isinstance(operations[0], Upsert | Delete | DeleteMatching):
            outcomes = _write_each(shards, parts)
        else:
            outcomes = _write_atomically(shards, parts)
    except InvalidPointError as error:  # The shard has counted only its own points.
        place = getattr(operations[0], "ids", [error.point_id]).index(error.point_id)
        raise InvalidPointError(place, error.point_id, error.problem) from None
    return [_total([each[n] for each in outcomes if each]) for n in range(len(operations))]


def _split(operations: Sequence[Operation], shards: int) -> Parts:
    places = [
        positions_by_shard(each.ids, shards) if isinstance(each, Upsert | Patch | Delete) else None
        for each in operations
    ]
    needed = range(shards) if None in places else sorted({n for each in places for n in each or ()})
    return {
        n: [
            operation
            if isinstance(operation, PatchMatching | DeleteMatching)
            else operation.take((own or {}).get(n, []))
            for operation, own in zip(operations, places, strict=True)
        ]
        for n in needed
    }


def _total(outcomes: Sequence[Outcome]) -> Outcome:
    metadata = {point_id: text for each in outcomes for point_id, text in (each.metadata or {}).items()}
    return Outcome(sum(each.points for each in outcomes), metadata or None)


def _wait_for(shards: Shards, numbers: Sequence[int]) -> None:
    """A shard that is down is waited for before the lock is taken, which would hold reads up."""
    results(shards.call("read", {n: [Count(), None] for n in numbers if not shards.links[n].is_up}))


def _write_each(shards: Shards, parts: Parts) -> list[Any]:
    _wait_for(shards, list(parts))
    with shards.lock.hold("write"):
        outcomes = shards.call("write", {n: [part] for n, part in parts.items()}, change_each)
    failures = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    if failures and (len(failures) < len(outcomes) or any(isinstance(each, PartialWriteError) for each in failures)):
        done = f"{len(outcomes) - len(failures)} of its {len(outcomes)} shards confirmed it"
        raise PartialWriteError(f"{_cause(failures[0])}. The write may be partly applied ({done})") from failures[0]
    return results(outcomes)


def _write_atomically(shards: Shards, parts: Parts) -> list[Any]:
    _wait_for(shards, shards.numbers)
    others = shards.numbers[1:]
    with shards.lock.hold("write"), shards.job() as write:
        outcomes = _prepare(shards, parts, write)
        [committed] = shards.call("finish", {0: [write, True]}, partial(call_each, once=True))
        if isinstance(committed, PartialWriteError):
            raise PartialWriteError(f"{committed}. The write will be on all the shards or on none")
        if not results([committed])[0]:
            raise UnavailableError("a shard restarted during the write, which has not been applied")
        if failure := first_failure(shards.call("finish", {n: [write, True] for n in others})):
            raise PartialWriteError(
                f"{_cause(failure)}. The write is committed, and that shard applies it before it serves"
            )
    return outcomes


def _prepare(shards: Shards, parts: Parts, write: str) -> list[Any]:
    """Every shard takes part, so that equal markers show a reader that all have the same atomic writes."""
    decider = shards.layout.shards[0]
    # The first shard goes alone, so that of two writes one waits there, and neither holds what the other needs.
    outcomes = shards.call("prepare", {0: [Part(write, parts.get(0, []), None)]}, change_each)
    if not first_failure(outcomes):
        rest = {n: [Part(write, parts.get(n, []), decider)] for n in shards.numbers[1:]}
        outcomes += shards.call("prepare", rest, change_each)
    if failure := first_failure(outcomes):
        for link, shard in zip(shards.links, shards.layout.shards, strict=True):
            link.tell("finish", shard.key, write, False)
        if isinstance(failure, PartialWriteError):
            raise UnavailableError("a shard stopped during the write, which has not been applied") from failure
        raise failure
    return outcomes


def _cause(failure: Exception) -> str:
    return str(failure) if isinstance(failure, NearcubeError) else "a shard failed"
