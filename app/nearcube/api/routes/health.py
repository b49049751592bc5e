"""Probes for supervisors and load balancers."""

from pydantic import BaseModel

from nearcube.api.routing import TheCatalog, new_router
from nearcube.errors import UnavailableError

router = new_router("health")


class Status(BaseModel):
    status: str


@router.get("/healthz")
async def check_health() -> Status:
    """The process is answering."""
    return Status(status="ok")


@router.get("/readyz")
async def check_readiness(catalog: TheCatalog) -> Status:
    """The kernels are compiled and the collections are loaded."""
    if not catalog.ready:
        raise UnavailableError("the server is starting; try again shortly")
    return Status(status="ready")
