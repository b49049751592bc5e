"""A write across two shards, stopped at each of its steps. Gates need no Ray."""

from contextlib import ExitStack, closing

import apsw
import pytest

from nearcube.cluster import gate as module
from nearcube.cluster.gate import Gate, Part
from nearcube.cluster.layout import Layout, Place, Shard
from nearcube.cluster.reading import Reader
from nearcube.cluster.shards import Shards
from nearcube.cluster.tickets import HeldUpError
from nearcube.database.local import LocalDatabase
from nearcube.errors import DamagedError, StorageError, UnavailableError
from nearcube.model.operations import Delete, Upsert
from nearcube.model.points import Points
from nearcube.model.queries import Scroll, carry_on
from nearcube.model.schema import Schema
from nearcube.storage import backup
from nearcube.storage.folder import DataFolder
from nearcube.storage.log import Transaction
from nearcube.storage.volume import PREPARED, slot_folder, volume_name

REPLACE = [Delete(["old"]), Upsert(Points.of(["new"]))]
FIRST = Shard(Place("volume", 0), "0")
STEPS = [
    lambda gates: gates[0].prepare(Part("w", REPLACE, None)),
    lambda gates: gates[1].prepare(Part("w", REPLACE, FIRST)),
    lambda gates: gates[0].finish("w", True),
    lambda gates: gates[1].finish("w", True),
]


class Pair:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self.attended, self.first_is_up = True, True
        self.gates, self._databases = {}, {}
        for number in range(2):
            self.restart(number)
            self.gates[number].write([Upsert(Points.of(["old"]))]).result()

    def restart(self, number):
        if number in self._databases:
            self._databases[number].close()
        database = self._stack.enter_context(closing(LocalDatabase(DataFolder(self.folder / str(number)))))
        database.create("shard", Schema.single(1))
        self._databases[number] = database
        self.gates[number] = Gate(
            database.get("shard"), self.folder / f"part{number}", lambda _: self.attended, self._ask
        )

    def ids(self, number):
        return self.gates[number].snapshot()[1](Scroll()).points.ids

    def _ask(self, decider, write):
        if not self.first_is_up:
            raise UnavailableError("it is down")
        return self.gates[0].finish(write, False)


@pytest.fixture
def pair(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "WAIT_SECONDS", 0)
    with ExitStack() as stack:
        yield Pair(tmp_path, stack)


@pytest.mark.parametrize("restarted", [(), (0,), (1,), (0, 1)])
@pytest.mark.parametrize("steps", range(1, 5))
def test_a_write_whose_front_end_dies_is_on_both_shards_or_neither(pair, steps, restarted):
    for step in STEPS[:steps]:
        step(pair.gates)
    pair.attended = False
    for number in restarted:
        pair.restart(number)
    expected = ["new"] if steps >= 3 else ["old"]
    assert [pair.ids(1), pair.ids(0)] == [expected] * 2
    assert pair.gates[0].finish("w", True) == (steps >= 3), "a commit that arrives late"
    assert pair.ids(0) == expected
    assert not list(pair.folder.glob("part*"))


def test_nothing_passes_a_shard_that_does_not_know_the_outcome(pair):
    for step in STEPS[:3]:
        step(pair.gates)
    for error in (HeldUpError, UnavailableError):
        for attempt in (lambda: pair.ids(1), lambda: pair.gates[1].write([Delete(["old"])])):
            with pytest.raises(error):
                attempt()
        pair.attended = pair.first_is_up = False
    pair.first_is_up = True
    assert pair.ids(1) == ["new"]


def test_a_part_whose_file_outlives_its_commit_is_not_applied_again(pair):
    for step in STEPS[:3]:
        step(pair.gates)
    saved = (pair.folder / "part1").read_bytes()
    STEPS[3](pair.gates)
    pair.gates[1].write([Delete(["new"])]).result()
    pair.attended = False
    (pair.folder / "part1").write_bytes(saved)
    pair.restart(1)
    assert pair.ids(1) == []
    (pair.folder / "part1").write_bytes(saved[:-1] + b"\0")
    with pytest.raises(DamagedError):
        pair.restart(1)


def test_a_read_that_a_whole_write_slips_into_is_made_again(pair):
    """Another front end's write begins after one shard has answered, and ends before the other is asked."""
    steps, asked = list(STEPS), []

    class Direct(Shards):
        def call(self, method, arguments):
            replies = []
            for number, (query, _) in arguments.items():
                marker, read = pair.gates[number].snapshot()
                replies.append((marker, read(query)))
                while steps:
                    steps.pop(0)(pair.gates)
            asked.append(method)
            return replies

    reader = Reader(Direct(Layout(Schema.single(1), (FIRST, FIRST)), [None, None]))
    assert reader.read(Scroll(), carry_on).points.ids == ["new", "new"]
    # As after a restore, the markers now differ for good. That costs more trips only once.
    pair.gates[0].prepare(Part("lost", [], None))
    pair.gates[0].finish("lost", True)
    for trips in (3, 1):
        asked.clear()
        assert reader.read(Scroll(), carry_on).points.ids == ["new", "new"]
        assert len(asked) == trips


def test_a_failed_commit_is_overwritten_before_it_is_denied(pair, monkeypatch):
    for step in STEPS[:2]:
        step(pair.gates)
    commits = []

    def fail_once(log):
        commits.append(log.state.marker)
        if len(commits) == 1:
            raise apsw.IOError("the sync failed")
        commit(log)

    commit = Transaction.commit
    monkeypatch.setattr(Transaction, "commit", fail_once)
    with pytest.raises(StorageError):
        STEPS[2](pair.gates)
    pair.attended = False
    assert [pair.ids(1), pair.ids(0)] == [["old"]] * 2
    assert commits == ["w", ""]


def test_a_volume_with_an_unfinished_write_is_not_backed_up(tmp_path, monkeypatch):
    monkeypatch.setattr(backup, "PREPARED_SECONDS", 0)
    volume_name(root := tmp_path / "volume")
    part = slot_folder(root, 0) / PREPARED / "songs.0"
    part.parent.mkdir(parents=True)
    part.touch()
    with pytest.raises(StorageError, match=r"unfinished on songs\.0"):
        backup.back_up(root, tmp_path / "backup.zip")
    part.unlink()
    assert backup.back_up(root, tmp_path / "backup.zip") == []
