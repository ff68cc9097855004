"""The programs of examples/ that use the operators."""

import json
import runpy
import subprocess
from pathlib import Path

import pytest
import torch

from .checking import error

ROOT = Path(__file__).parents[2]


def load_example(name):
    return runpy.run_path(str(ROOT / "examples" / name))


def test_prefill_then_decoding_in_c(device):
    done = subprocess.run([ROOT / "build" / "eft_mamba2", device.name], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.endswith("ok\n"), done.stdout + done.stderr


def test_training_learns_what_no_causal_model_can(capsys):
    load_example("train_bimamba.py")["main"](["--steps", "70"])
    assert float(capsys.readouterr().out.split("%")[0]) > 90


def save_as_mamba_ssm_does(model, folder):
    layer = {"layer": "Mamba2", "d_state": 16, "headdim": 16, "ngroups": model.config.n_groups}
    (folder / "config.json").write_text(json.dumps({"d_model": 32, "n_layer": 2, "ssm_cfg": layer}))
    weights = {key.replace("embeddings", "embedding"): value for key, value in model.state_dict().items()}
    torch.save(weights, folder / "pytorch_model.bin")


@pytest.mark.parametrize("library", ["transformers", "mamba_ssm"])
def test_generation_follows_transformers_on_seeded_weights(tmp_path, capsys, library):
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    # Without this class, its torch path takes one norm over all groups, and so disagrees with mamba_ssm.
    groups = 2 if hasattr(transformers.models.mamba2.modeling_mamba2, "Mamba2RMSNormGated") else 1
    sizes = dict(hidden_size=32, num_heads=4, head_dim=16, state_size=16, num_hidden_layers=2)
    model = transformers.Mamba2ForCausalLM(
        transformers.Mamba2Config(**sizes, n_groups=groups, vocab_size=50, eos_token_id=None)
    )
    if library == "transformers":
        model.save_pretrained(tmp_path)
    else:
        save_as_mamba_ssm_does(model, tmp_path)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(token): token for token in range(50)}))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    prompt, example = torch.tensor([[7, 3, 41, 9, 12]]), load_example("generate.py")
    expected = model.eval().generate(prompt, max_new_tokens=8, do_sample=False)
    example["main"]([str(tmp_path), "7 3 41 9 12", "--tokens", "8", "--temperature", "0"])
    assert list(map(int, capsys.readouterr().out.split())) == expected[0].tolist()
    ours = example["load_model"](tmp_path, "cpu", torch.float32)
    assert error(ours(expected, ours.start()), model(expected).logits[:, -1]) < 1e-4


def save_small_model(folder, **fields):
    transformers = pytest.importorskip("transformers")
    sizes = dict(hidden_size=32, num_heads=4, head_dim=16, state_size=16, num_hidden_layers=1, n_groups=1)
    config = transformers.Mamba2Config(**sizes, vocab_size=50, chunk_size=16, **fields)
    model = transformers.Mamba2ForCausalLM(config).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model


def edit_config(folder, **fields):
    """And saves it as some editors do, with a byte order mark."""
    file = folder / "config.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), **fields}), encoding="utf-8-sig")


@pytest.mark.parametrize(
    "fields",
    [
        {"hidden_act": "swish", "layer_norm_epsilon": 0.1, "time_step_limit": (0.02, 0.03)},
        {"use_bias": True, "use_conv_bias": False, "conv_kernel": 3},
        {"tie_word_embeddings": True, "residual_in_fp32": False},
    ],
)
def test_generation_follows_the_config(tmp_path, fields):
    model, tokens = save_small_model(tmp_path, **fields), torch.randint(50, (1, 9))
    edit_config(tmp_path)
    ours = load_example("generate.py")["load_model"](tmp_path, "cpu", torch.float32)
    assert error(ours(tokens, ours.start()), model(tokens).logits[:, -1]) < 1e-4


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"quantization_config": {"quant_method": "fp8"}}, "quantization_config"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ({"tie_word_embeddings": False}, "lm_head"),
        ({"ssm_cfg": {"layer": "Mamba2"}, "n_layer": 1, "rms_norm": False}, "rms_norm"),
        ({"ssm_cfg": {"layer": "Mamba2", "activation": "gelu"}, "n_layer": 1}, "activation"),
    ],
)
def test_generation_refuses_what_it_would_not_follow(tmp_path, fields, cause):
    save_small_model(tmp_path, tie_word_embeddings=True)
    edit_config(tmp_path, **fields)
    with pytest.raises(ValueError, match=cause):
        load_example("generate.py")["load_model"](tmp_path, "cpu", torch.float32)
