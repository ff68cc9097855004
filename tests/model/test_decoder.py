"""Slots, prefilling and decoding, against the recurrence in float64."""

import ctypes
import os

import pytest
import torch
from ops.checking import error

from eft.nn import Decoder, LanguageModel, Sampling
from eft.runtime.errors import KernelFault

from .seeded import VOCABULARY, expect_logits, make_ours, make_prompts

TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.int8: 3e-2}
HOT = Sampling(temperature=2.0, seed=5)


def place(model, where, dtype, folder):
    model.save_pretrained(folder)
    return LanguageModel.from_pretrained(folder, where, dtype)


def check_logits(model, prompts, tolerance, steps=3, **options):
    decoder = Decoder(model, len(prompts), **options)
    decoder.prefill(dict(enumerate(prompts)))
    after_prompts = [decoder.logits(slot) for slot in range(len(prompts))]
    drawn = decoder.decode(dict.fromkeys(range(len(prompts)), HOT), steps)
    for slot, prompt in enumerate(prompts):
        expected = expect_logits(model, prompt + drawn[slot])
        assert error(after_prompts[slot], expected[len(prompt) - 1]) < tolerance
        assert error(decoder.logits(slot), expected[-1]) < tolerance


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_logits_in_each_dtype(where, dtype, tmp_path):
    model = place(make_ours(width=160, ngroups=2, bias=True), where, dtype, tmp_path)
    check_logits(model, make_prompts(1, 2, 70), TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "layer",
    [
        {"D_has_hdim": True, "norm_before_gate": True, "conv_bias": False, "d_conv": 2},
        {"rmsnorm": False, "dt_limit": [0.02, 0.05], "d_conv": 1},
        {"width": 30, "expand": 3, "headdim": 5, "d_state": 7, "ngroups": 3, "d_conv": 5},
    ],
    ids=lambda layer: next(iter(layer)),
)
def test_layers_of_every_kind(where, layer, dtype):
    model = make_ours(depth=1, **layer).to(where, dtype)
    check_logits(model, make_prompts(3, 9), TOLERANCES[dtype])


@pytest.mark.parametrize("target", ["sm_61", "sm_75"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int8], ids=str)
def test_older_gpus(where, device, target, dtype, monkeypatch, tmp_path):
    if not device.is_gpu:
        pytest.skip("only a GPU has targets")
    monkeypatch.setenv("EFT_TARGET", target)
    # A shape of its own, since the process keeps a kernel for the target that it first met.
    model = make_ours(width=int(target[3:]) // 8 * 8, depth=1)
    check_logits(place(model, where, dtype, tmp_path), make_prompts(4, 6), TOLERANCES[dtype])


@pytest.mark.parametrize("width, expand", [(256, 40), (256, 200), (10240, 0.025)])
def test_long_rows_of_weights_on_the_cpu(width, expand):
    check_logits(make_ours(width=width, depth=1, expand=expand, headdim=64), make_prompts(2), 1e-4)


def test_narrow_states(where):
    check_logits(make_ours().to(where), make_prompts(5), 1e-2, state_dtype=torch.bfloat16)


def test_weights_of_any_strides(where):
    model = make_ours(depth=1).to(where, torch.bfloat16)
    for parameter in model.parameters():
        parameter.data = torch.stack([parameter.data] * 3, -1)[..., 1]
    check_logits(model, make_prompts(5, 2), TOLERANCES[torch.bfloat16])


def test_prompts_longer_than_a_pass(best):
    check_logits(make_ours(depth=1).to(best), make_prompts(4200, 2050, 512, 3), 1e-4)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_a_sequence_does_not_depend_on_its_neighbours(where, device, dtype, tmp_path):
    is_large = where == "cuda"
    model = make_ours(width=768, headdim=64, d_state=128) if is_large else make_ours(width=64, depth=1)
    model = place(model, where, dtype, tmp_path)
    own = make_prompts(700 if is_large else 9)[0]
    results = []
    for count in (1, 3, 20) if device.is_simulated else (1, 3, 20, 70):
        decoder, slot = Decoder(model, count), count // 2
        others = make_prompts(*torch.randint(1, len(own) + 4, (count,)).tolist())
        decoder.prefill({**dict(enumerate(others)), slot: own})
        drawn = decoder.decode(dict.fromkeys(range(count), HOT), 2)
        results.append((drawn[slot], decoder.save(slot)))
    assert all(result == results[0] for result in results)


def test_sequences_join_and_leave(where):
    model, (first, second) = make_ours(depth=1).to(where), make_prompts(4, 6)
    alone = Decoder(model, 2)
    alone.prefill({0: first, 1: second})
    expected = [alone.decode({slot: HOT}, 5)[slot] for slot in range(2)]

    decoder = Decoder(model, 4)
    decoder.prefill({3: first})
    calls = [decoder.decode({3: HOT}, 2)]
    decoder.prefill({1: second})
    calls += [decoder.decode({1: HOT, 3: HOT}, 3), decoder.decode({1: HOT}, 2)]
    assert [sum((call.get(slot, []) for call in calls), []) for slot in (3, 1)] == expected


def test_prefilling_goes_on_from_what_a_slot_has(where):
    model, (first, second) = make_ours().to(where), make_prompts(5, 2)
    decoder = Decoder(model)
    decoder.prefill({0: first})
    drawn = decoder.decode([0], 2)[0]
    decoder.prefill({0: second})
    assert error(decoder.logits(0), expect_logits(model, first + drawn + second)[-1]) < 1e-4


def test_saving_restoring_forking_and_clearing(where):
    model, (prompt,) = make_ours(depth=1).to(where), make_prompts(6)
    decoder, other = Decoder(model, 3), Decoder(model)
    decoder.prefill({0: prompt})
    saved = decoder.save(0)
    decoder.fork(0, to=2)
    expected = decoder.decode({0: HOT}, 6)[0]
    other.restore(0, saved)
    assert other.decode({0: HOT}, 6)[0] == expected

    decoder.fork(2, to=1)
    drawn = decoder.decode({1: HOT, 2: HOT._replace(seed=6)}, 6)
    assert drawn[1] == expected != drawn[2]
    decoder.clear(1)
    decoder.prefill({1: prompt})
    assert decoder.save(1) == saved


def test_a_stop_token_is_the_last_that_a_slot_takes(where):
    model, prompts = make_ours(depth=1).to(where), dict(enumerate(make_prompts(3, 4)))
    free, stopped = Decoder(model, 2), Decoder(model, 2)
    for decoder in free, stopped:
        decoder.prefill(prompts)
    drawn = free.decode({0: HOT, 1: HOT}, 6)
    stop = next(token for token in drawn[0][1:5] if token not in drawn[1])
    expected = drawn[0][: drawn[0].index(stop) + 1]
    assert stopped.decode({0: HOT, 1: HOT}, 6, [stop]) == {0: expected, 1: drawn[1]}
    assert error(stopped.logits(0), expect_logits(model, prompts[0] + expected)[-1]) < 1e-4


def test_a_long_run_keeps_to_one_forward_pass(best):
    model, (prompt,) = make_ours(depth=1).to(best), make_prompts(3)
    decoder = Decoder(model)
    decoder.prefill({0: prompt})
    tokens = prompt + decoder.decode({0: HOT}, 5000)[0]
    assert len(tokens) == 5003 and error(decoder.logits(0), expect_logits(model, tokens)[-1]) < 1e-4


def test_tokens_need_no_wait_on_the_host(where, device):
    if not device.is_simulated:
        pytest.skip("the simulator counts the waits")
    count_waits = ctypes.CDLL(os.environ["EFT_LIBCUDA"]).gpusim_host_waits
    decoder, waits = Decoder(make_ours(depth=1)), []
    decoder.prefill({0: [1]})
    for steps in 1, 1, 12:
        before = count_waits()
        decoder.decode([0], steps)
        waits.append(count_waits() - before)
    assert waits[1] == waits[2]


def test_changes_in_place_are_seen(where):
    model, (prompt,) = make_ours(depth=1).to(where), make_prompts(4)
    decoder = Decoder(model)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter *= 0.7
    decoder.prefill({0: prompt})
    prompt += decoder.decode([0], 2)[0]
    assert error(decoder.logits(0), expect_logits(model, prompt)[-1]) < 1e-4


def test_logits_that_are_not_finite_are_an_error(where):
    model = make_ours(depth=1).to(where)
    model.lm_head.weight.data[7, 0] = torch.nan
    with pytest.raises(KernelFault, match="logits of slot 0 are not finite"):
        model.generate([1, 2], 3)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda decoder: decoder.prefill({2: [1]}), "no slot 2"),
        (lambda decoder: decoder.prefill({0: [1], 1: [VOCABULARY + 6]}), "the token 56"),
        (lambda decoder: decoder.prefill({0: [2**40]}), "32 bits"),
        (lambda decoder: decoder.decode([0, 1]), "slot 1 is empty"),
        (lambda decoder: decoder.decode({0: Sampling(-1.0)}), "temperature"),
        (lambda decoder: decoder.decode({0: Sampling(1.0, top_p=1.5)}), "top_p"),
        (lambda decoder: decoder.decode([0], -1), "negative"),
        (lambda decoder: decoder.decode([0], 1, range(33)), "32 stop tokens"),
        (lambda decoder: decoder.fork(0, to=-1), "no slot -1"),
        (lambda decoder: decoder.restore(0, b"short"), "not in 5"),
        (lambda decoder: decoder.restore(0, bytes(len(decoder.save(0)))), "same shapes"),
    ],
)
def test_a_wrong_call_changes_nothing(call, cause):
    decoder = Decoder(make_ours(depth=1), 2)
    decoder.prefill({0: [1, 2]})
    before = decoder.save(0)
    with pytest.raises(ValueError, match=cause):
        call(decoder)
    assert decoder.save(0) == before


def test_weights_that_are_gone_are_not_read():
    model = make_ours(depth=1)
    decoder = Decoder(model)
    model.lm_head.weight.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="freed or moved"):
        decoder.prefill({0: [1]})
