"""Puts the routers together into the ASGI application."""

from fastapi import Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from nearcube.api.access import Access
from nearcube.api.errors import error_response
from nearcube.api.gateway import Gateway, HotRoute, Load
from nearcube.api.reports import Reporter
from nearcube.api.routes import (
    collections,
    console,
    duplicates,
    health,
    inspection,
    metrics,
    points,
    projections,
    search,
)
from nearcube.errors import NearcubeError

ROUTERS = [
    collections.router,
    points.router,
    search.router,
    duplicates.router,
    projections.router,
    inspection.router,
    metrics.router,
]
HOT_ROUTES: dict[str, HotRoute] = {
    "search": (search.SearchBody, search.search),
    "search/batch": (search.BatchBody, search.search_batch),
    "points": (points.UpsertBody, points.upsert_points),
}


def create_app(reporter: Reporter, access: Access, load: Load | None = None) -> ASGIApp:
    """The service. It answers 503 until somebody has called `catalog.load`."""
    app = FastAPIOffline(
        title="Nearcube",
        summary="Nearest-neighbour search from random projections and ε-cells",
        version="1",
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"validatorUrl": None},  # Its default is an outside service.
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.catalog, app.state.reporter = reporter.catalog, reporter
    # The gateway checks the key. This only tells the OpenAPI document about it.
    bearer = Security(HTTPBearer(auto_error=False, description="The API key, if the server has one."))
    for router in ROUTERS:
        app.include_router(router, dependencies=[bearer])
    app.include_router(health.router)
    app.include_router(console.router)
    for kind in (HTTPException, RequestValidationError, ValidationError, NearcubeError, Exception):
        app.add_exception_handler(kind, _on_error)
    return Gateway(app, reporter.catalog, access, HOT_ROUTES, reporter.monitor, load or Load())


async def _on_error(request: Request, error: Exception) -> Response:
    return error_response(error)
