"""Puts the routers together."""

import re

from fastapi import Security
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline

from nearcube.server.http.frontend import FrontEnd, HotRoute, answer_errors
from nearcube.server.native import collections, duplicates, inspection, points, projections, search, status, writes
from nearcube.server.native.errors import error_response
from nearcube.server.native.operations import UpsertBody
from nearcube.server.native.routing import COLLECTIONS

_ROUTERS = [
    collections.router,
    writes.router,
    points.router,
    search.router,
    duplicates.router,
    projections.router,
    inspection.router,
    status.metrics_router,
]
_HOT: dict[str, HotRoute] = {
    "search": (search.SearchBody, search.search),
    "search/batch": (search.BatchBody, search.search_batch),
    "points": (UpsertBody, writes.upsert_points),
}
_PUBLIC = r"/healthz|/readyz|/openapi\.json|/docs|/docs/static/[\w.-]+"
_READING_POSTS = rf"{COLLECTIONS}/[^/]+/(search|search/batch|hash|inspect|duplicates|points/get)|/v1/projections"


def native_front_end() -> FrontEnd:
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
    # The gateway checks the key. This only tells the OpenAPI document about it.
    bearer = Security(HTTPBearer(auto_error=False, description="The API key, if the server has one."))
    for router in _ROUTERS:
        app.include_router(router, dependencies=[bearer])
    app.include_router(status.health_router)
    answer_errors(app, error_response)
    return FrontEnd(
        paths=re.compile(".*", re.DOTALL),
        app=app,
        error_response=error_response,
        public=re.compile(_PUBLIC),
        reading_posts=re.compile(_READING_POSTS),
        collections=f"{COLLECTIONS}/",
        hot=_HOT,
        short_cuts=("search",),
    )
