"""The scans of mamba_ssm and Bi-Mamba2, unmodified and through the drop-in, against a float64 recurrence.

Bi-Mamba2 is not on PyPI: put its `src` folder on PYTHONPATH. As published it gives wrong values under any
compiler, so its values are checked only if EFT_TEST_BIMAMBA_MENDED=1 says that the copy is mended.
"""

import functools
import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from eft.dropin import HOME

torch = pytest.importorskip("torch")

TOLERANCES = {"float32": 1e-4, "bfloat16": 2e-2}
CHECKED = {"plain": {"output", "dx", "ddt", "dA", "dB", "dC"}}
CHECKED["layer"] = CHECKED["plain"] | {"dD", "ddt_bias"}
CHECKED["ragged"] = CHECKED["layer"] | {"dz"}

pytestmark = [
    pytest.mark.parametrize("place", ["cpu", "cuda"]),
    pytest.mark.parametrize("dtype", TOLERANCES),
    pytest.mark.parametrize("case", CHECKED),
]


@functools.cache
def run_scans(package, place):
    """One process for all cases, since importing the package takes seconds."""
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), HOME]))
    environment = {**os.environ, "PYTHONPATH": path, "TRITON_F32_DEFAULT": "ieee"}
    environment.pop("EFT_LIBCUDA", None)  # torch's tensors are not in the simulator.
    command = [sys.executable, "-m", "eft", Path(__file__).with_name("scan_errors.py"), package, place]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def errors_of(package, module, place, case, dtype):
    if not find_spec(module):
        pytest.skip(f"{module} is not installed")
    if place == "cuda" and not torch.cuda.is_available():
        pytest.skip("torch has no GPU")
    result = run_scans(package, place)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout.splitlines()[-1])
    assert report["compiler"].startswith("eft.")
    return report[f"{case} {dtype}"]


def assert_within(errors, tolerance):
    assert {name: error for name, error in errors.items() if not error < tolerance} == {}


def test_mamba_scan_matches_the_recurrence(case, dtype, place):
    errors = errors_of("mamba", "mamba_ssm", place, case, dtype)
    assert set(errors) == CHECKED[case] | ({"dinitial_states"} if case == "ragged" else set())
    assert_within(errors, TOLERANCES[dtype])


def test_bimamba_scan_runs_and_once_mended_matches_the_recurrence(case, dtype, place):
    errors = errors_of("bimamba", "ssd", place, case, dtype)
    assert set(errors) == CHECKED[case]
    if os.environ.get("EFT_TEST_BIMAMBA_MENDED") == "1":
        assert_within(errors, TOLERANCES[dtype])
