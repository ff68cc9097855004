"""A short run of the generator of kernels, and a check that it would notice a fault."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]


def fuzz(*words, **variables):
    environment = {**os.environ, "PYTHONPATH": f"{TESTS}:{TESTS.parent / 'python'}", **variables}
    command = [sys.executable, "-m", "fuzz", *words]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_generated_kernels_agree(gpu):
    done = fuzz("--count=120", "--each=2", "--no-shrink")
    assert done.stdout.startswith("120 kernels, 0 failed"), done.stdout + done.stderr


def test_a_wrong_instruction_is_found_and_its_kernel_shrunk(gpu, tmp_path):
    if not gpu.is_simulated:
        pytest.skip("only the simulator loads what this assembler writes")
    ptxas = tmp_path / "ptxas"
    ptxas.write_text('#!/bin/sh\n{ sed s/add.f32/sub.f32/ "$5"; printf "\\0"; } > "$4"\n')
    ptxas.chmod(0o700)
    done = fuzz("--first=13", "--count=1", "--targets=sm_80", EFT_PTXAS=str(ptxas))
    assert done.returncode == 1 and "disagreement on sm_80" in done.stdout
    assert "def kernel" in done.stdout and len(done.stdout.splitlines()) < 20
