"""Loading and saving, with files that the two libraries wrote, and with damaged ones."""

import json
import os
import pickle

import pytest
import safetensors.torch
import torch
import transformers
from ops.checking import error

from eft.nn import LanguageModel

from .seeded import VOCABULARY, make_ours, make_theirs, save_as_mamba_ssm_does, save_tokenizer

TOKENS = torch.tensor([[7, 3, 41, 9, 12, 0, 49, 3, 3]])
WEIGHT = "backbone.layers.1.mixer.in_proj.weight"


def load(folder, dtype=None):
    return LanguageModel.from_pretrained(folder, "cpu", dtype)


def edit_json(file, encoding="utf-8", **fields):
    file.write_text(json.dumps({**json.loads(file.read_text()), **fields}), encoding=encoding)


def edit_tensors(folder, change):
    tensors = {
        name: each.clone() for name, each in safetensors.torch.load_file(folder / "model.safetensors").items()
    }
    change(tensors)
    safetensors.torch.save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize(
    "fields",
    [
        {"hidden_act": "swish", "layer_norm_epsilon": 0.1, "time_step_limit": (0.02, 0.03)},
        {"use_bias": True, "use_conv_bias": False, "conv_kernel": 3},
        {"tie_word_embeddings": True, "residual_in_fp32": False},
        {"expand": 1, "num_heads": 2, "rms_norm": True, "norm_before_gate": True},
    ],
)
def test_logits_and_gradients_follow_the_config(tmp_path, fields):
    theirs = make_theirs(**fields)
    theirs.save_pretrained(tmp_path)
    ours = load(tmp_path)
    logits, expected = ours(TOKENS), theirs(TOKENS).logits
    assert error(logits, expected) < 1e-4
    for each in logits, expected:
        each.square().sum().backward()
    for name, parameter in theirs.named_parameters():
        assert error(ours.get_parameter(name.replace("embeddings", "embedding")).grad, parameter.grad) < 1e-3


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_editors_save_it(tmp_path, encoding):
    theirs = make_theirs()
    theirs.save_pretrained(tmp_path, max_shard_size="20KB")
    edit_json(tmp_path / "config.json", encoding)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert error(load(str(tmp_path))(TOKENS), theirs(TOKENS).logits) < 1e-4


def test_shards_of_pickles(tmp_path):
    theirs = make_theirs()
    theirs.config.save_pretrained(tmp_path)
    shards = {name: f"pytorch_model-{index % 2}.bin" for index, name in enumerate(theirs.state_dict())}
    for shard in set(shards.values()):
        torch.save(
            {name: each for name, each in theirs.state_dict().items() if shards[name] == shard},
            tmp_path / shard,
        )
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))
    assert error(load(tmp_path)(TOKENS), theirs(TOKENS).logits) < 1e-4


def test_dtypes(tmp_path):
    theirs = make_theirs().half()
    theirs.save_pretrained(tmp_path)
    for asked, expected in (None, torch.float16), (torch.float32, torch.float32):
        assert {parameter.dtype for parameter in load(tmp_path, asked).parameters()} == {expected}
    narrow = load(tmp_path, torch.int8)
    assert narrow.get_buffer(WEIGHT).dtype == narrow.lm_head.weight.dtype == torch.int8
    assert error(narrow(TOKENS), theirs.float()(TOKENS).logits) < 3e-2
    narrow.save_pretrained(tmp_path)
    assert error(load(tmp_path, torch.float32)(TOKENS), narrow(TOKENS)) < 2e-2
    with pytest.raises(ValueError, match="dtype"):
        load(tmp_path, torch.float64)


@pytest.mark.parametrize("is_tied", [False, True])
def test_transformers_loads_what_is_saved_over_its_own_shards(tmp_path, is_tied):
    make_theirs(tie_word_embeddings=is_tied).save_pretrained(tmp_path, max_shard_size="20KB")
    save_tokenizer(tmp_path)
    ours = load(tmp_path)
    ours.get_parameter(WEIGHT).data *= 2
    ours.save_pretrained(tmp_path)
    assert len(list(tmp_path.glob("model*"))) == 1 and load(tmp_path).tokenizer.token_to_id("7") == 7
    assert error(transformers.Mamba2ForCausalLM.from_pretrained(tmp_path)(TOKENS).logits, ours(TOKENS)) < 1e-4


def test_a_model_in_mamba_ssms_format_replaces_one_in_the_other(tmp_path):
    make_theirs().save_pretrained(tmp_path)
    ours = make_ours(D_has_hdim=True)
    ours.save_pretrained(tmp_path)
    assert torch.equal(load(tmp_path)(TOKENS), ours(TOKENS))
    assert torch.load(tmp_path / "pytorch_model.bin", weights_only=True).keys() == ours.state_dict().keys()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"model_type": "mamba"}, "config.json: model_type"),
        ({"hidden_act": "gelu"}, "config.json: hidden_act"),
        ({"quantization_config": {"quant_method": "fp8"}}, "config.json: .*quantization_config"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "config.json: .*auto_map"),
        ({"num_heads": 8}, "config.json: num_heads"),
        ({"state_size": "16"}, "config.json: state_size"),
        ({"use_bias": "false"}, "config.json: use_bias"),
        ({"n_groups": 3}, "config.json: .*groups"),
        ({"time_step_limit": [1, 0]}, "config.json: time_step_limit"),
        ({"vocab_size": VOCABULARY + 1}, "model.safetensors: backbone.embeddings.weight has shape"),
        ({"state_size": 8}, "model.safetensors: backbone.layers.0.mixer.in_proj.weight has shape"),
        ({"num_hidden_layers": 10**9}, "model.safetensors: it has no backbone.layers.999999999"),
        ({"num_hidden_layers": 1}, "model.safetensors: it has backbone.layers.1"),
        ({"use_bias": True}, "model.safetensors: it has no backbone.layers.0.mixer.in_proj.bias"),
        ({"tie_word_embeddings": True}, "model.safetensors: lm_head.weight differs"),
    ],
)
def test_a_config_of_transformers_that_cannot_be_followed(tmp_path, fields, cause):
    make_theirs().save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", **fields)
    with pytest.raises(ValueError, match=cause):
        load(tmp_path)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"rms_norm": False}, "rms_norm"),
        ({"d_intermediate": 64}, "d_intermediate"),
        ({"attn_layer_idx": [1]}, "attn_layer_idx"),
        ({"ssm_cfg": {}}, "ssm_cfg.layer"),
        ({"ssm_cfg": {"layer": "Mamba2", "activation": "gelu"}}, "ssm_cfg.activation"),
        ({"ssm_cfg": {"layer": "Mamba2", "d_ssm": 32}}, "ssm_cfg.d_ssm"),
    ],
)
def test_a_config_of_mamba_ssm_that_cannot_be_followed(tmp_path, fields, cause):
    save_as_mamba_ssm_does(make_theirs(), tmp_path)
    edit_json(tmp_path / "config.json", **fields)
    with pytest.raises(ValueError, match=f"config.json: .*{cause}"):
        load(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        lambda tensors: tensors.pop(WEIGHT),
        lambda tensors: tensors[WEIGHT][3].fill_(torch.nan),
        lambda tensors: tensors.update({WEIGHT: tensors[WEIGHT].int()}),
        lambda tensors: tensors.update({WEIGHT: tensors[WEIGHT].T.contiguous()}),
    ],
)
def test_a_damaged_tensor_is_named(tmp_path, change):
    make_theirs().save_pretrained(tmp_path)
    edit_tensors(tmp_path, change)
    with pytest.raises(ValueError, match=f"model.safetensors: .*{WEIGHT}"):
        load(tmp_path)


@pytest.mark.parametrize("share", [0, 0.01, 0.9])
@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors", "pytorch_model.bin"])
def test_a_file_that_is_cut_short_is_named(tmp_path, name, share):
    (make_ours() if name.endswith("bin") else make_theirs()).save_pretrained(tmp_path)
    save_tokenizer(tmp_path)
    os.truncate(tmp_path / name, int(share * (tmp_path / name).stat().st_size))
    with pytest.raises(ValueError, match=f"{name}: ."):
        load(tmp_path)


def test_shards_that_are_missing_or_elsewhere(tmp_path):
    make_theirs().save_pretrained(tmp_path, max_shard_size="20KB")
    index = tmp_path / "model.safetensors.index.json"
    shards = json.loads(index.read_text())["weight_map"]
    (tmp_path / shards[WEIGHT]).unlink()
    with pytest.raises(FileNotFoundError, match=f"{shards[WEIGHT]} is missing.*backbone"):
        load(tmp_path)
    edit_json(index, weight_map={**shards, WEIGHT: "../model.safetensors"})
    with pytest.raises(ValueError, match=f"index.json: {WEIGHT} is in"):
        load(tmp_path)


def test_no_code_is_run(tmp_path):
    class Marking:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "mark"),)

    make_ours().save_pretrained(tmp_path)
    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps(Marking(), 2))
    with pytest.raises(ValueError, match="pytorch_model.bin: .*more than tensors"):
        load(tmp_path)
    assert not (tmp_path / "mark").exists()


def test_a_name_is_fetched_from_the_hub(tmp_path, monkeypatch):
    theirs, asked = make_theirs(), []
    save_as_mamba_ssm_does(theirs, tmp_path)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: asked.append(name) or tmp_path)
    assert error(load("owner/model")(TOKENS)[..., :VOCABULARY], theirs(TOKENS).logits) < 1e-4
    with pytest.raises(FileNotFoundError, match="is not a folder"):
        load(tmp_path / "absent")
    assert set(asked) == {"owner/model"}
