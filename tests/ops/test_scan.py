"""The chunked scans against their recurrence, taken a token at a time in float64."""

import math
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from eft import ops

from .checking import as_tuple, compare, error, is_float, misaligned


def recur(x, dt, A, B, C, state, opens):
    """Returns the outputs, and the state after each token."""
    B, C = (tensor.repeat_interleave(x.shape[2] // B.shape[2], 2) for tensor in (B, C))
    states = [x.new_zeros(x.shape[0], *x.shape[2:], B.shape[3]) if state is None else state]
    outputs = []
    for x_t, dt_t, B_t, C_t, is_open in zip(*(tensor.unbind(1) for tensor in (x, dt, B, C, opens))):
        kept = torch.where(is_open[:, None, None, None], 0, states[-1]) * (dt_t * A).exp()[..., None, None]
        states.append(kept + (dt_t[..., None] * x_t)[..., None] * B_t[:, :, None])
        outputs.append((states[-1] @ C_t[..., None])[..., 0])
    return torch.stack(outputs, 1), states


def reference(
    x, dt, A, B, C, D=None, z=None, dt_bias=None, initial=None, reverse_initial=None, seq_idx=None,
    cu_seqlens=None, dt_softplus=False, dt_limit=(0, math.inf), return_final_states=False, both=False,
):  # fmt: skip
    dt = dt if dt_bias is None else dt + dt_bias
    dt = (F.softplus(dt) if dt_softplus else dt).clamp(*dt_limit)
    opens = torch.zeros(x.shape[0], x.shape[1] + 1, dtype=torch.bool, device=x.device)
    if seq_idx is not None:
        opens[:, 1:-1] = seq_idx.diff() != 0
    if cu_seqlens is not None:
        opens[:, cu_seqlens] = True
    opens[:, 0] = opens[:, -1] = False
    y, states = recur(x, dt, A, B, C, initial, opens[:, :-1])
    finals = [states[-1]]
    if both:
        back, states = recur(
            x.flip(1), dt.flip(1), A, B.flip(1), C.flip(1), reverse_initial, opens[:, 1:].flip(1)
        )
        y, finals = y + back.flip(1), [*finals, states[-1]]
    y = y if D is None else y + x * (D if D.ndim == 2 else D[:, None])
    y = y if z is None else y * F.silu(z)
    return (y, *finals) if return_final_states else y


def scan(initial=None, reverse_initial=None, both=False, **arguments):
    if both:
        return ops.bimamba_chunk_scan_combined(**arguments, initial_states=(initial, reverse_initial))
    return ops.mamba_chunk_scan_combined(**arguments, initial_states=initial)


def problem(
    where, dtype, batch, length, heads, head_size, state_size, groups=1, extras="D dt_bias", **options
):
    def draw(*shape, dtype=dtype):
        return torch.randn(shape).to(where, dtype)

    arguments = {
        "x": draw(batch, length, heads, head_size),
        "dt": draw(batch, length, heads),
        "A": -draw(heads, dtype=torch.float32).exp(),
        "B": draw(batch, length, groups, state_size),
        "C": draw(batch, length, groups, state_size),
    }
    optional = {
        "D": ("D", draw(heads, dtype=torch.float32)),
        "channel_D": ("D", draw(heads, head_size)),
        "z": ("z", draw(batch, length, heads, head_size)),
        "dt_bias": ("dt_bias", draw(heads, dtype=torch.float32) - 4),
        "initial": ("initial", draw(batch, heads, head_size, state_size)),
        "reverse_initial": (
            "reverse_initial",
            draw(batch, heads, head_size, state_size, dtype=torch.float32),
        ),
    }
    return {**arguments, **dict(optional[name] for name in extras.split()), "dt_softplus": True, **options}


EVERYTHING = "channel_D z dt_bias initial"


def check(arguments):
    compare(scan, reference, **arguments)


def doubled(arguments):
    return {name: value.double() if is_float(value) else value for name, value in arguments.items()}


def pattern(output):
    """A gradient for it that is the same every time, and NaN wherever the output is."""
    return torch.arange(output.numel(), device=output.device).sin().view_as(output) + output.detach() * 0


def differentiate(arguments, function=scan, weigh=pattern):
    """The outputs, and then the gradients by name."""
    floats = {name: value.detach().requires_grad_() for name, value in arguments.items() if is_float(value)}
    outputs = as_tuple(function(**{**arguments, **floats}))
    torch.autograd.backward(outputs, [weigh(output) for output in outputs])
    return *outputs, {name: value.grad for name, value in floats.items()}


def reverse_strides(tensor):
    axes = range(tensor.ndim - 1, -1, -1)
    return tensor.permute(*axes).contiguous().permute(*axes)


def numbered(where, *lengths):
    return torch.repeat_interleave(torch.tensor(lengths)).to(where, torch.int32)


@pytest.mark.parametrize("both", [False, True])
def test_the_usual_shape(where, both):
    check(problem(where, torch.bfloat16, 1, 150, 2, 64, 128, both=both))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_every_argument_at_odd_sizes(where, dtype):
    options = {"dt_limit": (0.01, 0.1), "return_final_states": True, "both": True}
    check(problem(where, dtype, 2, 75, 4, 11, 7, 2, f"{EVERYTHING} reverse_initial", **options))


def test_heads_and_states_wider_than_a_tile(where):
    check(problem(where, torch.bfloat16, 1, 70, 3, 72, 136, extras=EVERYTHING, return_final_states=True))


@pytest.mark.parametrize("length", [1, 2, 63, 64, 65])
def test_ragged_lengths(where, length):
    check(problem(where, torch.bfloat16, 2, length, 8, 16, 16, extras=EVERYTHING, return_final_states=True))


def saving(**arguments):
    return scan(**arguments, save_states=True)


@pytest.mark.parametrize(
    "sizes, both, is_packed",
    [
        ((2, 150, 4, 16, 16), True, True),
        ((1, 130, 2, 64, 128), False, False),
        ((1, 70, 1, 72, 300), True, False),
    ],
)
def test_saved_states_give_the_same_gradients(where, sizes, both, is_packed):
    batch, length, *_ = sizes
    arguments = problem(where, torch.bfloat16, *sizes, extras=EVERYTHING, both=both, return_final_states=True)
    if is_packed:
        arguments["seq_idx"] = numbered(where, 64, 9, length - 73).expand(batch, -1)
    *expected, wanted = differentiate(doubled(arguments), reference, lambda y: pattern(y).bfloat16().double())
    *outputs, found = differentiate(arguments, saving, lambda y: pattern(y).bfloat16().to(y.dtype))
    assert max(map(error, (*outputs, *found.values()), (*expected, *wanted.values()))) < 2e-2


def test_states_are_saved_only_for_a_gradient():
    def count_saved(function, requires_grad):
        arguments, sizes = problem("cpu", torch.bfloat16, 1, 65, 2, 16, 16), []
        arguments["x"].requires_grad_(requires_grad)
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: sizes.append(tensor.numel()), id):
            function(**arguments)
        return sum(sizes)

    assert (
        count_saved(saving, True) - count_saved(scan, True) == 2 * 2 * 16 * 16
    )  # Chunks, heads and a state.
    assert count_saved(saving, False) == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_heads_of_32(where, dtype):
    """From that size on, a GPU splits fp32 for its tensor cores."""
    check(problem(where, dtype, 1, 100, 4, 32, 24, extras=EVERYTHING, return_final_states=True))


@pytest.mark.parametrize("is_packed", [False, True])
def test_the_backward_pass_cuts_a_lone_head_into_segments(where, is_packed):
    arguments = problem(where, torch.float32, 1, 3100, 1, 8, 8, extras="initial reverse_initial", both=True)
    if is_packed:
        arguments["seq_idx"] = numbered(where, 1024, 30, 2046)[None]
    check({**arguments, "A": arguments["A"] / 1000, "return_final_states": True})


def test_no_optional_argument(where):
    arguments = problem(where, torch.float32, 1, 40, 2, 16, 16, extras="", dt_softplus=False)
    check({**arguments, "dt": arguments["dt"] / 4})  # Half of them are below the limit of 0.


def test_a_state_that_grows(where):
    arguments = problem(where, torch.float32, 1, 70, 2, 16, 16)
    check({**arguments, "A": -arguments["A"]})


@pytest.mark.parametrize("shape", [(0, 9, 2, 8, 8), (2, 0, 2, 8, 8), (2, 9, 0, 8, 8), (2, 9, 2, 0, 8)])
def test_an_empty_tensor_keeps_its_states_and_has_no_gradients(where, shape):
    arguments = problem(where, torch.float32, *shape, extras=EVERYTHING, return_final_states=True)
    y, final, found = differentiate(arguments)
    assert y.shape == arguments["x"].shape and torch.equal(final, arguments["initial"])
    assert torch.equal(found.pop("initial"), pattern(final))
    assert not any(gradient.any() for gradient in found.values())


def test_no_state_leaves_only_the_skip(where):
    check(problem(where, torch.float32, 1, 9, 2, 16, 0))


def test_misaligned_and_permuted_views(where):
    arguments = problem(where, torch.bfloat16, 2, 70, 2, 16, 16, extras=EVERYTHING)
    check({name: misaligned(value) if is_float(value) else value for name, value in arguments.items()})
    check({name: reverse_strides(value) if is_float(value) else value for name, value in arguments.items()})


def test_inputs_and_gradients_with_stride_0(where):
    arguments = problem(where, torch.float32, 2, 40, 2, 16, 16, return_final_states=True)
    arguments.update({name: arguments[name][:1].expand_as(arguments[name]) for name in ("dt", "B")})

    def summed(function):
        return lambda **given: [output.sum((1, 2, 3)) for output in function(**given)]

    compare(summed(scan), summed(reference), **arguments)


def test_only_the_final_state_is_used(where):
    arguments = problem(where, torch.float32, 1, 40, 2, 16, 16, return_final_states=True)
    compare(lambda **given: scan(**given)[1], lambda **given: reference(**given)[1], **arguments)


@pytest.mark.parametrize("odd_ones", ["dt z initial", "x", "B C"])
def test_mixed_dtypes(where, odd_ones):
    arguments = problem(where, torch.bfloat16, 1, 70, 2, 16, 16, extras=EVERYTHING)
    arguments.update({name: arguments[name].float() for name in odd_ones.split()})
    check({**arguments, "A": arguments["A"].half()})


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rate", [1, 16, 1000])
def test_strong_decay(where, dtype, rate):
    """A chunk decays by far more than a float can hold, but among its steps are small ones."""
    arguments = problem(where, dtype, 1, 100, 4, 16, 16, extras="D")
    check({**arguments, "dt": arguments["dt"] * 4, "A": arguments["A"] * rate})


@pytest.mark.parametrize("heads", [1, 3, 9])
def test_time_is_cut_into_segments_to_fill_the_device(where, heads):
    """With few processors, these make a split and a relay."""
    arguments = problem(where, torch.bfloat16, 1, 1100, heads, 8, 8, extras="dt_bias initial")
    arguments.update(A=arguments["A"] / 16, return_final_states=True)
    for seq_idx in None, numbered(where, 300, 212, 588)[None]:
        with torch.no_grad():
            found, expected = (
                scan(**arguments, seq_idx=seq_idx),
                reference(**doubled(arguments), seq_idx=seq_idx),
            )
        assert max(map(error, found, expected)) < 1e-2


@pytest.mark.parametrize("batch, length", [(1, 330), (3, 70)])
def test_the_backward_pass_takes_a_slab_at_a_time(batch, length):
    """With so many groups a slab holds five chunks: part of a long row, or some short ones."""
    arguments = problem("cpu", torch.float32, batch, length, 160, 1, 65, 160, "D dt_bias initial")
    seq_idx = numbered("cpu", 20, length - 20).expand(batch, length)
    check(
        {**arguments, "A": arguments["A"] / 16, "seq_idx": seq_idx, "both": True, "return_final_states": True}
    )


@pytest.mark.parametrize("both", [False, True])
def test_packed_sequences(where, both):
    seq_idx = torch.stack([numbered(where, 1, 5, 58, 3, 70, 13), numbered(where, 128, 21, 1)])
    extras = "D dt_bias initial" + " reverse_initial" * both
    options = {"seq_idx": seq_idx, "both": both, "return_final_states": True}
    check(problem(where, torch.float16, 2, 150, 2, 16, 16, 1, extras, **options))


@pytest.mark.parametrize("both", [False, True])
@pytest.mark.parametrize("first, last", [(10, 30), (40, 140), (64, 128)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_not_even_nan_crosses_a_boundary(where, both, first, last, dtype):
    seq_idx = numbered(where, first, last - first, 150 - last)[None]
    clean = problem(where, dtype, 1, 150, 2, 16, 16, extras="D dt_bias z", seq_idx=seq_idx, both=both)
    by_token, is_spoiled = ("x", "dt", "B", "C", "z"), seq_idx[0] == 1
    spoiled = {name: clean[name].clone() for name in by_token}
    for tensor in spoiled.values():
        tensor[:, is_spoiled] = math.nan
    (expected, wanted), (y, found) = differentiate(clean), differentiate({**clean, **spoiled})
    assert y[:, is_spoiled].isnan().all()
    for a, b in [(y, expected), *((found[name], wanted[name]) for name in by_token)]:
        assert torch.equal(a[:, ~is_spoiled], b[:, ~is_spoiled])


def test_cu_seqlens_gives_the_state_that_each_sequence_ends_in(where):
    bounds = [0, 7, 7, 64, 100]
    arguments = problem(where, torch.float32, 1, 100, 2, 16, 16, extras="dt_bias initial")
    packed = {**arguments, "cu_seqlens": torch.tensor(bounds, device=where)}
    check(packed)
    _, states = scan(**packed, return_varlen_states=True)
    assert not states[1].any()
    for index in 0, 2, 3:
        alone = {
            name: arguments[name][:, bounds[index] : bounds[index + 1]] for name in ("x", "dt", "B", "C")
        }
        alone.update(initial=None if index else arguments["initial"], return_final_states=True)
        assert error(states[index], reference(**doubled({**arguments, **alone}))[1][0]) < 1e-4


@pytest.mark.parametrize("bounds", [[], [1, 9], [0, 5], [0, 10], [0, 6, 4, 9], [0, -1, 9]])
def test_malformed_cu_seqlens_raises(best, bounds):
    cu_seqlens = torch.tensor(bounds, dtype=torch.int32, device=best)
    with pytest.raises(ValueError, match="cu_seqlens"):
        scan(**problem(best, torch.float32, 1, 9, 2, 16, 16), cu_seqlens=cu_seqlens)


@pytest.mark.parametrize("name", ["dt", "A", "C", "D", "z", "dt_bias", "initial"])
def test_a_wrong_shape_is_named(name):
    arguments = problem("cpu", torch.float32, 1, 9, 2, 16, 16, extras=EVERYTHING)
    for wrong in arguments[name][..., 1:], arguments[name][None]:
        with pytest.raises(ValueError, match=f"^{name}"):
            scan(**{**arguments, name: wrong})


def test_double_backward_raises(best):
    arguments = problem(best, torch.float32, 1, 9, 2, 16, 16)
    x = arguments["x"].requires_grad_()
    (dx,) = torch.autograd.grad(scan(**arguments).square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="double backward"):
        dx.sum().backward()


@pytest.mark.parametrize("use_reentrant", [None, False, True])
def test_gradients_repeat_bit_for_bit_and_under_checkpointing(best, use_reentrant):
    arguments = problem(best, torch.bfloat16, 2, 500, 6, 64, 128)

    def again(**given):
        def call(*values):
            return scan(**dict(zip(given, values)))

        return checkpoint(call, *given.values(), use_reentrant=use_reentrant)

    (y, found), (expected, wanted) = (
        differentiate(arguments, scan if use_reentrant is None else again),
        differentiate(arguments),
    )
    assert torch.equal(y, expected) and all(torch.equal(found[name], wanted[name]) for name in wanted)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_offsets_past_2_to_the_31(where, axis):
    """Of the 4 GiB that x spans, only its own few pages are touched."""
    arguments = problem(where, torch.bfloat16, 3, 70, 3, 16, 16, both=True)
    x, strides = arguments["x"], list(arguments["x"].stride())
    strides[axis] = ((1 << 31) // (x.shape[axis] - 1) // 8 + 1) * 8
    spread = torch.empty_strided(x.shape, strides, dtype=x.dtype, device=where).copy_(x)
    (y, found), (expected, wanted) = differentiate({**arguments, "x": spread}), differentiate(arguments)
    assert error(y, expected) < 1e-3 and all(error(found[name], wanted[name]) < 1e-3 for name in wanted)


@pytest.mark.parametrize("device", ["gpu"], indirect=True)
@pytest.mark.parametrize(
    "target, dtype, head_size",
    [
        ("sm_50", torch.bfloat16, 63),
        ("sm_61", torch.float32, 62),
        ("sm_70", torch.float16, 61),
        ("sm_75", torch.float16, 56),
        ("sm_86", torch.bfloat16, 48),
    ],
)
def test_older_gpus(where, monkeypatch, target, dtype, head_size):
    """Each has a head size of its own, since a kernel that the process already has would keep its target."""
    capability = torch.cuda.get_device_capability() if where == "cuda" else (8, 0)
    if target > "sm_{}{}".format(*capability) and capability < (10, 0):
        pytest.skip("this GPU is older still")
    monkeypatch.setenv("EFT_TARGET", target)
    check(problem(where, dtype, 1, 70, 4, head_size, 64, extras="D dt_bias z"))


def test_hopper(gpu):
    """Its products and loads are its own, and a process can simulate only one machine."""
    if not gpu.is_simulated or "GPUSIM_DEVICES" in os.environ:
        pytest.skip("the other tests run on the GPU that was asked for")
    chosen = "gpu and (usual_shape or wider_than or odd_sizes or packed or sm_86 or saved or heads_of_32)"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen]
    done = subprocess.run(
        command, env={**os.environ, "GPUSIM_DEVICES": "sm_90"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_new_lengths_and_batch_sizes_compile_next_to_nothing(best, monkeypatch, tmp_path):
    def count_kernels(*shapes):
        for shape in shapes:
            differentiate(problem(best, torch.float16, *shape, 8, 24, 24))
        return len(list(tmp_path.glob("*.lowered.ir")))

    monkeypatch.setenv("EFT_DUMP", str(tmp_path))
    first = count_kernels((2, 128))
    assert 0 < first <= count_kernels((1, 1), (3, 17), (1, 1000), (16, 16), (1, 4097), (7, 65)) <= first + 2
