"""import, export, search and list, against a real server."""

import dataclasses
import json
import re
import socket
import sys
import uuid
from decimal import Decimal

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from serving import Remote, ok, run_nearcube
from typer.testing import CliRunner

from nearcube import Client
from nearcube.cli import app
from nearcube.files import records, source

VECTORS = [[0.5, -1.25, 2.0], [1.0, 0.0, 0.25], [3.0, 4.0, -0.125]]
IDS = ["007", "NA", "é"]
METADATA = [
    {"title": "1984", "year": 1959, "price": 1.5, "zip": "01234", "live": True},
    {"title": 'So, "what"', "price": 20, "zip": "90210", "live": False},
    {"title": "NA", "year": 2001, "price": 0.25, "zip": "10001", "live": True},
]
POINTS = [{"id": i, "vector": v, "metadata": m} for i, v, m in zip(IDS, VECTORS, METADATA, strict=True)]
FRAME = pd.DataFrame([{"id": p["id"], "vector": p["vector"], **p["metadata"]} for p in POINTS])
WIDE = FRAME.drop(columns="vector").join(pd.DataFrame(VECTORS).add_prefix("x"))
CLEAN = FRAME.to_csv(index=False)
LINES = FRAME.to_json(orient="records", lines=True)


class Shell:
    """Runs commands in this process, on a collection of its own."""

    def __init__(self, server, folder):
        self.url, self.folder, self.songs = server.url, folder, Remote(server.client, f"c{uuid.uuid4().hex}")

    def run(self, *arguments, status=0, path=None, **options):
        place = ["--path", str(path)] if path else ["--url", self.url]
        result = CliRunner().invoke(app, [*map(str, arguments), *place], catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return result

    def load(self, name, content=None, *options, status=0):
        if content is not None:
            (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return json.loads(
            self.run("import", self.songs.name, self.folder / name, "--json", *options, status=status).stdout
        )

    def refusal(self, *arguments):
        return self.load(*arguments, status=3)["error"]["message"]


@pytest.fixture
def shell(server, tmp_path):
    shell = Shell(server, tmp_path)
    yield shell
    server.client.delete(shell.songs.path)


SAVED = {
    "clean.csv": CLEAN,
    "bom-crlf.CSV": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank-lines.csv": "\n" + CLEAN.replace("\n", "\n\n,,,,,,\n"),
    "title.csv": "My songs\nExported:,2024-05-01,,,,,\n" + CLEAN,
    "joined.csv": CLEAN + CLEAN,
    "trailing-commas.csv": CLEAN.replace("\n", ",\n"),
    "index.csv": FRAME.to_csv(),
    "labels.csv": FRAME.set_index("id").rename_axis(None).to_csv(),
    "renamed.tsv": FRAME.rename(columns={"id": "ID", "vector": "Embedding"}).to_csv(sep="\t", index=False),
    "numpy.csv": FRAME.assign(vector=list(np.array(VECTORS))).to_csv(index=False),
    "scalars.csv": FRAME.assign(vector=list(map(list, np.array(VECTORS)))).to_csv(index=False),
    "missing-as-na.csv": FRAME.to_csv(index=False, na_rep="NA"),
    "wide.csv": WIDE.to_csv(index=False),
    "wide-shuffled.csv": WIDE[WIDE.columns[::-1]].to_csv(),
    "wide-bare.csv": WIDE.rename(columns=lambda name: name.removeprefix("x")).to_csv(),
    "german.csv": "sep=;\nLieder;;;;;;;;;\n" + WIDE.to_csv(sep=";", decimal=","),
    "german-lists.csv": FRAME.to_csv(sep=";", decimal=",", index=False),
    "clean.jsonl": LINES,
    "bom-crlf.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "api.jsonl": "\n".join(map(json.dumps, POINTS)),
    "nan.jsonl": "\n".join(map(json.dumps, WIDE.to_dict("records"))),
    "lists.parquet": FRAME.set_axis([5, 3, 9]).to_parquet(),
    "wide.parquet": WIDE.set_index("id").to_parquet(),
    "text.parquet": FRAME.assign(vector=FRAME.vector.map(str)).to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(shell, name):
    shell.load(name, SAVED[name])
    assert shell.songs.list_all() == POINTS


def test_matrices(shell, monkeypatch):
    monkeypatch.setattr(source, "BATCH_ROWS", 2)
    with h5py.File(shell.folder / "a.hdf5", "w") as file:
        file["train"], file["test"], file.attrs["distance"] = VECTORS, [[9, 9, 9]], "euclidean"
    np.save(shell.folder / "a.npy", np.asfortranarray(VECTORS, ">f2"))
    np.savetxt(shell.folder / "a.csv", VECTORS, delimiter=",")
    fvecs = b"".join(np.int32(3).tobytes() + np.float32(vector).tobytes() for vector in VECTORS)
    for name, content in [("a.hdf5", None), ("a.npy", None), ("a.csv", None), ("a.fvecs", fvecs)]:
        assert shell.load(name, content) == {"collection": shell.songs.name, "stored": 3, "made_ids": True, "count": 3}
    assert [(point["id"][:2], point["vector"]) for point in shell.songs.list_all()] == list(
        zip(["0-", "1-", "2-"], VECTORS, strict=True)
    )
    assert shell.songs.describe()["metric"] == "l2"
    assert "row 2: the file ends" in shell.refusal("a.fvecs", fvecs[:-1])
    assert "uses l2, not dot" in shell.refusal("a.npy", None, "--metric", "dot")

    np.save(shell.folder / "a.npy", np.array(VECTORS) + 1)
    assert shell.load("a.npy")["count"] == 6
    shell.load("a.npy", None, "--id-prefix", "")
    assert shell.songs.get("1")["vector"] == [2, 1, 1.25]


@pytest.mark.parametrize(
    ("name", "bad", "message"),
    [
        ("a.csv", 'x,"[1, two]"', "number 2 is 'two'"),
        ("a.csv", 'x,"[1, 2, 3]"', "3 dimensions, and should have 2"),
        ("a.csv", 'x,"[0, 0]"', "zero"),
        ("a.csv", 'x,"[1e39, 0]"', "overflow"),
        ("a.csv", "x,[1 ... 2]", "shortened"),
        ("a.csv", 'x,"[1,5, 2,5]"', "decimal"),
        ("a.csv", ',"[1, 2]"', "id is missing"),
        ("a.csv", "x,", "vector is missing"),
        ("a.csv", "x,[1, 2]", "3 cells"),
        ("a.csv", 'x,"[1, 2]', "quotes"),
        ("a.jsonl", '{"id": "x", "vector": [1, true]}', "holds True"),
        ("a.jsonl", '{"id": 1.5, "vector": [1, 2]}', "id should"),
        ("a.jsonl", '{"id": "x", "vector": [1, 2], "n": Infinity}', "finite"),
        ("a.jsonl", '{"id": "x", "vector": [1, 2]', "JSON object"),
    ],
)
def test_a_bad_row_is_reported_with_what_was_stored(shell, monkeypatch, name, bad, message):
    monkeypatch.setattr(records, "BATCH_ROWS", 2)
    form = '{},"[1, 2]"' if name == "a.csv" else '{{"id": "{}", "vector": [1, 2]}}'
    lines = ["id,vector" if name == "a.csv" else "", *map(form.format, "abcde"), "", bad, form.format("z")]
    result = shell.load(name, "\n".join(lines), status=3)
    assert (result["stored"], result["bad_place"]) == (5, 8)
    for part in (f"{name}, line 8: ", message, "first 5 points are stored, and the rest is not"):
        assert part in result["error"]["message"]
    assert [point["id"] for point in shell.songs.list_all()] == list("abcde")


@pytest.mark.parametrize("bad", [None, [1.0], [1.0, None], [np.nan, 1.0]])
def test_a_bad_row_of_parquet(shell, bad):
    pq.write_table(
        pa.table({"vector": [[1.0, 2.0], [2.0, 1.0], bad, [1.0, 2.0, 3.0][: 2 + (bad == [1.0])]]}),
        shell.folder / "a.parquet",
    )
    assert "row 2: " in shell.refusal("a.parquet")
    assert shell.songs.count() == 2


def test_parquet_numbers_are_stored_as_they_print(shell):
    single, half = pa.float32(), pa.float16()
    columns = {
        "price": (Decimal("19.99"), pa.decimal128(9, 2), 19.99),
        "whole": (Decimal(2**70 + 1), pa.decimal128(30, 2), 2**70 + 1),
        "single": (4.1, single, 4.1),
        "half": (np.float16(0.1), half, 0.1),
        "double": (float(np.float32(4.1)), pa.float64(), 4.099999904632568),
        "lists": ([[4.1, None, np.nan], None], pa.list_(pa.large_list(single)), [[4.1, None, None], None]),
        "pairs": ([("a", 0.3)], pa.map_(pa.string(), single), {"a": 0.3}),
        "object": (
            {"a": [0.3], "b": Decimal("0.5")},
            pa.struct({"a": pa.list_(single, 1), "b": pa.decimal128(2, 1)}),
            {"a": [0.3], "b": 0.5},
        ),
    }
    table = {
        name: pa.array([value, value if name == "object" else None], kind) for name, (value, kind, _) in columns.items()
    }
    pq.write_table(pa.table({"id": ["a", "b"], "vector": [[1.0, 2.0]] * 2, **table}), shell.folder / "a.parquet")
    shell.load("a.parquet")
    assert shell.songs.get("a")["metadata"] == {name: stored for name, (_, _, stored) in columns.items()}
    assert shell.songs.get("b")["metadata"].keys() == {"object"}


def test_mending_a_file_without_ids_makes_no_copies(shell):
    shell.refusal("a.csv", "x0,x1,n\n1,2,1\n3,4,2\n5,oops,3\n7,8,4\n")
    assert shell.load("a.csv", "x0,x1,n\n1,2,1\n3,4,2\n7,8,4\n")["count"] == 3


def test_the_last_point_with_an_id_wins(shell, monkeypatch):
    monkeypatch.setattr(records, "BATCH_ROWS", 1)
    shell.load("a.csv", "id,x0,x1,pad\n" + "".join(f"{n // 2},1,{n},{'x' * 60_000 * (1 - n % 2)}\n" for n in range(20)))
    assert [point["vector"][1] for point in shell.songs.list_all()] == list(range(1, 20, 2))


@pytest.mark.parametrize(
    ("content", "option", "value", "point"),
    [
        ('id,a,b\n1,"[1,2]","[3,4]"', "--vector-column", "b", {"vector": [3, 4]}),
        ("id,x0,x1,y0,y1\n1,1,2,3,4", "--vector-column", "x", {"vector": [1, 2], "metadata": {"y0": 3, "y1": 4}}),
        ("id,ID,x0,x1\na,b,1,2", "--id-column", "ID", {"id": "b", "metadata": {"id": "a"}}),
        ("id;n;x0;x1\na;1.234;1;2", "--decimal", ",", {"metadata": {"n": 1234}}),
        ("id,x0,x1\né,1,2".encode("cp1252"), "--encoding", "cp1252", {"id": "é"}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(shell, content, option, value, point):
    assert option in shell.refusal("a.csv", content)
    shell.load("a.csv", content, option, value)
    assert point.items() <= shell.songs.list_all()[0].items()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "no header"),
        ("a.csv", "id,title\n1,x", "is a vector"),
        ("a.csv", "id,x0,x2\n1,1,2", "lack number 1"),
        ("a.csv", "7,0.5,0.25\n9,0.5,0.5", "needs a header"),
        ("a.csv", "id,x0,x1\na,0,0", "zero"),
        ("a.csv", "id,x0,x1", "no points"),
        ("a.csv", "a,b\n0.5,1.5\n2.5,0.5", "is a vector"),
        ("a.jsonl", '{"vector": [null, 1], "tags": [1, 2]}', "line 1: the vector should hold numbers"),
        ("a.jsonl", "", "no points"),
        ("a.json", "[{}]", "one JSON object"),
        ("a.xlsx", "", "should end in"),
        ("absent.npy", None, "No such file"),
        *((name, "nonsense", "") for name in ("a.npy", "a.fvecs", "a.hdf5", "a.parquet")),
    ],
)
def test_an_unusable_file_creates_nothing(shell, name, content, message):
    assert message in shell.refusal(name, content)
    assert shell.songs.client.get(shell.songs.path).status_code == 404


def test_a_missing_extra_is_named(shell, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "pip install h5py" in shell.load("a.hdf5", "", status=1)["error"]["message"]


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv", "tsv"])
@pytest.mark.parametrize("kind", ["dense", "one number", "empty"])
def test_export_then_import_gives_the_same_collection(shell, create, rng, suffix, kind):
    dim = 1 if kind == "one number" else 5
    original = create(dim, "dot", cube={"dims": 5, "epsilon": 0.1, "nested": False, "seed": 2**63 - 1})
    ids = ["007", "=1+1", "'a", " b ", 'c",\t;\r\n\x00', "id", "\ufeff", *map(str, range(500))] * (kind != "empty")
    odd = {
        "id": 1,
        "vector": [1, 2],
        "metadata": {"a": None},
        "big": 2**70 + 1,
        "none": None,
        "text": "1\u2028",
        "f": 1.0,
    }
    original.upsert(ids, rng.standard_normal((len(ids), dim)), [odd, {"metadata": "{}"}][: len(ids)])
    file = shell.folder / f"out.{suffix}"
    shell.run("export", original.name, file)
    shell.load(file.name)
    assert json.dumps(shell.songs.list_all()) == json.dumps(original.list_all())
    assert all(shell.songs.describe()[key] == original.describe()[key] for key in ("dim", "metric", "cube", "count"))
    assert b"\n=" not in file.read_bytes() or suffix == "parquet"
    assert "--force" in shell.run("export", original.name, file, status=3).stderr
    assert [path.name for path in shell.folder.iterdir()] == [file.name]


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
def test_sparse_collections_make_the_round_trip(shell, create, suffix):
    original = create(2**32, "dot", sparse=True)
    vectors = [{"indices": [], "values": []}, {"indices": [7, 2**32 - 1], "values": [0.1, -2]}]
    ok(original.post("points", {"points": [{"id": n, "vector": vector} for n, vector in enumerate(vectors)]}))
    shell.run("export", original.name, shell.folder / f"out.{suffix}")
    shell.load(f"out.{suffix}")
    assert shell.songs.list_all() == original.list_all()
    assert "line 1: vector has the index 1 twice" in shell.refusal(
        "a.jsonl", '{"vector": {"indices": [1, 1], "values": [1, 2]}}'
    )


NAMED = {
    "title": {"dim": 2, "metric": "l2"},
    "terms": {"sparse": True, "dim": 99, "metric": "dot"},
    "unused": {"dim": 1},
}
TERMS = {"indices": [7, 98], "values": [0.1, -2.0]}
SCHEMAS = {
    "named": (NAMED, {"title": [None, [0.1, 2], None, [3, 4]], "terms": [None, TERMS, TERMS, None]}),
    "one name": ({"title": {"dim": 1}}, {"title": [[1], [2], [3], [4]]}),
    "unnamed beside named": ({"": {"dim": 2}, **NAMED}, {"": [[1, 2], None, None, None], "terms": [TERMS] * 4}),
    "named like sparse": ({"indices": {"dim": 1}, "values": {"dim": 1}}, {"indices": [[1]] * 4, "values": [[2]] * 4}),
    "unnamed with gaps": ({"": {"dim": 2}}, {"": [None, [1, 2], None, None]}),
}


def contents(client, name):
    vectors = client.collection(name).describe()["vectors"]
    points = [dataclasses.asdict(point) for point in client.collection(name).points()]
    settings = {vector: shown | {"index": None} for vector, shown in vectors.items()}
    return json.dumps([settings, points], default=np.ndarray.tolist, sort_keys=True)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv", "tsv"])
@pytest.mark.parametrize("kind", SCHEMAS)
def test_named_vectors_travel_from_a_folder_to_a_server(shell, suffix, kind):
    (vectors, columns), folder, file = SCHEMAS[kind], shell.folder / "data", shell.folder / f"out.{suffix}"
    with Client(path=folder) as client:
        client.create_collection("original", vectors=vectors).upsert(range(4), columns, [{"n": n} for n in range(4)])
        expected = contents(client, "original")
    shell.run("export", "original", file, path=folder)
    shell.load(file.name)
    with Client(shell.url) as client:
        assert contents(client, shell.songs.name) == expected


def test_a_file_that_cannot_name_its_vectors_is_refused(shell):
    lines = ['{"vectors": {"title": [1, 2]}}', json.dumps({"vectors": {"terms": TERMS}})]
    assert shell.load("a.jsonl", "\n".join(lines))["count"] == shell.load("a.jsonl")["count"] == 2
    assert [shell.songs.name, "2", "title 2, terms 4294967296"] in [
        re.split("  +", line)[:3] for line in shell.run("list").stdout.splitlines()
    ]
    np.save(shell.folder / "a.npy", [[1, 2]])
    assert "row 0: vector should be named as one of the collection's vectors" in shell.refusal("a.npy")
    assert "line 1: vectors.body is not one of" in shell.refusal("a.jsonl", '{"vectors": {"body": [1, 2]}}')
    assert "uses cosine for 'title', not dot" in shell.refusal("a.jsonl", lines[0], "--metric", "dot")
    assert "should end in one of" in shell.run("export", shell.songs.name, shell.folder / "b.npy", status=3).stderr
    assert shell.songs.count() == 2
    hits = json.loads(shell.run("search", shell.songs.name, "--vector", "1 2", "--using", "title", "--json").stdout)
    assert [hit["id"][:2] for hit in hits["hits"]] == ["0-"]


def test_the_commands_need_no_server(shell, monkeypatch):
    monkeypatch.setenv("NEARCUBE_URL", shell.url)
    folder, file = shell.folder / "data", shell.folder / "a.csv"
    file.write_text(CLEAN, encoding="utf-8")
    assert "no data folder" in shell.run("list", path=folder, status=4).stderr
    assert "holds 3 (3-d, cosine)" in shell.run("import", "songs", file, path=folder).stdout
    found = shell.run("search", "songs", "--vector", "3 4 0", "-k", 1, "--json", path=folder)
    assert json.loads(found.stdout)["hits"][0]["metadata"] == METADATA[2]
    assert shell.run("list", path=folder).stdout.splitlines()[1].split() == ["songs", "3", "3", "cosine"]
    shell.run("list", "--url", shell.url, path=folder, status=2)
    with Client(path=folder):
        assert "is using" in shell.run("list", path=folder, status=1).stderr


def test_made_ids_never_change(shell):
    """Or importing a file again after an upgrade would double its points."""
    shell.load("a.csv", "x0,x1,n\n0.1,2,1\n3,4,\n")
    assert [point["id"] for point in shell.songs.list_all()] == ["0-624f500aef0c", "1-1c1677ca8247"]
    shell.songs.client.delete(shell.songs.path)
    shell.load("a.jsonl", '{"vector": {"values": [1, 0.1], "indices": [9, 2]}}')
    assert [point["id"] for point in shell.songs.list_all()] == ["0-5fecf788c968"]


def test_search_and_list(shell):
    shell.load("a.csv", CLEAN)
    name = shell.songs.name
    found = shell.run("search", name, "--vector", "-", "-k", 2, "--filter", '{"live": true}', "--json", input="3 4 0\n")
    assert json.loads(found.stdout)["hits"] == shell.songs.search([3, 4, 0], k=2, filter={"live": True})
    shell.songs.upsert(["\x1b[2J"], [VECTORS[0]])
    assert shell.run("search", name, "--id", "007").stdout.splitlines()[1].startswith("\\x1b[2J ")
    assert [name, "4", "3", "cosine"] in map(str.split, shell.run("list").stdout.splitlines())
    shell.run("search", name, status=2)
    shell.run("search", name, "--id", "007", "--filter", "{live}", status=3)
    shell.run("search", "absent", "--id", "007", status=4)


def test_an_absent_server_has_its_own_exit_code():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = run_nearcube("list", env={"NEARCUBE_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}"})
    assert (result.returncode, result.stdout) == (6, "")
    assert "is `nearcube serve` running" in result.stderr
