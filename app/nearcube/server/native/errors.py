"""Every failure as {"error": {"code", "message"}}."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import Response

from nearcube.errors import InvalidInputError, PartialWriteError, StorageError, kind_of
from nearcube.server.http.wording import explain
from nearcube.server.native.replies import reply

log = logging.getLogger(__name__)

_CODES = {404: "no_such_route", 413: "body_too_large"}
_MESSAGES = {404: "there is no such route; /docs lists them", 405: "this route does not take that method"}


class Problem(BaseModel):
    code: str
    message: str


class ErrorReply(BaseModel):
    error: Problem


def error_response(error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = InvalidInputError(explain([{**entry, "loc": entry["loc"][1:]} for entry in error.errors()]))
    if isinstance(error, HTTPException):
        status = error.status_code
        code = _CODES.get(status, HTTPStatus(status).name.lower())
        return _respond(status, code, _MESSAGES.get(status, error.detail), error.headers)
    if (kind := kind_of(error)) is None:
        log.error("A request failed", exc_info=error)
        return _respond(500, "internal_error", "the server failed; its log has the cause", None)
    if isinstance(error, StorageError):
        log.error("%s", error)
    # Proxies and HTTP libraries take Retry-After for leave to send the request again.
    repeatable = kind.http_status >= 500 and not isinstance(error, PartialWriteError)
    return _respond(kind.http_status, kind.code, str(error), {"Retry-After": "1"} if repeatable else None)


def _respond(status: int, code: str, message: str, headers: Mapping[str, str] | None) -> Response:
    response = reply({"error": {"code": code, "message": message}}, status)
    response.headers.update(headers or {})
    return response
