"""A short run of the generator of kernels, and checks that it would notice a fault."""

import os
import re
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import pytest

import eft

from . import judge
from .control import generate
from .program import Statement, render

TESTS = Path(__file__).parents[1]


def fuzz(*words, **variables):
    environment = {**os.environ, "PYTHONPATH": f"{TESTS}:{TESTS.parent / 'python'}", **variables}
    command = [sys.executable, "-m", "fuzz", *words]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("words", [["--each=1"], ["--idioms", "--targets=native"]])
def test_generated_kernels_agree(gpu, words):
    done = fuzz("--count=200", "--jobs=2", "--no-shrink", *words)
    summary = r"200 kernels, 400 runs, \d refusals, 0 findings"
    assert re.match(summary, done.stdout), done.stdout + done.stderr


@pytest.mark.parametrize("words", [["--each=1"], ["--idioms", "--targets=native"]])
def test_they_agree_with_the_workarounds_for_spills(gpu, words):
    if not gpu.is_simulated:
        pytest.skip("only the simulator can pretend that they spill")
    done = fuzz("--first=200", "--count=60", "--jobs=2", "--no-shrink", *words, GPUSIM_SPILLED_BYTES="8")
    assert re.match(r"60 kernels, .* 0 findings", done.stdout), done.stdout + done.stderr


@pytest.mark.parametrize("seed", [1719, 8778])
def test_a_proof_that_makes_no_progress_is_given_up(gpu, seed):
    assert " 0 findings" in fuzz(f"--first={seed}", "--count=1", "--each=1", "--no-shrink").stdout


@pytest.fixture
def faulty_assembler(gpu, tmp_path):
    """Makes the variables for a `ptxas` that edits the PTX by a command of sed."""
    if not gpu.is_simulated:
        pytest.skip("only the simulator loads what this assembler writes")

    def make(edit):
        ptxas = tmp_path / "ptxas"
        ptxas.write_text(f"""#!/bin/sh\n{{ sed '{edit}' "$5"; printf '\\0'; }} > "$4"\n""")
        ptxas.chmod(0o700)
        return {"EFT_PTXAS": str(ptxas)}

    return make


def test_a_wrong_instruction_is_found_and_its_kernel_shrunk(faulty_assembler):
    variables = faulty_assembler("s/^\\s*xor/or/")
    done = fuzz("--count=20", "--targets=sm_80", "--no-shrink", **variables)
    seeds = re.findall(r"seed (\d+): disagreement on sm_80", done.stdout)
    assert done.returncode == 1 and seeds
    lines, seed = min((len(render(generate(int(seed)).body)), seed) for seed in seeds)
    done = fuzz(f"--first={seed}", "--count=1", "--targets=sm_80", **variables)
    assert 0 < done.stdout.count("\n    ") < lines


def test_each_way_runs_code_of_its_own(gpu, tmp_path):
    targets = judge.available_targets()[:2]
    fuzz("--count=1", f"--targets={','.join(targets)}", EFT_DUMP=str(tmp_path))
    written = [re.search(r"\.target (sm_\d+)", path.read_text())[1] for path in tmp_path.glob("*.ptx")]
    assert sorted(written) == targets
    assert len(list(tmp_path.glob("*.optimized.ir"))) == len(targets) + 1  # One is the CPU's.


def test_a_kernel_that_never_ends_is_a_finding_and_the_run_goes_on(faulty_assembler):
    variables = faulty_assembler("s/ret;/again: bra again;/")
    done = fuzz("--count=2", "--targets=sm_80", "--patience=0.3", GPUSIM_BUDGET=str(10**15), **variables)
    assert re.findall(r"seed (\d+): hang", done.stdout) == ["0", "1"], done.stdout + done.stderr
    assert done.returncode == 1


def test_a_warning_is_a_finding():
    p = generate(0)
    p.body = [Statement("tl.static_assert(complain())")]
    complain = eft.constexpr_function(lambda: warnings.warn("astray", RuntimeWarning, stacklevel=1) is None)
    with mock.patch.dict(judge.GLOBALS, complain=complain), mock.patch.dict(os.environ):
        assert judge.judge(p, []).finding == ("plain", "RuntimeWarning", "astray")
