"""The chunked scans at sizes that need a real GPU. Without one these are skipped."""

import sys
from types import ModuleType

import pytest
import torch

from .checking import error
from .test_scan import check, differentiate, doubled, numbered, problem, reference, scan

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_split(dtype):
    arguments = problem("cuda", dtype, 1, 1500, 8, 64, 64, 2, "D dt_bias initial")
    check({**arguments, "both": True, "return_final_states": True})


def test_a_relay():
    rows = torch.cuda.get_device_properties(0).multi_processor_count * 5 // 4
    arguments = problem("cuda", torch.bfloat16, rows, 2000, 2, 64, 8, extras="D dt_bias initial")
    arguments["return_final_states"] = True
    assert max(map(error, scan(**arguments), reference(**doubled(arguments)))) < 1e-2


@pytest.mark.parametrize("state_size, save_states", [(128, False), (128, True), (64, False)])
@pytest.mark.parametrize("is_packed", [False, True])
def test_slabs_agree_with_heads_taken_alone(is_packed, state_size, save_states):
    """A head's own gradients do not depend on the other heads, and alone it fits one slab."""
    arguments = problem(
        "cuda", torch.bfloat16, 1, 18000, 48, 64, state_size, both=True, save_states=save_states
    )
    if is_packed:
        arguments["seq_idx"] = numbered("cuda", 3000, 1, 95, 14904)[None]
    y, found = differentiate(arguments, weigh=torch.Tensor.detach)
    assert all(
        map(torch.equal, found.values(), differentiate(arguments, weigh=torch.Tensor.detach)[1].values())
    )
    axes = {"x": 2, "dt": 2, "A": 0, "D": 0, "dt_bias": 0}
    parts = []
    for first in range(0, 48, 4):
        alone = {name: arguments[name].narrow(axis, first, 4) for name, axis in axes.items()}
        expected, wanted = differentiate(
            {**arguments, **alone, "save_states": False}, weigh=torch.Tensor.detach
        )
        assert error(y.narrow(2, first, 4), expected) < 5e-3
        parts.append(wanted)
    for name, gradient in found.items():
        pieces = [part[name].float() for part in parts]
        assert error(gradient, torch.cat(pieces, axes[name]) if name in axes else sum(pieces)) < 1e-2, name


def test_more_rows_than_a_grid_has():
    check(problem("cuda", torch.float32, 66000, 2, 1, 4, 4))


def test_a_tensor_past_2_to_the_31_elements():
    """Every row is the same, so the last must come out as a batch of one does."""
    if torch.cuda.mem_get_info()[0] < 20 << 30:
        pytest.skip("needs 20 GiB")
    row, by_token = problem("cuda", torch.bfloat16, 1, 4096, 64, 64, 128), ("x", "dt", "B", "C")
    whole = {**row, **{name: row[name].expand(129, *row[name].shape[1:]).contiguous() for name in by_token}}
    assert whole["x"].numel() > 1 << 31
    (y, found), (expected, wanted) = (differentiate(each, weigh=torch.Tensor.detach) for each in (whole, row))
    assert error(y[-1:], expected) < 5e-3
    for name in wanted:
        assert error(found[name][-1:] if name in by_token else found[name] / 129, wanted[name]) < 1e-2, name


def upstream_scan():
    """mamba_ssm's own. Each kernel keeps one config, since any gives the same error."""
    sys.modules.setdefault("selective_scan_cuda", ModuleType("selective_scan_cuda"))
    combined = pytest.importorskip("mamba_ssm.ops.triton.ssd_combined")
    for name, module in list(sys.modules.items()):
        for kernel in vars(module).values() if name.startswith("mamba_ssm.ops.triton.ssd") else ():
            if type(kernel).__name__ == "Autotuner":
                kernel.configs = kernel.configs[-1:]
    return lambda **arguments: combined.mamba_chunk_scan_combined(**arguments, chunk_size=256)


def errors_beside_upstream(dtype):
    arguments = problem("cuda", dtype, 2, 700, 16, 64, 128)
    dy = torch.randn_like(arguments["x"])
    results = [
        differentiate(given, function, lambda y: dy.to(y.dtype))
        for given, function in [
            (doubled(arguments), reference),
            (arguments, scan),
            (arguments, upstream_scan()),
        ]
    ]
    exact, ours, theirs = ({"y": y, **gradients} for y, gradients in results)
    return {name: (error(ours[name], wanted), error(theirs[name], wanted)) for name, wanted in exact.items()}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_error_is_within_twice_that_of_mamba_ssm(dtype):
    """Over several problems, since a few heads with slow decay make most of the error in A's gradient."""
    draws = [errors_beside_upstream(dtype) for _ in range(12)]
    errors = {name: torch.tensor([draw[name] for draw in draws]).square().mean(0).sqrt() for name in draws[0]}
    print(dtype, ", ".join(f"{name} {a:.1e} / {b:.1e}" for name, (a, b) in errors.items()))
    assert all(a <= 2 * b + 1e-6 for a, b in errors.values()), errors
