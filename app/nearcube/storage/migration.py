"""Brings a collection's folder from format 1, where SQLite held every point, to format 2.

The points are copied into the log of a new file, and one rename puts that in charge. Until then the old file is only
read, so a kill or a full disk costs nothing but time. The first merge after that moves the points into segments.
"""

import logging
import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import apsw

from nearcube.errors import DamagedError
from nearcube.model import metadata as documents
from nearcube.model.points import Points, VectorColumn
from nearcube.model.schema import Schema
from nearcube.model.vectors import SparseVectors, as_sparse, from_bytes, split_pairs
from nearcube.storage import disk
from nearcube.storage.connections import connect
from nearcube.storage.folder import mark_current
from nearcube.storage.log import LOG_FILE, new_log

OLD_FILE = "points.db"
PIECE_BYTES = 16 << 20
_POINTS = "SELECT id, CAST(metadata AS BLOB), vector FROM points LEFT JOIN vectors USING (row) ORDER BY row"

logger = logging.getLogger(__name__)


def is_old(home: Path) -> bool:
    return (home / OLD_FILE).exists()


def migrate(home: Path) -> None:
    """Also finishes a migration that was cut short. The caller keeps other processes out."""
    if not (home / LOG_FILE).exists():
        logger.info("Migrating %s to format %d", home, disk.FORMAT_VERSION)
        draft = home / f"{LOG_FILE}.part"
        _remove(draft)
        try:
            _copy(home, draft)
            mark_current(home.parent.parent)
            for folder in (home.parent.parent, home):  # An earlier attempt may have failed to sync the mark.
                disk.sync(folder)
            disk.rename(draft, home / LOG_FILE)
        finally:
            _remove(draft)
    disk.sync(home)
    _remove(home / OLD_FILE)


def read_old(connection: apsw.Connection) -> tuple[Schema, Iterator[Points]]:
    """A format 1 file's schema and its points. It has no checksums, so only what no write could store is caught."""
    disk.check_format(connection.pragma("user_version"), Path(connection.filename).parent)
    try:
        schema = Schema.from_dict(documents.decode(connection.execute("SELECT settings FROM collection").get))
    except (ValueError, TypeError, AttributeError) as error:
        raise DamagedError(f"the settings in {OLD_FILE} are not valid: {error}") from error
    return schema, _pieces(connection, schema)


def _copy(home: Path, draft: Path) -> None:
    with closing(connect(home / OLD_FILE)) as old:
        schema, pieces = read_old(old)
        # Those files were only a cache, and took more room than the new one will.
        shutil.rmtree(home / "index", ignore_errors=True)
        with new_log(draft, schema) as log:
            for points in pieces:
                log.add(points)
            log.state.count = log.state.next_row


def _pieces(connection: apsw.Connection, schema: Schema) -> Iterator[Points]:
    piece: list[tuple[str, bytes, bytes]] = []
    size = 0
    try:
        for point in connection.execute(_POINTS):
            piece.append(point)
            size += len(point[0]) + len(point[1]) + len(point[2]) + 100
            if size >= PIECE_BYTES:
                yield _as_points(piece, schema)
                piece, size = [], 0
        if piece:
            yield _as_points(piece, schema)
    except (ValueError, TypeError) as error:
        raise DamagedError(f"{OLD_FILE} holds a point that is not valid: {error}") from error


def _as_points(piece: list[tuple[str, bytes, bytes]], schema: Schema) -> Points:
    ids, metadata, vectors = zip(*piece, strict=True)
    documents.decode_all(metadata)
    values = from_bytes(b"".join(vectors), schema.vectors[""].dim, schema.vectors[""].sparse)
    if isinstance(values, SparseVectors):  # Pairs are otherwise trusted.
        parts = map(split_pairs, values)
        values = as_sparse([{"indices": features, "values": numbers} for features, numbers in parts], values.dim)
    return Points(list(ids), list(metadata), {"": VectorColumn(values)}).checked(schema)


def _remove(database: Path) -> None:
    for suffix in ("-shm", "-wal", ""):
        Path(f"{database}{suffix}").unlink(missing_ok=True)
