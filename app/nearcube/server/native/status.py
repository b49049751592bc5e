"""Probes for supervisors and load balancers, and metrics."""

from pydantic import BaseModel
from starlette.responses import PlainTextResponse

from nearcube.errors import UnavailableError
from nearcube.server.http.frontend import TheCall
from nearcube.server.http.lanes import Lane
from nearcube.server.http.metrics import metrics_page
from nearcube.server.http.service import STARTING
from nearcube.server.native.routing import new_router

health_router = new_router("health")
metrics_router = new_router("monitoring")


class Status(BaseModel):
    status: str


@health_router.get("/healthz")
async def check_health() -> Status:
    """The process is answering."""
    return Status(status="ok")


@health_router.get("/readyz")
async def check_readiness(call: TheCall) -> Status:
    """The kernels are compiled and the collections can be served."""
    if not call.service.ready:
        raise UnavailableError(STARTING)
    return Status(status="ready")


@metrics_router.get("/metrics", response_class=PlainTextResponse)
async def read_metrics(call: TheCall) -> PlainTextResponse:
    """Requests, latency, points, pending work and measured recall, in Prometheus's text format."""
    page = await call.run(Lane.SURVEYS, lambda _: metrics_page(call.service.reporter.gather()))
    return PlainTextResponse(page, media_type="text/plain; version=0.0.4")
