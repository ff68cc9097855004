"""The operators at scales where their inputs and results fit a dtype, but what lies between may not."""

import os

import pytest
import torch

from eft import ops

from . import scales, test_dense
from .checking import TOLERANCES

SEEDS = int(os.environ.get("EFT_TEST_SCALE_SEEDS", "2"))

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


@pytest.mark.parametrize(
    "operator, dtype, exponents",
    [
        (scales.conv, torch.float16, dict(dy=-23, weight=12, x=-12, initial_states=-12)),
        (scales.norm, torch.bfloat16, dict(x=100)),
        (scales.norm, torch.float32, dict(x=-100, weight=20)),
        (scales.attention, torch.float16, dict(dy=10, v=10, q=-8, k=-8)),
        (scales.attention, torch.float16, dict(dy=-20, q=-10, k=10)),
        (scales.attention, torch.float16, dict(dy=-20, q=10, k=-10)),
        (scales.attention, torch.float16, dict(q=8, k=8)),
        (scales.attention, torch.float16, dict(q=13, k=13, dy=-12)),
        (scales.attention, torch.bfloat16, dict(q=20, k=20)),
    ],
)
def test_other_operators(where, operator, dtype, exponents):
    for seed in range(3):
        check(operator, scales.Draw(seed, dtype, where, exponents))


def test_attention_whose_output_is_no_guide_to_its_gradients(where):
    """Equal weights on values that cancel give 0."""
    k, v = torch.randn(2, 1, 1, 40, 32, device=where).half()
    q, v = torch.zeros_like(k), torch.stack([v, -v], 3).flatten(2, 3)[:, :, :40] * 1024
    problem = scales.Problem(ops.attention, test_dense.attention, {"q": q, "k": k, "v": v})
    draw = scales.Draw(0, torch.float16, where, {})
    draw.scales("dy")
    assert scales.find_misses(problem, draw, FP16_TOLERANCE) == {}


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("operator", scales.OPERATORS)
def test_generated_scales(where, operator, dtype):
    misses = {}
    for seed in range(SEEDS):
        draw = scales.Draw(seed, dtype, where)
        found = scales.find_misses(operator(draw), draw)
        if found:
            misses[seed] = draw.exponents, found
    assert misses == {}
