"""Operators of other projects, unmodified. docs/compatibility.md says how to run more of them."""

from importlib.util import find_spec
from pathlib import Path

import pytest

pytest.importorskip("torch")

NEEDS = {
    "liger_kernel": ["rms_norm", "rope", "fused_linear_cross_entropy"],
    "fla": ["gla", "gated_delta_rule"],
    "mamba_ssm": ["mamba3_siso"],
}


def test_forward_and_backward_agree_with_torch(python, place):
    if not all(map(find_spec, NEEDS)):
        pytest.skip(f"needs {', '.join(NEEDS)}")
    names = sum(NEEDS.values(), [])
    lines = python.run(
        "-m", "eft", Path(__file__).parents[1] / "wild/libraries.py", "--device", place, *names
    )
    assert [line.split()[::2] for line in lines] == [[name, "ok"] for name in names]
