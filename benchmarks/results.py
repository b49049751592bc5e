"""Measurements on disk: one JSON file for each benchmark, set and contender."""

import json
from pathlib import Path
from typing import Any

from benchmarks.machine import ROOT
from benchmarks.measure import HEADLINE
from benchmarks.sweep import Point, speed_at

RESULTS = ROOT / "benchmarks" / "results"
Run = dict[str, Any]


def save(path: Path, runs: list[Run]) -> None:
    """Write a JSON list, one run a line."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("[\n" + ",\n".join(json.dumps(run, separators=(",", ":")) for run in runs) + "\n]\n")


def load(path: Path) -> list[Run]:
    return json.loads(path.read_text()) if path.exists() else []


def curve(run: Run, k: int = 10, mode: str = "single") -> list[Point]:
    return run["points"].get(str(k), {}).get(mode, [])


def headline_speed(run: Run) -> float:
    return speed_at(curve(run), HEADLINE) or 0
