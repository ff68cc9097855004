"""Runs a sample of this folder again on other simulated GPUs, each under an old driver that supports it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "target, driver, one_in",
    [("sm_50", "10.2", 7), ("sm_70", "10.2", 11), ("sm_75", "11.0", 11), ("sm_90", "12.0", 3)],
)
def test_a_sample_passes_on(gpu, target, driver, one_in):
    if not gpu.is_simulated:
        pytest.skip("on a real GPU, choose an older target with EFT_TARGET")
    environment = {
        **os.environ,
        "GPUSIM_DEVICES": target,
        "GPUSIM_DRIVER": driver,
        "EFT_TEST_ONE_IN": str(one_in),
    }
    environment.pop("EFT_TARGET", None)
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-p", "no:cacheprovider"]
    command += [Path(__file__).parent, f"--ignore={__file__}", "-k", "not [cpu"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]
