"""Which shard holds a point, and where each shard lives."""

import secrets
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, NamedTuple

from pydantic import PlainSerializer, PlainValidator
from xxhash import xxh3_64_intdigest

from nearcube.model.schema import Schema


class Place(NamedTuple):
    """One of the processes of the node that has this volume."""

    volume: str
    slot: int

    def __str__(self) -> str:
        return f"slot {self.slot} of volume {self.volume}"


class Shard(NamedTuple):
    place: Place
    # Its name at that place. A collection that is deleted and made again gets new ones.
    key: str


class Layout(NamedTuple):
    schema: Annotated[Schema, PlainValidator(Schema.from_dict), PlainSerializer(Schema.to_dict)]
    shards: tuple[Shard, ...]


def shard_of(point_id: str, shards: int) -> int:
    """Stored data depends on this function, so it can never change."""
    return xxh3_64_intdigest(point_id.encode()) % shards


def positions_by_shard(ids: Sequence[str], shards: int) -> dict[int, list[int]]:
    positions: dict[int, list[int]] = {}
    for position, point_id in enumerate(ids):
        positions.setdefault(shard_of(point_id, shards), []).append(position)
    return positions


def spread(name: str, count: int, slots: Mapping[str, int], existing: Iterable[Shard]) -> tuple[Shard, ...]:
    """Deal new shards round the volumes, the emptiest first. `slots` is how many processes each may run."""
    load = Counter(shard.place.volume for shard in existing)
    volumes = sorted(slots, key=lambda volume: (load[volume], volume))
    prefix = f"{name[:100]}.{secrets.token_hex(6)}"
    shards = []
    for number in range(count):
        turn, which = divmod(number, len(volumes))
        shards.append(Shard(Place(volumes[which], turn % slots[volumes[which]]), f"{prefix}.{number}"))
    return tuple(shards)
