"""The operators at scales where their inputs and results fit a dtype, but what lies between may not."""

import pytest
import torch

from . import scales

# Two roundings to fp16 make an error of 3e-4.
FP16_TOLERANCE = 1e-3

SCAN_EXPONENTS = {
    "large B.C": dict(B=7, C=7, dt=-10, dy=-4),
    "small B.C": dict(B=-12, C=-12, x=12, dy=10),
    "small dt x": dict(x=-7, dt=-14, B=5, C=5, dy=8),
    "large dt x": dict(x=12, dt=6, A=-8, B=-8, C=-8, dy=-4),
    "large state": dict(x=10, B=10, initial=20, reverse_initial=20, C=-14, dy=-12, dfinal=-26),
    "small state": dict(x=-14, B=-14, initial=-28, reverse_initial=-28, C=13, D=-4, dy=-4),
    "large loss scale": dict(dy=13, C=6, dt=-6, x=-4, B=-8, initial=-12, reverse_initial=-12),
    "small gradients": dict(dy=-20, C=-6, dfinal=-26, x=10, B=10),
    "small gate": dict(z=-14, x=10, B=5, C=5, dy=-6),
    "large gate": dict(z=12, x=-12, B=-6, C=-6, D=-12, initial=-20, reverse_initial=-20, dy=10),
}


def check(operator, draw, tolerance=None, **options):
    assert scales.find_misses(operator(draw, **options), draw, tolerance) == {}, draw.exponents


@pytest.mark.parametrize("case", SCAN_EXPONENTS)
@pytest.mark.parametrize("both, extras", [(False, ""), (True, "D z initial seq_idx")])
def test_fp16_scan(where, case, both, extras):
    draw = scales.Draw(0, torch.float16, where, SCAN_EXPONENTS[case])
    check(scales.scan, draw, FP16_TOLERANCE, both=both, extras=extras, sizes=(70, 16, 16))


@pytest.mark.parametrize("case", ["large B.C", "small gradients"])
def test_fp16_scan_with_full_tiles(where, case):
    draw = scales.Draw(0, torch.float16, where, SCAN_EXPONENTS[case])
    check(scales.scan, draw, FP16_TOLERANCE, both=False, extras="D initial", sizes=(70, 64, 128))
