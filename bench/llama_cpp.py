"""llama.cpp as a peer: writes a model in its format, and times it there."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path

from torch import Tensor

from eft import _core
from eft.nn import LanguageModel


def list_sizes(model: LanguageModel) -> dict[str, int]:
    config, mixer = model.config, model.backbone.layers[0].mixer
    return {
        "context_length": 2**20,
        "embedding_length": config.width,
        "feed_forward_length": 0,
        "attention.head_count": mixer.nheads,
        "block_count": config.depth,
        "vocab_size": config.tokens,
        "ssm.conv_kernel": mixer.d_conv,
        "ssm.inner_size": mixer.d_inner,
        "ssm.state_size": mixer.d_state,
        "ssm.time_step_rank": mixer.nheads,
        "ssm.group_count": mixer.ngroups,
    }


def list_tensors(model: LanguageModel) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Those that it needs in fp32, and those that may be narrow."""
    wide = {"output_norm.weight": model.backbone.norm_f.weight}
    narrow = {"token_embd.weight": model.lm_head.weight}
    for index, block in enumerate(model.backbone.layers):
        mixer, prefix = block.mixer, f"blk.{index}"
        narrow[f"{prefix}.ssm_in.weight"] = mixer.in_proj.weight
        narrow[f"{prefix}.ssm_out.weight"] = mixer.out_proj.weight
        wide[f"{prefix}.attn_norm.weight"] = block.norm.weight
        wide[f"{prefix}.ssm_conv1d.weight"] = mixer.conv1d.weight[:, 0]
        wide[f"{prefix}.ssm_conv1d.bias"] = mixer.conv1d.bias
        wide[f"{prefix}.ssm_dt.bias"] = mixer.dt_bias
        wide[f"{prefix}.ssm_a"] = -mixer.A_log.exp()[:, None]
        wide[f"{prefix}.ssm_d"] = mixer.D[:, None]
        wide[f"{prefix}.ssm_norm.weight"] = mixer.norm.weight[None]
    return wide, narrow


def write_model(model: LanguageModel, file: Path, narrow_format: str) -> None:
    import gguf

    writer = gguf.GGUFWriter(file, "mamba2")
    for name, size in list_sizes(model).items():
        writer.add_uint32(f"mamba2.{name}", size)
    writer.add_layer_norm_rms_eps(model.config.eps)
    writer.add_tokenizer_model("none")
    for tensors, kind in zip(list_tensors(model), ("F32", narrow_format)):
        dtype = gguf.GGMLQuantizationType[kind]
        for name, tensor in tensors.items():
            writer.add_tensor(name, gguf.quantize(tensor.float().numpy(), dtype), raw_dtype=dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def measure(program: str, file: Path, prompt_length: int, steps: int) -> tuple[float, float]:
    """Tokens a second: of the prompt, and of decoding. It does not sample."""
    words = ["-m", file, "-t", _core.thread_count(), "-p", prompt_length, "-n", steps, "-r", 1, "-o", "json"]
    done = subprocess.run([program, *map(str, words)], capture_output=True, check=True)
    prompt, decoding = (result["avg_ts"] for result in json.loads(done.stdout))
    return prompt, decoding
