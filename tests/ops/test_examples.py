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
