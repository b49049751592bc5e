"""Says what pydantic found wrong with a request, without ever repeating a vector or a key."""

from collections.abc import Mapping, Sequence
from typing import Any

# The keys and positions that lead to a field.
Place = tuple[str | int, ...]

_WORDING = {
    "missing": "is required",
    "extra_forbidden": "is not a known field",
    "model_type": "should be an object",
    "dict_type": "should be an object",
    "list_type": "should be a list",
}
# The names that pydantic gives to the branches of a union, which mean nothing to the sender.
_BRANCHES = ("list[", "constrained-", "function-")


def explain(problems: Sequence[Mapping[str, Any]]) -> str:
    """Name the first few fields at fault. Of a union's complaints about one field, the deepest is the real one."""
    worst: dict[tuple[Any, ...], Mapping[str, Any]] = {}
    for problem in problems[:20]:
        place = problem["loc"]
        branch = next((i for i, step in enumerate(place) if i and _is_branch(step)), len(place))
        if place[:branch] not in worst or len(place) >= len(worst[place[:branch]]["loc"]):
            worst[place[:branch]] = problem
    return "; ".join(_describe(problem) for problem in list(worst.values())[:3])


def _is_branch(step: object) -> bool:
    return isinstance(step, str) and (step in ("str", "int") or step.startswith(_BRANCHES))


def _describe(problem: Mapping[str, Any]) -> str:
    kind, place = problem["type"], problem["loc"]
    if kind == "json_invalid":
        return f"the JSON is broken: {problem['ctx']['error']}"
    steps = [step for i, step in enumerate(place) if not (i and _is_branch(step))]
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:100]}" for step in steps).lstrip(".")
    text = _WORDING.get(kind) or problem["msg"].removeprefix("Value error, ")
    if kind == "list_type" and place and _is_branch(place[-1]):
        text = "should be a list of numbers, or base64 of little-endian float32"
    for subject in ("Input ", "String ", "List "):
        text = text.removeprefix(subject)
    return f"{field or 'the body'} {text.replace(' after validation', '')}"
