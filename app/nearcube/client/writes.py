"""The arguments of upsert, patch and delete as operations, alone or in a compound write."""

from collections.abc import Callable, Iterable, Mapping
from inspect import signature
from typing import Any

from nearcube.client.backend import Write
from nearcube.client.inputs import as_ids, as_list, as_points, metadata_json, part_of
from nearcube.client.values import plain
from nearcube.errors import InvalidInputError
from nearcube.model.filters import parse_filter
from nearcube.model.limits import MAX_BATCH
from nearcube.model.operations import Delete, DeleteMatching, Patch, PatchMatching, Upsert, in_operation
from nearcube.model.points import Points

_POINT_FIELDS = ("id", "vector", "vectors", "metadata")


def upsert(ids: Any = None, vectors: Any = None, metadata: Any = None, points: Any = None) -> Write:
    if points is not None and ids is None and vectors is None and metadata is None:
        return Write(Upsert(as_points(*_columns(_rows(points, needs_vector=True)))))
    if points is not None or ids is None or vectors is None:
        raise InvalidInputError("upsert takes ids, vectors and any metadata, or else points alone")
    return Write(Upsert(as_points(ids, vectors, metadata)))


def patch(ids: Any = None, metadata: Any = None, vectors: Any = None, filter: Any = None, points: Any = None) -> Write:
    given = [argument is not None for argument in (ids, filter, points)]
    if sum(given) != 1 or (points is None) == (metadata is None and vectors is None):
        raise InvalidInputError("a patch takes ids with metadata or vectors, a filter with metadata, or points alone")
    if filter is not None:
        if vectors is not None:
            raise InvalidInputError("a patch by filter changes only metadata; give ids to change vectors")
        changes, document = metadata_json(metadata), plain(filter, "filter")
        tree = parse_filter(document)
        return patch([], []) if tree is None else Write(PatchMatching(tree, changes), document)
    if points is not None:
        rows = _rows(points)
        dropped = [tuple(name for name, vector in row["vectors"].items() if vector is None) for row in rows]
        return Write(Patch(as_points(*_columns(rows)), dropped if any(dropped) else None))
    ids = as_list(ids, "ids")
    metadata = [metadata] * len(ids) if isinstance(metadata, Mapping) else metadata
    changed = as_points(ids, {} if vectors is None else vectors, metadata)
    return Write(Patch(changed, _gaps(changed, vectors) if isinstance(vectors, Mapping) else None))


def _gaps(points: Points, names: Iterable[str]) -> list[tuple[str, ...]] | None:
    """For each point, those of the names under which it was given None."""
    gaps: list[tuple[str, ...]] = [()] * len(points.ids)
    for name in names:
        column = (points.vectors or {}).get(name)
        for place in set(range(len(gaps))).difference(column.holders().tolist() if column else ()):
            gaps[place] += (name,)
    return gaps if any(gaps) else None


def delete(ids: Any = None, filter: Any = None) -> Write:
    if (ids is None) == (filter is None):
        raise InvalidInputError("delete takes either ids or filter, and not both")
    if ids is not None:
        return Write(Delete(as_ids(ids)))
    tree = parse_filter(document := plain(filter, "filter"))
    return Write(Delete([])) if tree is None else Write(DeleteMatching(tree), document)


def piece_of(operation: Upsert | Patch | Delete, span: slice) -> Write:
    if isinstance(operation, Delete):
        return Write(Delete(operation.ids[span]))
    points = part_of(operation.points, span)
    if isinstance(operation, Upsert):
        return Write(Upsert(points))
    return Write(Patch(points, operation.dropped and operation.dropped[span]))


_BUILDERS: dict[str, Callable[..., Write]] = {"upsert": upsert, "patch": patch, "delete": delete}
_KEYWORDS = {kind: list(signature(build).parameters) for kind, build in _BUILDERS.items()}


def compound(operations: Iterable[Mapping[str, Mapping[str, Any]]]) -> list[Write]:
    if isinstance(operations, Mapping):
        raise InvalidInputError('operations should be a list, such as [{"delete": {"ids": ["a"]}}]')
    given = as_list(operations, "operations")
    writes: list[Write] = []
    try:
        writes.extend(map(_one_of_many, given))
    except InvalidInputError as error:
        raise in_operation(error, len(writes), len(given)) from None
    count = sum(len(operation.ids) for operation, _ in writes if isinstance(operation, Upsert | Patch | Delete))
    if count > MAX_BATCH:
        raise InvalidInputError(f"operations name {count:,} points, and the limit for one write is {MAX_BATCH:,}")
    return writes


def _one_of_many(operation: Any) -> Write:
    if not isinstance(operation, Mapping) or len(operation) != 1 or not operation.keys() <= _BUILDERS.keys():
        raise InvalidInputError("an operation should be a dict with one key: upsert, patch or delete")
    [(kind, arguments)] = operation.items()
    _check_fields(arguments, kind, _KEYWORDS[kind])
    return _BUILDERS[kind](**arguments)


def _check_fields(given: Any, what: str, known: Iterable[str]) -> None:
    if not isinstance(given, Mapping):
        raise InvalidInputError(f"{what} should be a dict with some of {', '.join(known)}")
    for key in given:
        if key not in known:
            raise InvalidInputError(f"{key!s:.100} is not a known field of {what}: use {', '.join(known)}")


def _rows(points: Any, *, needs_vector: bool = False) -> list[dict[str, Any]]:
    """Points as the HTTP API takes them, each with all its vectors under `vectors`."""
    rows = []
    for place, point in enumerate(as_list(points, "points")):
        _check_fields(point, f"points[{place}]", _POINT_FIELDS)
        if needs_vector and point.get("vector") is None and point.get("vectors") is None:
            # An upsert replaces the whole point, so this would erase its vectors.
            raise InvalidInputError(f'points[{place}].vector is required; for a point with none, give "vectors": {{}}')
        vectors = {} if point.get("vectors") is None else point["vectors"]
        if not isinstance(vectors, Mapping):
            raise InvalidInputError(f"points[{place}].vectors should be a dict of vectors by name")
        if point.get("vector") is not None:
            if "" in vectors:
                raise InvalidInputError(f"points[{place}] has the unnamed vector twice")
            vectors = {"": point["vector"], **vectors}
        rows.append({"id": point.get("id"), "vectors": vectors, "metadata": point.get("metadata")})
    return rows


def _columns(rows: list[dict[str, Any]]) -> tuple[list[Any], dict[str, list[Any]], list[Any]]:
    names = dict.fromkeys(name for row in rows for name in row["vectors"])
    vectors = {name: [row["vectors"].get(name) for row in rows] for name in names}
    return [row["id"] for row in rows], vectors, [row["metadata"] for row in rows]
