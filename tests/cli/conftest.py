import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def eft(tmp_path):
    """Runs the command in a scratch folder and an empty environment, so with no Python in reach."""
    program = Path(os.environ.get("EFT_TEST_PROGRAM", Path(__file__).parents[2] / "build/bin/eft")).resolve()
    assert program.exists(), "run `make build`, or name the eft program in EFT_TEST_PROGRAM"

    def run(*words, **variables):
        environment = {"PATH": str(tmp_path), **{name: str(value) for name, value in variables.items()}}
        return subprocess.run(
            [program, *words], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run
