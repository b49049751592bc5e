"""Puts the routers together into the ASGI application."""

from fastapi import FastAPI, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from nearcube.api.access import Access
from nearcube.api.errors import error_response
from nearcube.api.gateway import Gateway, HotRoute
from nearcube.api.routes import collections, duplicates, health, points, projections, search
from nearcube.collection.interface import AnyCatalog
from nearcube.errors import NearcubeError

ROUTERS = [collections.router, points.router, search.router, duplicates.router, projections.router]
HOT_ROUTES: dict[str, HotRoute] = {
    "search": (search.SearchBody, search.search),
    "search/batch": (search.BatchBody, search.search_batch),
    "points": (points.UpsertBody, points.upsert_points),
}


def create_app(catalog: AnyCatalog, access: Access) -> ASGIApp:
    """The service. It answers 503 until somebody has called `catalog.load`."""
    app = FastAPI(
        title="Nearcube",
        summary="Nearest-neighbour search from random projections and ε-cells",
        version="1",
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.catalog = catalog
    # The gateway checks the key. This only tells the OpenAPI document about it.
    bearer = Security(HTTPBearer(auto_error=False, description="The API key, if the server has one."))
    for router in ROUTERS:
        app.include_router(router, dependencies=[bearer])
    app.include_router(health.router)
    for kind in (HTTPException, RequestValidationError, ValidationError, NearcubeError, Exception):
        app.add_exception_handler(kind, _on_error)
    return Gateway(app, catalog, access, HOT_ROUTES)


async def _on_error(request: Request, error: Exception) -> Response:
    return error_response(error)
