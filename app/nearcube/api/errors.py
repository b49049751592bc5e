"""Every failure as {"error": {"code", "message"}}. Messages never repeat a vector or a key."""

import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from nearcube import errors
from nearcube.api.replies import reply

log = logging.getLogger(__name__)

_KINDS: list[tuple[type[Exception], int, str]] = [
    (errors.InvalidInputError, 422, "invalid_input"),
    (errors.NotFoundError, 404, "not_found"),
    (errors.ConflictError, 409, "conflict"),
    (errors.PartialWriteError, 503, "partial_write"),
    (errors.UnavailableError, 503, "unavailable"),
    (errors.DiskFullError, 507, "disk_full"),
    (errors.StorageError, 503, "storage_failure"),
]
_MOST_FAULTS_READ = 10_000
_CODES = {404: "no_such_route", 413: "body_too_large"}
_MESSAGES = {404: "there is no such route; /docs lists them", 405: "this route does not take that method"}
_WORDING = {
    "missing": "is required",
    "extra_forbidden": "is not a known field",
    "model_type": "should be an object",
    "dict_type": "should be an object",
    "list_type": "should be a list",
}
# The names that pydantic gives to the branches of a union, which mean nothing to the sender.
_BRANCHES = ("list[", "constrained-", "function-")


class Problem(BaseModel):
    code: str
    message: str


class ErrorReply(BaseModel):
    error: Problem


def error_response(error: Exception) -> Response:
    if isinstance(error, ValidationError) and error.error_count() > _MOST_FAULTS_READ:
        error = errors.InvalidInputError(f"the body has {error.error_count():,} unknown or bad fields")
    elif isinstance(error, ValidationError):
        error = errors.InvalidInputError(_explain(error.errors(include_url=False, include_input=False)))
    elif isinstance(error, RequestValidationError):
        error = errors.InvalidInputError(_explain([{**entry, "loc": entry["loc"][1:]} for entry in error.errors()]))
    if isinstance(error, HTTPException):
        status = error.status_code
        code = _CODES.get(status, HTTPStatus(status).name.lower())
        return _respond(status, code, _MESSAGES.get(status, error.detail), error.headers)
    for kind, status, code in _KINDS:
        if isinstance(error, kind):
            if isinstance(error, errors.StorageError):
                log.error("%s", error)
            # Proxies and HTTP libraries take Retry-After for leave to send the request again.
            repeatable = status >= 500 and not isinstance(error, errors.PartialWriteError)
            return _respond(status, code, str(error), {"Retry-After": "1"} if repeatable else None)
    log.error("A request failed", exc_info=error)
    return _respond(500, "internal_error", "the server failed; its log has the cause", None)


def _respond(status: int, code: str, message: str, headers: Mapping[str, str] | None) -> Response:
    response = reply({"error": {"code": code, "message": message}}, status)
    response.headers.update(headers or {})
    return response


def _explain(problems: Sequence[Mapping[str, Any]]) -> str:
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
