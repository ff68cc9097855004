"""A short run of the generator of kernels, and a check that it would notice a fault."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from .control import generate
from .program import render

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
    done = fuzz("--count=20", "--targets=sm_80", "--no-shrink", EFT_PTXAS=str(ptxas))
    seeds = re.findall(r"seed (\d+): disagreement on sm_80", done.stdout)
    assert done.returncode == 1 and seeds
    lines, seed = min((len(render(generate(int(seed)).body)), seed) for seed in seeds)
    done = fuzz(f"--first={seed}", "--count=1", "--targets=sm_80", EFT_PTXAS=str(ptxas))
    assert 0 < done.stdout.count("\n    ") < lines
