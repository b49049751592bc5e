"""Slow and obvious answers for the service to agree with."""

import operator
from datetime import UTC, datetime

import numpy as np

ORDERINGS = {"$eq": operator.eq, "$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def true_distances(vectors, query, metric="l2"):
    vectors, query = (np.asarray(array, np.float32).astype(np.float64) for array in (vectors, query))
    if metric == "l2":
        return np.linalg.norm(vectors - query, axis=1)
    if metric == "dot":
        return -(vectors @ query)
    return 1 - vectors @ query / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query)


def mean_recall(results, vectors, queries, k=10, metric="l2", among=slice(None)):
    """For hits whose ids are positions in `vectors`. A tie with the k-th true neighbour counts as found."""
    found = 0
    for hits, query in zip(results, queries, strict=True):
        distances = true_distances(vectors, query, metric)
        assert len(hits) == k
        found += sum(distances[int(hit["id"])] <= np.partition(distances[among], k - 1)[k - 1] for hit in hits)
    return found / (k * len(queries))


def passes(point_id, document, conditions):
    return all(_entry_passes(point_id, document, key, value) for key, value in conditions.items())


def _entry_passes(point_id, document, key, value):
    if key in ("$and", "$or"):
        return (all if key == "$and" else any)(passes(point_id, document, part) for part in value)
    if key == "$not":
        return not passes(point_id, document, value)
    operators = value if isinstance(value, dict) else {"$eq": value}
    if key == "$id" or (key == "id" and "id" not in document):
        return _operators_pass([point_id], operators, _compare_id)
    found = [document]
    for step in key.split("."):
        found = [holder[step] for holder in _flatten(found) if isinstance(holder, dict) and step in holder]
    return _operators_pass(found, operators, _compare)


def _flatten(values):
    return [element for value in values for element in (value if isinstance(value, list) else [value])]


def _operators_pass(found, operators, compare):
    def holds(name, operand):
        match name:
            case "$exists":
                return bool(found) == operand
            case "$not":
                return not _operators_pass(found, operand, compare)
            case "$ne" | "$nin":
                return not holds("$eq" if name == "$ne" else "$in", operand)
            case "$in":
                return any(holds("$eq", value) for value in operand)
        return any(compare(name, value, operand) for value in _flatten(found))

    return all(holds(name, operand) for name, operand in operators.items())


def _compare(name, value, operand):
    if _date(operand):
        return bool(_date(value)) and ORDERINGS[name](_date(value), _date(operand))
    comparable = type(value) is type(operand) or {type(value), type(operand)} == {int, float}
    return comparable and ORDERINGS[name](value, operand)


def _compare_id(name, point_id, operand):
    if isinstance(operand, str):
        return ORDERINGS[name](point_id, operand)
    try:
        return str(int(point_id)) == point_id and _compare(name, int(point_id), operand)
    except ValueError:
        return False


def _date(value):
    try:
        moment = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC)
