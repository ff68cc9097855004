"""Kernels of vLLM, SGLang and other libraries, and two of Triton's tutorials, against plain torch.

    python -m eft tests/wild/serving.py [--size layer] [NAME ...]

Each case gives two functions: one calls the library, and the other computes the same from the definition.
TRITON_TUTORIALS names the folder of the tutorials.
"""

import argparse
import functools
import importlib.util
import os
import sys
import traceback
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.nn.functional as F

SIZES = {
    "small": SimpleNamespace(rows=128, width=256, words=1003, batch=2, length=64, heads=4, head=64),
    "layer": SimpleNamespace(rows=8192, width=4096, words=128256, batch=64, length=2048, heads=32, head=128),
}
CASES = {}
TOLERANCE = 0.02


def case(function):
    CASES[function.__name__] = function
    return function


def find(path):
    module, _, name = path.partition(":")
    return getattr(import_module(module), name)


def half(*shape, scale=1.0):
    return (torch.randn(shape) * scale).bfloat16()


def int32(numbers):
    return torch.as_tensor(numbers).int()


def filled(out, call):
    """For a kernel that takes its output."""

    def run():
        call()
        return out

    return run


def attention(q, k, v, is_causal):
    """Each is (batch, length, heads, head). The queries are the last of their sequences."""
    q, k, v = (x.float().transpose(1, 2) for x in (q, k, v))
    mask = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril(k.shape[2] - q.shape[2])
    parts = [
        F.scaled_dot_product_attention(*each, mask if is_causal else None, enable_gqa=True)
        for each in zip(q.split(1), k.split(1), v.split(1))
    ]
    return torch.cat(parts).transpose(1, 2).flatten(0, 1)


# vLLM.


def paged_attention(n, batch, queries):
    q, page = half(batch, queries, n.heads, n.head), 16
    table = torch.randperm(batch * n.length // page).int().view(batch, -1)
    k, v = (half(table.numel(), page, n.heads // 4, n.head) for _ in "kv")
    out = torch.empty_like(q.flatten(0, 1))
    lengths = int32(range(0, batch * queries + 1, queries)), queries, int32([n.length] * batch), n.length
    kernel = find("vllm.v1.attention.ops.triton_unified_attention:unified_attention")
    options = n.head**-0.5, True, (-1, -1), table, 0, None, None, None
    return (
        filled(out, lambda: kernel(q.flatten(0, 1), k, v, out, *lengths, *options)),
        lambda: attention(q, k[table].flatten(1, 2), v[table].flatten(1, 2), True),
    )


@case
def vllm_attention_prefill(n):
    return paged_attention(n, 2, n.length)


@case
def vllm_attention_decode(n):
    return paged_attention(n, n.batch, 1)


def group_by_expert(choices, experts, block):
    """The tokens of each expert, padded to whole blocks; each block's expert; and the padded count."""
    groups = [(choices.flatten() == expert).nonzero()[:, 0] for expert in range(experts)]
    groups = [F.pad(group, (0, -len(group) % block), value=choices.numel()) for group in groups]
    owners = [expert for expert, group in enumerate(groups) for _ in range(len(group) // block)]
    return torch.cat(groups).int(), int32(owners), int32([len(owners) * block])


@case
def vllm_fused_moe(n):
    moe, experts, tokens = import_module("vllm.model_executor.layers.fused_moe.fused_moe"), 8, n.rows // 4
    x, weights = half(tokens, n.width), half(experts, n.width, n.width, scale=n.width**-0.5)
    gates, choices = torch.rand(tokens, experts).topk(2)
    config = moe.get_default_config(tokens, experts, n.width, n.width, 2, None)
    out = torch.empty(tokens, 2, n.width, dtype=torch.bfloat16)
    routing = gates, *group_by_expert(choices, experts, config["BLOCK_SIZE_M"]), True, 2, config
    options = moe.tl.bfloat16, False, False, False, False, False

    def reference():
        products = torch.einsum("tk,enk->ten", x.float(), weights.float())
        return products[torch.arange(tokens)[:, None], choices] * gates[..., None]

    arguments = x, weights, out, None, None, *routing, *options
    return filled(out, lambda: moe.invoke_fused_moe_triton_kernel(*arguments)), reference


@case
def vllm_lora(n):
    lora, count, rank = import_module("vllm.lora.ops.triton_ops"), 4, 16
    x, down, up = half(n.rows, n.width), half(count, rank, n.width, scale=0.1), half(count, n.width, rank)
    choices = torch.randint(count, (n.rows,)).int()
    meta = lora.LoRAKernelMeta.make(count, n.rows, x.device)
    meta.prepare_tensors(choices)
    narrow, out = torch.empty(1, n.rows, rank), torch.empty_like(x)

    def run():
        lora.lora_shrink_op._lora_shrink(x, [down], narrow, *meta.meta_args(n.rows, False), 0.5)
        lora.lora_expand_op._lora_expand(narrow, [up], out, *meta.meta_args(n.rows, False))

    def reference():
        products = 0.5 * x.float() @ down.float().mT @ up.float().mT
        return products[choices, torch.arange(n.rows)]

    return filled(out, run), reference


@case
def vllm_top_k_top_p(n):
    kernel = find("vllm.v1.sample.ops.topk_topp_triton:apply_top_k_top_p_triton")
    logits, k, p = 3 * torch.randn(n.batch, n.words), int32([50] * n.batch), torch.full((n.batch,), 0.9)

    def reference():
        best, places = logits.topk(50)
        shares = best.softmax(-1)
        best[shares.cumsum(-1) - shares >= 0.9] = -torch.inf
        return torch.zeros_like(logits).scatter(1, places, best.softmax(-1))

    return lambda: kernel(logits.clone(), k, p).softmax(-1), reference


@case
def vllm_sampler(n):
    """Three words are far ahead, so each sample is one of them."""
    sample = find("vllm.v1.worker.gpu.sample.gumbel:gumbel_sample")
    score = find("vllm.v1.worker.gpu.sample.logprob:compute_token_logprobs")
    logits = torch.randn(n.batch, n.words).scatter(1, torch.rand(n.batch, n.words).topk(3).indices, 50.0)
    rows = torch.arange(n.batch)
    settings = rows.int(), torch.ones(n.batch), 7 * rows, rows, True, False
    return (
        lambda: score(logits, sample(logits, *settings)[:, None]),
        lambda: logits.log_softmax(-1).amax(-1, keepdim=True),
    )


def step_state(state, x, dt, a, b, c):
    """One token of Mamba2, with one group."""
    dt = F.softplus(dt.float())
    state = state * (dt * a).exp()[..., None, None] + (dt[..., None] * x)[..., None] * b[..., None, :]
    return state, (state * c[..., None, :]).sum(-1)


@case
def vllm_mamba2_scan(n):
    kernel = find("vllm.model_executor.layers.mamba.ops.ssd_combined:mamba_chunk_scan_combined_varlen")
    batch, chunk = 4, min(256, n.length // 2)
    x, dt = half(batch, n.length, 2 * n.heads, 64), half(batch, n.length, 2 * n.heads) - 3
    a, (b, c) = -torch.rand(2 * n.heads), (half(batch, n.length, 1, n.head) for _ in "bc")
    out, chunks = torch.empty_like(x.flatten(0, 1)), n.length // chunk
    starts = [int32(range(0, batch * n.length + 1, step)) for step in (n.length, chunk)]
    owners = torch.arange(batch).int().repeat_interleave(chunks)
    layout = chunk, *starts, int32(range(chunks - 1, batch * chunks, chunks)), owners
    inputs = x.flatten(0, 1), dt.flatten(0, 1), a, b.flatten(0, 1), c.flatten(0, 1)

    def reference():
        state, outputs = 0, []
        for t in range(n.length):
            state, y = step_state(state, x[:, t], dt[:, t], a, b[:, t], c[:, t])
            outputs.append(y)
        return torch.stack(outputs, 1).flatten(0, 1)

    return filled(out, lambda: kernel(*inputs, *layout, out, dt_softplus=True)), reference


@case
def vllm_mamba2_step(n):
    kernel, heads = find("vllm.model_executor.layers.mamba.ops.mamba_ssm:selective_state_update"), 2 * n.heads
    state, x, dt = torch.randn(n.batch, heads, 64, n.head), half(n.batch, heads, 64), half(n.batch, heads)
    a, (b, c) = -torch.rand(heads), (half(n.batch, 1, n.head) for _ in "bc")
    out, nothing = torch.empty_like(x), torch.zeros(heads, 1).expand(-1, 64)
    inputs = (
        x,
        dt[..., None].expand(x.shape),
        a[:, None, None].expand(state.shape[1:]),
        b,
        c,
        nothing,
        nothing,
    )
    return (
        filled(out, lambda: kernel(state.clone(), *inputs, dt_softplus=True, out=out)),
        lambda: step_state(state, x, dt, a, b, c)[1],
    )


# SGLang.


@case
def sglang_prefill(n):
    kernel = find("sglang.kernels.ops.attention.prefill_attention:context_attention_fwd")
    q, k, v = (half(2, n.length, n.heads, n.head) for _ in "qkv")
    out = torch.empty_like(q.flatten(0, 1))
    arguments = (
        *(x.flatten(0, 1) for x in (q, k, v)),
        out,
        int32([0, n.length]),
        int32([n.length] * 2),
        n.length,
    )
    return filled(out, lambda: kernel(*arguments)), lambda: attention(q, k, v, True)


@case
def sglang_decode(n):
    kernel, splits = find("sglang.kernels.ops.attention.decode_attention:decode_attention_fwd_grouped"), 8
    q, places = half(n.batch, n.heads, n.head), torch.randperm(n.batch * n.length)
    k, v = (half(len(places), n.heads // 4, n.head) for _ in "kv")
    out, starts = torch.empty_like(q), int32(range(0, len(places) + 1, n.length))
    scratch = torch.empty(n.batch, n.heads, splits, n.head), torch.empty(n.batch, n.heads, splits)
    arguments = q, k, v, out, starts, places, *scratch, int32([splits] * n.batch), splits, n.head**-0.5, 1.0
    table = places.view(n.batch, -1)
    return filled(out, lambda: kernel(*arguments)), lambda: attention(q[:, None], k[table], v[table], False)


@case
def sglang_merge_states(n):
    kernel = find("sglang.kernels.ops.attention.merge_state:merge_state_triton")
    parts, sums = half(2, n.rows, n.heads, n.head), torch.randn(2, n.rows, n.heads)
    return (
        lambda: kernel(parts[0], sums[0], parts[1], sums[1])[0],
        lambda: (parts * sums.softmax(0)[..., None]).sum(0),
    )


# Helion, whose kernels are the user's own.


@case
def helion_matmul(n):
    operator, a, b = import_module("helion_kernels").matmul, half(n.rows, n.width), half(n.width, n.width)
    return lambda: operator(a, b), lambda: a.float() @ b.float()


@case
def helion_softmax(n):
    operator, x = import_module("helion_kernels").softmax, half(n.rows, n.width)
    return lambda: operator(x), lambda: x.float().softmax(-1)


# OpenAI's triton_kernels.


@case
def openai_matmul(n):
    operator = find("triton_kernels.matmul:matmul")
    a, b, bias = half(n.rows, n.width), half(n.width, n.width), torch.randn(n.width)
    return lambda: operator(a, b, bias), lambda: a.float() @ b.float() + bias


@case
def openai_swiglu(n):
    library, x = import_module("triton_kernels.swiglu"), half(n.rows, 2 * n.width, scale=3)
    gate, linear = x.float()[:, 0::2].clamp(max=7), x.float()[:, 1::2].clamp(-7, 7)
    return (
        lambda: library.swiglu(x, 1.702, library.PrecisionConfig(limit=7.0)),
        lambda: gate * (1.702 * gate).sigmoid() * (linear + 1),
    )


@case
def openai_topk(n):
    operator, x = find("triton_kernels.topk:topk"), half(n.rows, 128)
    return lambda: operator(x, 8).vals.sort().values, lambda: x.float().topk(8).values.softmax(-1).flip(-1)


@case
def openai_reduce(n):
    operator, x = find("triton_kernels.reduce:reduce"), half(n.rows, 4, n.width)
    return lambda: operator(x, 1)[0], lambda: x.float().sum(1)


# xformers.


@case
def xformers_rms_norm(n):
    operator, x, weight = find("xformers.ops.rmsnorm:rms_norm"), half(n.rows, n.width), half(n.width)
    return lambda: operator(x, weight), lambda: F.rms_norm(x.float(), weight.shape, weight.float(), 1e-6)


@case
def xformers_tiled_matmul(n):
    operator = find("xformers.ops._triton.tiled_matmul_kernels:_launch_triton_matmul")
    a, weights = half(n.rows, n.width), half(3, n.width, n.width // 2)
    out = torch.empty(3, n.rows, n.width // 2, dtype=torch.bfloat16)
    arguments = [[a]], [list(weights)], [list(out)], [n.rows], [n.width // 2] * 3, [n.width]
    return filled(out, lambda: operator(*arguments)), lambda: a.float() @ weights.float()


# torchao.


@case
def torchao_fp8_matmul(n):
    kernels = import_module("torchao.prototype.blockwise_fp8_training.kernels")
    x, weight = half(n.rows, n.width), half(n.width, n.width)
    for each in x, weight:  # Small integers are exact, given a scale that is a power of two.
        each.round_()[:, ::128] = 7

    def run():
        left, left_scales = kernels.triton_fp8_blockwise_act_quant_lhs(x)
        right, right_scales = kernels.triton_fp8_blockwise_weight_quant_transposed_rhs(weight)
        return kernels.triton_fp8_gemm_1x128_128x128(left, right, left_scales, right_scales)

    return run, lambda: x.float() @ weight.float().T


@case
def torchao_int8_matmul(n):
    operator = find("torchao.prototype.quantized_training.int8_mm:scaled_int8_mm_cuda")
    a, b = (torch.randint(-128, 128, (rows, n.width), dtype=torch.int8) for rows in (n.rows, n.width))
    rows, columns = half(n.rows), half(n.width)
    return lambda: operator(a, b.T, rows, columns), lambda: a.float() @ b.float().T * rows[:, None] * columns


# Unsloth.


@case
def unsloth_rms_norm(n):
    operator, x = find("unsloth.kernels.rms_layernorm:fast_rms_layernorm"), half(n.rows, n.width)
    norm = SimpleNamespace(weight=half(n.width), variance_epsilon=1e-6)
    return lambda: operator(norm, x), lambda: F.rms_norm(x.float(), (n.width,), norm.weight.float(), 1e-6)


@case
def unsloth_swiglu(n):
    operator, (gate, up) = find("unsloth.kernels.swiglu:swiglu_fg_kernel"), half(2, 1, n.rows, n.width)
    return lambda: operator(gate, up), lambda: F.silu(gate.float()) * up


@case
def unsloth_cross_entropy(n):
    operator = find("unsloth.kernels.cross_entropy_loss:fast_cross_entropy_loss")
    logits, labels = half(1, n.length, n.words), torch.randint(n.words, (1, n.length))
    return lambda: operator(logits, labels), lambda: F.cross_entropy(logits[0].float(), labels[0])


# Triton's tutorials.


@functools.cache
def tutorial(number):
    (path,) = Path(os.environ["TRITON_TUTORIALS"]).glob(f"{number}-*.py")
    spec = importlib.util.spec_from_file_location(f"tutorial_{number}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def persistent_matmul(n, multiply):
    a, b = half(n.rows, n.width // 2).half(), half(n.rows, n.width // 2).half()
    return lambda: multiply(a, b), lambda: a.float() @ b.float().T


@case
def tutorial_09_pointers(n):
    operator = tutorial("09").matmul_persistent
    return persistent_matmul(n, lambda a, b: operator(a, b.T))


@case
def tutorial_09_tma(n):
    return persistent_matmul(
        n, functools.partial(tutorial("09").matmul_tma_persistent, warp_specialize=False)
    )


@case
def tutorial_09_descriptors(n):
    return persistent_matmul(
        n, functools.partial(tutorial("09").matmul_descriptor_persistent, warp_specialize=False)
    )


@case
def tutorial_11(n):
    x, y = torch.randn(2, n.rows * n.width)
    return lambda: tutorial("11").add(x, y), lambda: x + y


def make_case(name, size, device):
    torch.manual_seed(0)
    with torch.device(device):
        return CASES[name](SIZES[size])


def make_step(name, size, device):
    return make_case(name, size, device)[0]


def error_of(name, size, device):
    """The norm of the difference from the reference, over the reference's."""
    operator, reference = make_case(name, size, device)
    actual = operator().float()
    with torch.device(device):
        expected = reference()
    return ((actual - expected).norm() / expected.norm()).item()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--size", default="small", choices=SIZES)
    parser.add_argument("names", nargs="*", default=list(CASES))
    options = parser.parse_args()
    failures = 0
    for name in options.names:
        try:
            error = error_of(name, options.size, options.device)
        except Exception:
            traceback.print_exc()
            error = torch.nan
        failures += not error < TOLERANCE
        print(f"{name:28}{error:.4f}  {'ok' if error < TOLERANCE else 'WRONG'}", flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(main())
