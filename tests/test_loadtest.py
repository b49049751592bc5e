"""The load test and the library benchmark, run as their users run them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import loadtest
from benchmarks.datasets import Dataset, synthetic
from benchmarks.remote import free_port

SMALL = ["--points", "500", "--dim", "8", "--connections", "2"]


def test_a_fixed_rate_sends_the_mix_and_leaves_nothing_behind(server, capsys):
    before = server.client.get("/v1/collections").json()
    options = ["--seconds", "1", "--rate", "40", "--writes", "0.25", "--recall", "1"]
    assert loadtest.main([server.url, *SMALL, *options]) == 0
    report = capsys.readouterr().out
    answered = {kind: int(count) for kind, count in re.findall(r"\| (search|write) \| (\d+) \|.* \| 0 \|", report)}
    # A stalled machine may send fewer, but never more.
    assert 0 < answered["search"] <= 30
    assert answered["write"] == (answered["search"] + answered["write"]) // 4
    assert "Recall: 1.0000 measured" in report
    assert server.client.get("/v1/collections").json() == before


def test_the_key_comes_from_the_environment(start_server, monkeypatch, capsys):
    server = start_server("--memory", key="a-long-enough-key-for-a-test")
    arguments = [server.url, *SMALL, "--seconds", "0.2", "--base64"]
    monkeypatch.delenv("NEARCUBE_API_KEY", raising=False)
    assert loadtest.main(arguments) == 2
    assert "401" in capsys.readouterr().err
    monkeypatch.setenv("NEARCUBE_API_KEY", "a-long-enough-key-for-a-test")
    assert loadtest.main(arguments) == 0


def test_a_server_that_is_down_is_named(capsys):
    url = f"http://127.0.0.1:{free_port()}"
    assert loadtest.main([url, *SMALL]) == 2
    assert url in capsys.readouterr().err


def test_the_time_is_bounded(capsys):
    with pytest.raises(SystemExit):
        loadtest.main(["--seconds", "inf"])
    assert "--seconds: should be from 0.1 to 3,600" in capsys.readouterr().err


def test_the_library_benchmark_measures_any_hdf5_file(tmp_path):
    points, queries = synthetic(3000, dim=16)
    Dataset.solve("mine", "l2", points, queries[:50]).write(tmp_path / "mine.hdf5")
    options = [tmp_path / "mine.hdf5", "--only", "nearcube", "-k", "10", "--results", tmp_path]
    command = [sys.executable, "-m", "benchmarks.library", *options]
    report = subprocess.run(
        command, cwd=Path(__file__).parent.parent, capture_output=True, text=True, check=True
    ).stdout
    for title in ("One query a call, k = 10, recall 0.95", "Batches, k = 10, exact", "Seconds from vectors"):
        assert re.search(rf"### {title}.*\n\n\|  \| mine .*\n.*\n\| nearcube \| [\d.,]+ \|", report)
