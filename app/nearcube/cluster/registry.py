"""The actor on the head that keeps the list of collections, places shards, and starts their hosts."""

import logging
import secrets
import threading
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from nearcube.cluster.host import Host
from nearcube.cluster.layout import Layout, Place, Shard, spread
from nearcube.cluster.links import REGISTRY, Actor, Link, change_each, host_links, lasting_actor, results
from nearcube.cluster.volumes import Volumes, data_folder, on_node
from nearcube.database.local import check_room
from nearcube.errors import ConflictError, PartialWriteError, StorageError, UnavailableError
from nearcube.model.ids import no_such_collection
from nearcube.model.schema import Schema
from nearcube.storage import disk
from nearcube.storage.folder import mark_current
from nearcube.storage.volume import LIST_FILE, slot_folder, volume_name

HOST_THREADS = 64
# Each front end keeps one waiting.
REGISTRY_THREADS = 256
SURVEY_SECONDS = 30
SWEEP_SECONDS = 30
WATCH_SECONDS = 0.5
# A front end that has been silent for this long is not waited for.
SILENCE_SECONDS = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _List:
    collections: dict[str, Layout] = field(default_factory=dict)
    # Shards that are half made or half deleted. No other shard is ever removed.
    doomed: tuple[Shard, ...] = ()


_LIST = TypeAdapter(_List)


def find_registry(default_data: Path) -> Any:
    on_head = {"node:__internal_head__": 0.001}
    return lasting_actor(Registry, REGISTRY, REGISTRY_THREADS, default_data, resources=on_head)


class Registry(Actor):
    def __init__(self, default_data: Path) -> None:
        super().__init__()
        root = data_folder(default_data)
        volume_name(root)
        self._root, self._file = root, root / LIST_FILE
        try:
            self._list = _LIST.validate_json(self._file.read_bytes()) if self._file.exists() else _List()
        except (ValidationError, AttributeError):
            raise StorageError(f"{self._file} is damaged: restore it from a backup") from None
        self._volumes = Volumes(default_data)
        self._link = host_links(self.start_host)
        self._changing = threading.Lock()
        self._news = threading.Condition()
        self._version = secrets.token_hex(8)
        # The version that each front end has, and when it said so.
        self._watchers: dict[str, tuple[str, float]] = {}
        threading.Thread(target=self._keep_sweeping, name="nearcube-sweeper", daemon=True).start()

    def watch(self, watcher: str, known: str) -> tuple[str, dict[str, Layout]] | None:
        """The list and its version once that differs from `known`, or None after a short wait."""
        with self._news:
            self._watchers[watcher] = known, time.monotonic()
            self._news.notify_all()
            if self._news.wait_for(lambda: self._version != known, WATCH_SECONDS):
                return self._version, self._list.collections
        return None

    def survey(self) -> dict[str, int]:
        """How many hosts each volume of a live node may have."""
        return {volume: mount.slots for volume, mount in self._volumes.mounted(SURVEY_SECONDS).items()}

    def start_host(self, place: Place) -> None:
        """Start the host at a place unless it runs, and only ever beside its data."""
        mount = self._volumes.mounted(0).get(place.volume) or self._volumes.mounted(WATCH_SECONDS).get(place.volume)
        if mount is None:
            raise UnavailableError("no live node has that volume")
        folder, node = slot_folder(mount.root, place.slot), on_node(mount.node)
        lasting_actor(Host, str(place), HOST_THREADS, folder, scheduling_strategy=node)

    def create(self, name: str, schema: Schema, count: int | None, default_count: int | None) -> bool:
        with self._changing:
            before = self._list
            if existing := before.collections.get(name):
                existing.schema.check_same(name, schema)
                if count not in (None, len(existing.shards)):
                    raise ConflictError(
                        f"collection {name!r} already exists with shards {len(existing.shards)}, not {count}"
                    )
                return False
            check_room(len(before.collections))
            if not (slots := self.survey()):
                raise UnavailableError("no node of the cluster has a usable data folder; the log says why")
            others = (shard for layout in before.collections.values() for shard in layout.shards)
            shards = spread(name, count or default_count or len(slots), slots, others)
            self._save(replace(before, doomed=before.doomed + shards))
            Link.wake_all({self._link(shard.place) for shard in shards})
            try:
                results(change_each([(self._link(place), ("create", key, schema)) for place, key in shards]))
            except PartialWriteError as error:  # Whatever was made is doomed, so no caller will ever see it.
                raise UnavailableError(str(error)) from None
            self._save(replace(before, collections={**before.collections, name: Layout(schema, shards)}))
            self._announce()
            return True

    def drop(self, name: str) -> None:
        with self._changing:
            kept = dict(self._list.collections)
            if name not in kept:
                raise no_such_collection(name)
            shards = kept.pop(name).shards
            self._save(_List(kept, self._list.doomed + shards))
            self._announce()
            self._sweep(shards)

    def _save(self, changed: _List) -> None:
        try:
            mark_current(self._root)
            disk.write_file(self._file, _LIST.dump_json(changed))
        except OSError as error:
            raise disk.storage_error(error) from error
        self._list = changed

    def _announce(self) -> None:
        """Return once every front end has the list, so that the next request sees the change wherever it goes."""

        def all_told() -> bool:
            recently = time.monotonic() - SILENCE_SECONDS
            self._watchers = {name: state for name, state in self._watchers.items() if state[1] > recently}
            return all(version == self._version for version, _ in self._watchers.values())

        with self._news:
            self._version = secrets.token_hex(8)
            self._news.notify_all()
            self._news.wait_for(all_told, SILENCE_SECONDS)

    def _sweep(self, shards: tuple[Shard, ...]) -> None:
        """Remove those of these doomed shards that can be reached."""
        # One miss may only show that a host has been replaced.
        outcomes = change_each([(self._link(place), ("drop", key)) for place, key in shards], 2, together=False)
        if gone := {shard for shard, failure in zip(shards, outcomes, strict=True) if failure is None}:
            self._save(replace(self._list, doomed=tuple(shard for shard in self._list.doomed if shard not in gone)))

    def _keep_sweeping(self) -> None:
        while True:
            time.sleep(SWEEP_SECONDS)
            try:
                with self._changing:
                    self._sweep(self._list.doomed)
            except StorageError as error:
                log.error("%s", error)
