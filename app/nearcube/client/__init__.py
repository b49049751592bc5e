"""The Python client. Importing it loads no compiler."""

from nearcube.client.collection import AsyncCollection, Collection
from nearcube.client.results import Hit, Page, Point, Projection
from nearcube.client.server import AsyncClient, Client

__all__ = ["AsyncClient", "AsyncCollection", "Client", "Collection", "Hit", "Page", "Point", "Projection"]
