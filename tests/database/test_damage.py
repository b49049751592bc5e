"""Damage is found and named, stays within its collection, and is never returned or backed up."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from databases import EVERYTHING, contents, deleting, flip_bit, nearest, opened, patching, upserting, write

from nearcube.errors import DamagedError, StorageError
from nearcube.model.queries import Describe, Get
from nearcube.model.schema import Schema
from nearcube.storage import mapping
from nearcube.storage.backup import back_up

VECTORS = np.random.default_rng(0).normal(size=(310, 8)).astype(np.float32)
# What is damaged: its file, and bytes that are found there.
PLACES = {
    "a sealed vector": ("segments/*.vectors", VECTORS[5].tobytes()),
    "sealed metadata": ("segments/*.metadata", b'"name":"song 5"'),
    "a sealed id": ("segments/*.ids", b"id-5id-6"),
    "a logged vector": ("shard.db", VECTORS[305].tobytes()),
    "logged metadata": ("shard.db", b'"name":"song 305"'),
    "a patch": ("shard.db", b'"price":99'),
    "the settings": ("shard.db", b'8,"metric"'),
    "the list of segments": ("shard.db", b".vectors"),
}


def songs(numbers):
    return upserting([f"id-{n}" for n in numbers], VECTORS[numbers], [{"name": f"song {n}"} for n in numbers])


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    root = tmp_path_factory.mktemp("sound")
    with opened(root) as database:
        for name in ("songs", "other"):
            database.create(name, Schema.single(8, "l2"))
        write(database.get("other"), songs(range(3)))
        collection = database.get("songs")
        write(collection, songs(range(300)))
        collection.optimize()
        for operation in (songs(range(300, 310)), patching(["id-1"], {"price": 99}), deleting(["id-2"])):
            write(collection, operation)
        return root, contents(collection)


@pytest.fixture
def root(sound, tmp_path):
    return Path(shutil.copytree(sound[0], tmp_path / "data"))


def file_in(root, pattern):
    return next(root.glob(f"collections/songs@*/{pattern}"))


def spoil(root, place):
    pattern, text = PLACES[place]
    file, found = file_in(root, pattern), 0
    # SQLite may have left stale copies in free space.
    while (offset := file.read_bytes().find(text)) >= 0:
        flip_bit(file, offset)
        found += 1
    assert found
    return file


def check_confined(root, file):
    with pytest.raises(DamagedError, match=f"'songs' is damaged.*{file.name}"):
        back_up(root, root.parent / "backup.zip")
    assert [path.name for path in root.parent.iterdir()] == ["data"]
    with opened(root) as database:
        database.load()
        with pytest.raises(DamagedError, match=f"'songs' is damaged.*{file.name}"):
            database.get("songs")
        assert isinstance(database.summaries()["songs"], DamagedError)
        assert nearest(database.get("other"), VECTORS[1], 1) == ["id-1"]


@pytest.mark.parametrize("place", PLACES)
def test_one_flipped_bit_takes_only_its_collection_out_of_service(root, place):
    file = spoil(root, place)
    before = file.read_bytes()
    check_confined(root, file)
    assert file.read_bytes() == before
    with opened(root) as database:
        database.drop("songs")


@pytest.mark.parametrize("pattern", ["segments/*.vectors", "segments/*.ids", "segments/*.metadata"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-100]), Path.touch])
def test_a_missing_cut_or_empty_file_is_damage(root, pattern, damage):
    file = file_in(root, pattern)
    if damage is Path.touch:
        file.unlink()
    damage(file)
    check_confined(root, file)


def test_no_bit_of_the_sqlite_file_changes_the_points_unnoticed(root, sound, rng, caplog):
    file = file_in(root, "shard.db")
    original, refused = file.read_bytes(), 0
    # The heads and ends of its pages hold its structure, which no checksum covers.
    heads = [page + byte for page in range(0, len(original), 8192) for byte in range(14)]
    for offset in [*heads, *range(14, 120), *rng.choice(np.flatnonzero(np.frombuffer(original, np.uint8)), 200)]:
        file.write_bytes(original)
        flip_bit(file, offset)
        with opened(root) as database:
            try:
                assert contents(database.get("songs")) == sound[1], offset
            except StorageError:
                refused += 1
    assert refused > 100


@pytest.mark.parametrize("place", ["a sealed vector", "sealed metadata", "a sealed id"])
@pytest.mark.parametrize("use", ["read", "merge"])
def test_damage_to_a_file_in_use_is_neither_returned_nor_merged(root, monkeypatch, merges_on_request, place, use):
    monkeypatch.setattr(mapping, "SMALLEST_MAPPED", 1)
    with opened(root) as database:
        collection = database.get("songs")
        write(collection, upserting(range(300), VECTORS[:300]))
        spoil(root, place)
        step = collection.optimize if use == "merge" else lambda: collection.read(Get(["id-5"], EVERYTHING))
        for attempt in (step, lambda: nearest(collection, VECTORS[0]), lambda: write(collection, deleting([1]))):
            with pytest.raises(DamagedError, match="'songs' is damaged"):
                attempt()


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: flip_bit(path, 1000)])
def test_an_index_file_is_only_a_cache(root, sound, damage, caplog):
    damage(file_in(root, "segments/*.index"))
    with opened(root) as database:
        collection = database.get("songs")
        assert "Rebuilding" in caplog.text
        assert nearest(collection, VECTORS[5], 1) == ["id-5"]
        collection.optimize()
        assert collection.read(Describe()).index.unfiled == 10
        assert contents(collection) == sound[1]
    caplog.clear()
    with opened(root) as database:
        assert contents(database.get("songs")) == sound[1]
        assert not caplog.text
