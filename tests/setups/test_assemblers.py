"""NVIDIA's own assemblers take the PTX for each target that they know, written for a driver of their age."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

# Both packages install the same file, so `make test` gives each a folder.
HOME = Path(os.environ.get("EFT_TEST_ASSEMBLERS", Path(__file__).parents[2] / ".venv/assemblers"))
TARGETS = {"11.8": [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90]}
TARGETS["12.9"] = [*TARGETS["11.8"], 100, 103, 120, 121]


@pytest.mark.parametrize("cuda", TARGETS)
def test_every_target_assembles(machine, tmp_path, cuda):
    ptxas = HOME / f"cu{cuda[:2]}/nvidia/cuda_nvcc/bin/ptxas"
    if not ptxas.exists() and "EFT_TEST_ASSEMBLERS" not in os.environ:
        pytest.skip("run `make .venv/assemblers/installed`")
    assert f"release {cuda}" in subprocess.check_output([ptxas, "--version"], text=True)
    kernels = []
    for some in TARGETS[cuda][:14], TARGETS[cuda][14:]:  # The simulator has at most 16 GPUs.
        if some:
            gpus = ",".join(f"sm_{sm}" for sm in some)
            kernels += machine(gpus, cuda, f"for index in range({len(some)}): every_kind(on(index))")
    targets = [re.search(r"\.target (\w+)", ptx)[1] for ptx in kernels]
    assert sorted({int(target[3:].rstrip("a")) for target in targets}) == TARGETS[cuda]

    def assemble(index):
        path = tmp_path / f"{index}.ptx"
        path.write_text(kernels[index])
        done = subprocess.run(
            [ptxas, "-arch", targets[index], path, "-o", os.devnull], capture_output=True, text=True
        )
        return done.returncode and f"{targets[index]}: {done.stderr}"

    with ThreadPoolExecutor(2) as pool:
        assert list(filter(None, pool.map(assemble, range(len(kernels))))) == []
