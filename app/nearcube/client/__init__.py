"""The Python client. It loads no compiler, unless it opens an embedded database."""

from nearcube.client.client import AsyncClient, Client
from nearcube.client.collection import AsyncCollection, Collection
from nearcube.client.results import Hit, Page, Point, Projection

__all__ = ["AsyncClient", "AsyncCollection", "Client", "Collection", "Hit", "Page", "Point", "Projection"]
