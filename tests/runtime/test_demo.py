"""examples/demo.c, which checks its own results against double precision."""

import subprocess
from pathlib import Path

BUILD = Path(__file__).parents[2] / "build"


def test_the_demo_passes(device):
    done = subprocess.run([BUILD / "eft_demo", device.name], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [line.split()[-1] for line in done.stdout.splitlines()[3:]] == ["ok"] * 6
