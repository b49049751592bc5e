"""Work that blocks runs in lanes, each with threads and a queue of its own, so light requests never wait for heavy."""

from collections.abc import Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from enum import Enum, auto

from nearcube.machine import usable_cores
from nearcube.model.queries import Search

FEW_POINTS = 128
# Efforts are in approximate searches for ten hits, and an exact search counts as this many.
EXACT_EFFORT = 100
SMALL_EFFORT = 64
MEDIUM_EFFORT = 2000
LARGE_BODY_BYTES = 8 << 20


class Lane(Enum):
    LOOKUPS = auto()
    SMALL_READS = auto()
    MEDIUM_READS = auto()
    LARGE_READS = auto()
    # Parsing and checking, which hold the GIL anyway, and take many times the body's size in memory. The second thread
    # for medium bodies lets a parsed one go on to its commit while the next is parsed.
    MEDIUM_BODIES = auto()
    LARGE_BODIES = auto()
    # Opening, creating and deleting collections, which is mostly waiting.
    CATALOG = auto()
    # Whatever goes over every collection.
    SURVEYS = auto()
    # Each uses every core, and may hold a second copy of its collection.
    DUPLICATES = auto()
    PROJECTIONS = auto()


Lanes = Mapping[Lane, Executor]


def start_lanes(*, remote: bool = False) -> Lanes:
    """Threads of a `remote` database only wait for shards, and the more searches wait together, the fewer trips."""
    some = min(32, usable_cores() + 4)
    threads = {
        Lane.LOOKUPS: 64 if remote else some,
        Lane.SMALL_READS: 256 if remote else some,
        Lane.MEDIUM_READS: 16 if remote else some,
        Lane.LARGE_READS: 2,
        Lane.MEDIUM_BODIES: 2,
        Lane.LARGE_BODIES: 1,
        Lane.CATALOG: 32,
        Lane.SURVEYS: 4,
        Lane.DUPLICATES: 1,
        Lane.PROJECTIONS: 2,
    }
    return {lane: ThreadPoolExecutor(threads[lane], f"nearcube-{lane.name.lower()}") for lane in Lane}


def search_lane(queries: int, search: Search) -> Lane:
    effort = queries * max(search.k / 10, EXACT_EFFORT if search.recall == 1 else 1)
    if effort <= SMALL_EFFORT:
        return Lane.SMALL_READS
    return Lane.MEDIUM_READS if effort <= MEDIUM_EFFORT else Lane.LARGE_READS


def lookup_lane(points: int) -> Lane:
    return Lane.LOOKUPS if points <= FEW_POINTS else Lane.MEDIUM_READS


def body_lane(size: int) -> Lane:
    return Lane.MEDIUM_BODIES if size <= LARGE_BODY_BYTES else Lane.LARGE_BODIES
