"""What every router shares: its form of errors, and how a path names a collection or a point."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path
from starlette.convertors import PathConvertor, register_url_convertor

from nearcube.database.interface import Collection
from nearcube.model.ids import NAME_PATTERN
from nearcube.server.http.frontend import JsonRoute, TheCall
from nearcube.server.native.errors import ErrorReply

COLLECTIONS = "/v1/collections"
COLLECTION = f"{COLLECTIONS}/{{name}}"
POINTS = f"{COLLECTION}/points"
POINT = f"{POINTS}/{{id:anything}}"


class _AnyText(PathConvertor):
    regex = r"[\s\S]+"  # Starlette's own "path" stops at a line break.


register_url_convertor("anything", _AnyText())


def new_router(topic: str) -> APIRouter:
    failure: dict[str, Any] = {"model": ErrorReply, "description": "Refused; the message says why."}
    return APIRouter(tags=[topic], route_class=JsonRoute, responses={"4XX": failure, "5XX": failure})


async def _collection(call: TheCall, name: Annotated[str, Path(examples=["songs"])]) -> Collection:
    return await call.collection(name)


TheCollection = Annotated[Collection, Depends(_collection)]
Name = Annotated[str, Path(pattern=f"^{NAME_PATTERN}$", examples=["songs"])]
IdInPath = Annotated[str, Path(alias="id", examples=["so-what"], description="Percent-encoded.")]
