"""What every router shares: how bodies are parsed, and how a path names a collection or a point."""

import asyncio
import codecs
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, TypeVar

import numpy as np
from fastapi import APIRouter, Depends, Path
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import Request
from starlette.responses import Response

from nearcube.api.errors import ErrorReply
from nearcube.api.limits import MAX_BODY_CONTAINERS, MAX_BODY_VALUES
from nearcube.collection.interface import AnyCatalog, AnyCollection
from nearcube.errors import InvalidInputError
from nearcube.storage.folder import NAME_PATTERN

Model = TypeVar("Model", bound=BaseModel)

COLLECTIONS = "/v1/collections"
COLLECTION = f"{COLLECTIONS}/{{name}}"
# Up to this size, a body is parsed sooner than it could be handed to a thread and back.
SMALL_BODY_BYTES = 256 << 10

# One at a time: parsing holds the GIL anyway, and takes many times the body's size in memory.
_parser = ThreadPoolExecutor(1, "nearcube-parser")


class _AnyText(PathConvertor):
    regex = r"[\s\S]+"  # Starlette's own "path" stops at a line break.


register_url_convertor("anything", _AnyText())


async def parse_body(model: type[Model], body: bytes) -> Model:
    body = body.removeprefix(codecs.BOM_UTF8)
    if len(body) <= SMALL_BODY_BYTES:
        return model.model_validate_json(body)
    return await asyncio.wrap_future(_parser.submit(_parse_large, model, body))


def _parse_large(model: type[Model], body: bytes) -> Model:
    """Millions of tiny values would take seconds and gigabytes to parse, so their punctuation is counted first."""
    for marks, limit in ((b"[{", MAX_BODY_CONTAINERS), (b",", MAX_BODY_VALUES)):
        if len(body) > limit and sum(np.count_nonzero(np.frombuffer(body, np.uint8) == mark) for mark in marks) > limit:
            shown = " and ".join(f"'{chr(mark)}'" for mark in marks)
            raise InvalidInputError(f"the body holds more than the limit of {limit:,} {shown}: send smaller batches")
    return model.model_validate_json(body)


class _ParsedRequest(Request):
    def __init__(self, request: Request, raw: bytes, parsed: BaseModel) -> None:
        headers = [header for header in request.scope["headers"] if header[0] != b"content-type"]
        request.scope["headers"] = [*headers, (b"content-type", b"application/json")]
        super().__init__(request.scope, request.receive)
        self._raw = raw
        self._parsed = parsed

    async def body(self) -> bytes:
        return self._raw

    async def json(self) -> BaseModel:
        return self._parsed


class _JsonRoute(APIRoute):
    """Has pydantic parse the body's bytes itself, whatever their Content-Type, and hands FastAPI the result."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        if self.body_field is None:
            return handle
        model: Any = self.body_field.field_info.annotation

        async def parse_and_handle(request: Request) -> Response:
            raw = await request.body()
            return await handle(_ParsedRequest(request, raw, await parse_body(model, raw)))

        return parse_and_handle


def new_router(topic: str) -> APIRouter:
    failure: dict[str, Any] = {"model": ErrorReply, "description": "Refused; the message says why."}
    return APIRouter(tags=[topic], route_class=_JsonRoute, responses={"4XX": failure, "5XX": failure})


async def _catalog(request: Request) -> AnyCatalog:
    catalog: AnyCatalog = request.app.state.catalog
    return catalog


TheCatalog = Annotated[AnyCatalog, Depends(_catalog)]
Name = Annotated[str, Path(pattern=f"^{NAME_PATTERN}$", examples=["songs"])]


async def _collection(catalog: TheCatalog, name: Annotated[str, Path(examples=["songs"])]) -> AnyCollection:
    return catalog.get(name)


TheCollection = Annotated[AnyCollection, Depends(_collection)]
