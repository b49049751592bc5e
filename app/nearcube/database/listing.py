"""The list of collections, as every front end shows it."""

from typing import Any

from nearcube.database.interface import Database
from nearcube.errors import UnavailableError
from nearcube.model.results import Summary

_PLAIN_KEYS = ("name", "dim", "metric", "count")


def listing(database: Database) -> list[dict[str, Any]]:
    """The collections that are in service. One that cannot be reached just now is an error, and not a gap."""
    entries = []
    for name, summary in database.summaries().items():
        if isinstance(summary, UnavailableError):
            raise summary
        if isinstance(summary, Summary):
            entry = {"name": name, **summary.to_dict()}
            entries.append({key: entry[key] for key in _PLAIN_KEYS} if summary.schema.is_plain else entry)
    return entries
