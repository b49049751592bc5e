"""Nearest-neighbour search from random projections and ε-cells."""

from importlib import import_module
from typing import TYPE_CHECKING

from nearcube.errors import InvalidInputError, NearcubeError
from nearcube.settings import Cube

if TYPE_CHECKING:
    from nearcube.client import AsyncClient, Client
    from nearcube.shard.index import Index

__all__ = ["AsyncClient", "Client", "Cube", "Index", "InvalidInputError", "NearcubeError"]

# Loaded on first use, so that a program pays only for the part that it needs.
_HOMES = {"AsyncClient": "nearcube.client", "Client": "nearcube.client", "Index": "nearcube.shard.index"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'nearcube' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
