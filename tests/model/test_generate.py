"""`LanguageModel.generate` and `eft generate`."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
import torch

from eft.nn import LanguageModel

from .seeded import (
    continue_theirs,
    make_ours,
    make_prompts,
    make_theirs,
    save_as_mamba_ssm_does,
    save_tokenizer,
)

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("library", ["transformers", "mamba_ssm"])
def test_greedy_tokens_are_those_of_transformers(where, library, tmp_path):
    theirs, prompts = make_theirs(), make_prompts(5, 1, 19)
    if library == "transformers":
        theirs.save_pretrained(tmp_path)
    else:
        save_as_mamba_ssm_does(theirs, tmp_path)
    ours = LanguageModel.from_pretrained(tmp_path, where)
    assert ours.generate(prompts, max_new_tokens=10) == [
        continue_theirs(theirs, prompt, 10) for prompt in prompts
    ]


@pytest.mark.parametrize("capability", ["sm_61", "sm_75"])
def test_the_same_on_older_simulated_gpus(simulator, capability):
    test = f"{__file__}::{test_greedy_tokens_are_those_of_transformers.__name__}"
    environment = {**os.environ, "EFT_TEST_GPUSIM": str(simulator), "GPUSIM_DEVICES": capability}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test, "-k", "gpu"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout


def test_it_stops_where_transformers_does(tmp_path):
    theirs, prompts = make_theirs(), make_prompts(4, 4, 4)
    theirs.generation_config.eos_token_id = [continue_theirs(theirs, prompts[0], 4)[-1], 49]
    theirs.save_pretrained(tmp_path)
    ours, expected = (
        LanguageModel.from_pretrained(tmp_path, "cpu"),
        [continue_theirs(theirs, each, 12) for each in prompts],
    )
    assert len(expected[0]) <= 4 and ours.generate(prompts, 12, batch_size=2) == expected
    assert len(ours.generate(prompts[0], 12, stop_tokens=[])) == 12


def test_forms_of_prompts(tmp_path):
    make_ours().save_pretrained(tmp_path)
    save_tokenizer(tmp_path)
    model = LanguageModel.from_pretrained(tmp_path, "cpu")
    tokens = model.generate([7, 3], 4)
    text = "".join(f" {token}" for token in tokens)
    assert model.generate("7 3", 4) == text
    assert model.generate(["7 3", (7, 3), torch.tensor([7, 3])], 4) == [text, tokens, tokens]
    assert model.generate(torch.tensor([[7, 3]]), 4) == [tokens]
    assert model.generate([], 4) == [] and model.generate(["7", [7]], 0) == ["", []]


def test_streaming_never_splits_a_character():
    model = make_ours(vocabulary=256)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    model.tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({byte: index for index, byte in enumerate(alphabet)}, [])
    )
    model.tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    model.tokenizer.decoder = tokenizers.decoders.ByteLevel()
    options = {"max_new_tokens": 400, "temperature": 5.0, "seed": 1}
    expected = model.tokenizer.decode(model.generate(model.tokenizer.encode("né").ids, **options))
    pieces = list(model.generate("né", stream=True, **options))
    assert len(pieces) > 2 and "".join(piece for _, piece in pieces) == expected


def test_seeds(best):
    model, (first, second) = make_ours().to(best), make_prompts(3, 8)
    options = {"max_new_tokens": 20, "temperature": 2.0}
    alone = model.generate(first, seed=3, **options)
    assert model.generate([second, first, second], seed=3, batch_size=2, **options)[1] == alone
    by_prompt = model.generate([first, first], seed=[4, 3], **options)
    assert by_prompt[0] != by_prompt[1] == alone
    unseeded = model.generate([first, first], **options)
    assert unseeded[0] != unseeded[1]


def test_streams_may_overlap():
    model, prompts = make_ours(), make_prompts(3, 5)
    expected, got = model.generate(prompts, 15), [[], []]
    streams = [model.generate(prompt, 15, stream=True) for prompt in prompts]
    while sum(map(len, got)) < 30:
        for tokens, stream in zip(got, streams):
            tokens += next(stream, (0, []))[1]
    assert got == expected


def test_it_follows_training_and_copies(best):
    model, tokens = make_ours().to(best), torch.arange(20, device=best)[None]
    assert model.generate([0, 1], 10) != list(range(2, 12))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(40):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(tokens[:, :-1])[0], tokens[0, 1:]).backward()
        optimizer.step()
    assert (
        model.generate([0, 1], 10)
        == copy.deepcopy(model).bfloat16().generate([0, 1], 10)
        == list(range(2, 12))
    )
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().roll(1, 0))
    assert model.generate([0, 1], 1) == [3]


def test_a_hook_is_never_passed_over():
    model = make_ours()
    model.generate([1], 1)
    model.backbone.layers[1].mixer.out_proj.register_forward_hook(lambda *_: None)
    with pytest.raises(ValueError, match=r"backbone\.layers\.1\.mixer\.out_proj"):
        model.generate([1], 1)


@pytest.mark.parametrize(
    ("prompts", "options", "cause"),
    [
        ([[1], []], {}, "prompt 1 is empty"),
        ([[1, 56]], {}, "prompt 0 has the token 56"),
        ([[-1]], {}, "the token -1"),
        ("text", {}, "tokenizer"),
        ([1], {"max_new_tokens": -1}, "max_new_tokens"),
        ([1], {"temperature": float("nan"), "stream": True}, "temperature"),
        ([1], {"top_p": 0}, "top_p"),
        ([1], {"top_k": -1}, "top_k"),
        ([[1], [2]], {"temperature": 1, "seed": [1]}, "1 seeds for 2 prompts"),
    ],
)
def test_wrong_calls(prompts, options, cause):
    with pytest.raises(ValueError, match=cause):
        make_ours(depth=1).generate(prompts, **options)


@pytest.mark.parametrize(("length", "count"), [(3, 10**9), (10**7, 1)], ids=["decoding", "prefilling"])
def test_an_interrupt_leaves_the_model_usable(press_ctrl_c, best, length, count):
    model, (prompt,) = make_ours().to(best), make_prompts(4)
    expected, long = model.generate(prompt, 8), model.generate([1] * length, count, stream=True)
    press_ctrl_c(0.3)
    with pytest.raises(KeyboardInterrupt):
        list(long)
    assert model.generate(prompt, 8) == expected


def run_command(*words):
    program = ROOT / os.environ.get("EFT_TEST_PROGRAM", "build/bin/eft")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {
        **os.environ,
        "PATH": path,
        "PYTHONPATH": f"{ROOT / 'python'}:{os.environ.get('PYTHONPATH', '')}",
    }
    return subprocess.run(
        [program, "generate", *map(str, words)], env=environment, capture_output=True, text=True
    )


def test_the_command(tmp_path):
    theirs, folder = make_theirs(), tmp_path / "a $model; folder"
    theirs.save_pretrained(folder)
    save_tokenizer(folder)
    done = run_command(folder, "--tokens", 8, "--", "7 3 41")
    assert list(map(int, done.stdout.split())) == [7, 3, 41, *continue_theirs(theirs, [7, 3, 41], 8)], (
        done.stderr
    )
    assert done.stderr.startswith("8 tokens") and done.stderr.endswith(" tokens/s\n")


def test_the_command_names_what_is_wrong(tmp_path):
    done = run_command(tmp_path, "7")
    assert done.returncode == 1 and "config.json" in done.stderr and "Traceback" not in done.stderr
    assert run_command(tmp_path).returncode == 2


def test_decoding_from_c(device):
    done = subprocess.run([ROOT / "build" / "eft_generate", device.name], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.endswith("ok\n"), done.stdout + done.stderr
