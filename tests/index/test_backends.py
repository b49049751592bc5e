"""Runs the kernels on each back end that this CPU can. Numba fixes its target on import, so each gets a process."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from clouds import METRICS, all_distances, assert_exact, built, cloud, recall_of
from numba import njit

from nearcube.kernels import backends
from nearcube.kernels.lanes import load, store
from nearcube.kernels.memory import pointer

TARGETS = {
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi,+bmi2,+fma,+popcnt"},
    "portable": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
}
LESSER_BACKENDS = {"avx512": ["avx2", "portable"], "avx2": ["portable"]}


def test_byte_products_match_numpy():
    @njit
    def multiply(panel, rows, positions, tile, strip):
        backends.multiply_tile(pointer(panel), pointer(rows), pointer(positions), 128, 128, pointer(tile))
        backends.multiply_strip(pointer(panel), pointer(rows), pointer(positions), 128, 128, pointer(strip))
        return backends.byte_product(pointer(rows[1]), pointer(rows[0]), 128)

    # As in an int8 vector, the sizes of two neighbours add up to 128 at most.
    rows = np.random.default_rng(0).integers(-64, 65, (64, 128), np.int8)
    rows[0], rows[1], rows[3], rows[4] = np.tile([-127, -1], 64), np.tile([1, 127], 64), 64, -64
    panel = rows.view(np.int32).reshape(4, 16, 32).transpose(0, 2, 1).copy().view(np.int8)
    positions, tile, strip = np.int32([0, 1, 9, 9, 63, 5, 4, 3]), np.empty((8, 32), np.int32), np.empty(64, np.int32)
    expected = rows.astype(int) @ (rows.astype(int).T + backends.PRODUCT_OFFSET)
    assert multiply(panel, rows, positions, tile, strip) == expected[0, 1]
    assert (tile == expected[positions, :32]).all()
    assert (strip == expected[0]).all()


@pytest.mark.parametrize("least", [0, 127])
def test_table_sums_match_numpy(least):
    @njit
    def look_up(codes, tables, sums):
        store(pointer(sums), 0, backends.sum_tables(pointer(codes), pointer(tables), codes.size))

    rng = np.random.default_rng(0)
    codes, tables = (
        rng.integers(256, size=(32, 4, 16), dtype=np.uint8),
        rng.integers(least, 128, (32, 2, 4, 16), np.int8),
    )
    look_up(codes, tables, sums := np.empty(16, np.int32))
    found = np.take_along_axis(tables, np.stack([codes & 15, codes >> 4], axis=1), axis=3)
    assert (sums == found.sum(axis=(0, 1, 2))).all()


def test_chosen_lanes_are_packed():
    @njit
    def choose(values, mask, out):
        backends.store_chosen(pointer(out), 1, load(pointer(values), 0), mask)

    for mask in range(0, 0x10000, 0xFF):
        choose(np.arange(16, dtype=np.float32), mask, out := np.full(17, -1, np.float32))
        assert out[: 1 + mask.bit_count()].tolist() == [-1] + [lane for lane in range(16) if mask >> lane & 1]


@pytest.mark.parametrize("metric", METRICS)
def test_search_matches_numpy(metric):
    assert os.environ.get("EXPECTED_BACKEND", backends.BACKEND) == backends.BACKEND
    vectors, queries = cloud(np.random.default_rng(0), 12_000, 100, queries=2000)
    index = built(vectors, metric)
    assert_exact(index, vectors, queries[:5], 10)
    # Broken estimates would make calibration fall back to scanning, with a recall of 1.
    assert 0.89 <= recall_of(index.search(queries, 10, 0.9)[0], all_distances(vectors, queries, metric)) < 0.98


@pytest.mark.parametrize("backend", LESSER_BACKENDS.get(backends.BACKEND, []))
def test_lesser_backends(backend):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "not lesser"]
    environment = os.environ | TARGETS[backend] | {"EXPECTED_BACKEND": backend}
    run = subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
