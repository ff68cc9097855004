"""Runs a published chunked scan beside a float64 recurrence, and prints their relative L2 distances as JSON.

Usage: python -m eft scan_errors.py mamba|bimamba DEVICE
"""

import json
import sys
import types

import torch
import torch.nn.functional as F

BATCH, HEADS = 2, 4
EVERYTHING = ("D", "z", "dt_bias", "initial_states")
CASES = {
    "plain": dict(chunk=64, length=128, groups=1, head_size=32, state_size=16, optional=()),
    "ragged": dict(chunk=64, length=171, groups=2, head_size=64, state_size=32, optional=EVERYTHING),
    # The sizes and options of the Mamba2 layer.
    "layer": dict(chunk=256, length=512, groups=1, head_size=64, state_size=128, optional=("D", "dt_bias")),
}
DTYPES = ("float32", "bfloat16")

torch.set_num_threads(1)  # The recurrence's steps are tiny, and threads that wait for busy cores slow them.


def make_inputs(dtype, length, groups, head_size, state_size, optional):
    """Decays span the range of a trained model, so that states reach across chunks."""
    torch.manual_seed(length)
    inputs = {
        "x": torch.randn(BATCH, length, HEADS, head_size).to(dtype),
        "dt": (torch.randn(BATCH, length, HEADS) if optional else torch.rand(BATCH, length, HEADS) / 10).to(
            dtype
        ),
        "A": -torch.logspace(-1, 0.5, HEADS),
        "B": torch.randn(BATCH, length, groups, state_size).to(dtype),
        "C": torch.randn(BATCH, length, groups, state_size).to(dtype),
    }
    extra = {
        "D": torch.randn(HEADS),
        "z": torch.randn(BATCH, length, HEADS, head_size).to(dtype),
        "dt_bias": torch.rand(HEADS) - 4,
        "initial_states": torch.randn(BATCH, HEADS, head_size, state_size).to(dtype),
    }
    return {**inputs, **{name: extra[name] for name in optional}}


def recurrence(x, dt, A, B, C, state):
    """h[t] = exp(dt[t] A) h[t-1] + dt[t] B[t] x[t], and y[t] = C[t] h[t]."""
    B, C = (matrix.repeat_interleave(HEADS // matrix.shape[2], dim=2) for matrix in (B, C))
    outputs = []
    for x_t, dt_t, B_t, C_t in zip(*(tensor.unbind(1) for tensor in (x, dt, B, C))):
        decay = torch.exp(dt_t * A)[..., None, None]
        state = decay * state + torch.einsum("bh,bhp,bhn->bhpn", dt_t, x_t, B_t)
        outputs.append(torch.einsum("bhpn,bhn->bhp", state, C_t))
    return torch.stack(outputs, 1)


def reference(both_ways, x, dt, A, B, C, D=None, z=None, dt_bias=None, initial_states=0):
    if dt_bias is not None:
        dt = F.softplus(dt + dt_bias)
    y = recurrence(x, dt, A, B, C, initial_states)
    if both_ways:
        y = y + recurrence(x.flip(1), dt.flip(1), A, B.flip(1), C.flip(1), 0).flip(1)
    if D is not None:
        y = y + D[:, None] * x
    return y if z is None else y * F.silu(z)


def output_and_gradients(function, inputs, upstream, **placement):
    leaves = {name: tensor.to(**placement, copy=True).requires_grad_() for name, tensor in inputs.items()}
    output = function(**leaves)
    output.backward(upstream.to(output))
    return {"output": output.detach(), **{f"d{name}": leaf.grad for name, leaf in leaves.items()}}


def errors(scan, both_ways, device, dtype, chunk, **sizes):
    inputs = make_inputs(getattr(torch, dtype), **sizes)
    if both_ways:
        inputs.pop("initial_states", None)
    upstream = torch.randn_like(inputs["x"])
    options = dict(chunk_size=chunk, dt_softplus="dt_bias" in inputs)
    found = output_and_gradients(lambda **given: scan(**given, **options), inputs, upstream, device=device)
    expected = output_and_gradients(
        lambda **given: reference(both_ways, **given), inputs, upstream, dtype=torch.float64
    )
    return {
        name: ((found[name].cpu() - value).norm() / value.norm()).item() for name, value in expected.items()
    }


def import_scan(both_ways):
    if both_ways:
        from ssd.bi.ssd_combined import bimamba_chunk_scan_combined

        return bimamba_chunk_scan_combined
    # mamba_ssm imports this extension whether or not it was built. Only Mamba1 calls it.
    sys.modules["selective_scan_cuda"] = types.ModuleType("selective_scan_cuda")
    from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined

    return mamba_chunk_scan_combined


def main(package, device):
    both_ways = package == "bimamba"
    scan = import_scan(both_ways)
    report = {"compiler": sys.modules["triton"].jit.__module__}
    for case, sizes in CASES.items():
        for dtype in DTYPES:
            report[f"{case} {dtype}"] = errors(scan, both_ways, device, dtype, **sizes)
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
