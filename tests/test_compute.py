"""Vector lanes against NumPy, the disk cache, and the sharing of work among threads."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import uom_lib as ul
from uom_lib import _lanes as lanes


@numba.njit
def lane_by_lane(a, b, whole, out):
    x, y = lanes.load(a, (1, 3), 8), lanes.load(b, (0,), 8)
    results = (
        (x + y) * (x - 2),
        lanes.lesser(x, y),
        lanes.greater(x, 0.5),
        lanes.floor(x),
        lanes.where(x < y, 7, y),
        lanes.load(whole, (0,), 8) + lanes.repeat(1, 8),
    )
    for row, result in enumerate(results):
        lanes.store(out, (row, 0), result)
    lanes.store(whole, (0,), lanes.floor(y))
    lanes.prefetch(a, (0, 0))
    return lanes.largest(x), lanes.smallest(x), lanes.first_lane(x == y), x == y


def test_lanes_agree_with_numpy(rng):
    for _ in range(20):
        a, y, out = rng.normal(0, 3, (2, 11)), rng.normal(0, 3, 8), np.empty((6, 8))
        x, whole, equal = a[1, 3:], np.arange(8), rng.choice(8, 2, replace=False)
        y[equal] = x[equal]
        found = lane_by_lane(a, y, whole, out)
        assert found == (x.max(), x.min(), equal.min(), (2**equal).sum())
        expected = (x + y) * (x - 2), np.minimum(x, y), x.clip(0.5), np.floor(x)
        assert_array_equal(out, [*expected, np.where(x < y, 7, y), np.arange(1, 9)])
        assert_array_equal(whole, np.floor(y))


@pytest.mark.parametrize("array", [np.ones(16)[::2], np.ones(8, np.float32)])
def test_lanes_refuse_arrays_that_they_would_misread(array):
    with pytest.raises(TypeError, match="C-ordered array of float64 or int64"):
        numba.njit(lambda a: lanes.largest(lanes.load(a, (0,), 8)))(array)


def test_an_edit_to_a_shared_kernel_reaches_the_cached_kernels_of_other_files(tmp_path):
    package = tmp_path / "uom_lib"
    shutil.copytree(Path(ul.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    code = "import uom_lib as ul; print(ul.Tiles([0], [1], 4)([0.6]).indices)"
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def tile():
        return subprocess.check_output([sys.executable, "-Bc", code], cwd=tmp_path, env=env).strip()

    assert tile() == b"[2]"
    shared = package / "_lanes.py"
    shared.write_bytes(shared.read_bytes().replace(b'f"floor.', b'f"ceil.'))
    assert tile() == b"[3]"
