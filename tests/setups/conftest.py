from pathlib import Path

import pytest


@pytest.fixture
def machine(simulate, tmp_path):
    """Runs a line of workloads.py's functions with these GPUs and this driver, and no compiler on PATH.

    Returns the PTX of each kernel.
    """

    def run(gpus, cuda, work):
        script = (
            f"import sys\nsys.path.insert(0, {str(Path(__file__).parent)!r})\nfrom workloads import *\n{work}"
        )
        dump = tmp_path / f"dump-{gpus[:40]}"
        simulate(script, GPUSIM_DEVICES=gpus, GPUSIM_DRIVER=cuda, EFT_DUMP=dump, PATH="")
        return [path.read_text() for path in sorted(dump.glob("*.ptx"))]

    return run
