"""A Mamba2 model's config.json, as mamba_ssm or transformers writes it.

Each field is read, or is listed as having no effect on a trained model. Any other is refused.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

_IDLE_IN_MAMBA_SSM = ("attn_cfg", "fused_add_norm")
_IDLE_IN_SSM_CFG = """
    A_init_range chunk_size conv_init dt_init_floor dt_max dt_min sequence_parallel use_mem_eff_path
""".split()
# transformers itself never reads the last three, which some published configs have.
_IDLE_IN_TRANSFORMERS = """
    _attn_implementation_autoset _name_or_path architectures bos_token_id chunk_size dtype initializer_range
    pad_token_id rescale_prenorm_residual time_step_floor time_step_max time_step_min time_step_rank
    torch_dtype transformers_version use_cache
    intermediate_size norm_before_gate rms_norm
""".split()


@dataclass(frozen=True)
class Config:
    fields: dict[str, Any]  # As they were given.
    is_mamba_ssm: bool
    width: int
    depth: int
    tokens: int  # The rows of the embedding, with any padding.
    vocabulary: int  # The tokens that may be drawn.
    eps: float
    residual_in_fp32: bool
    is_tied: bool | None  # None leaves it to the checkpoint.
    stop_tokens: tuple[int, ...]
    layer: dict[str, Any]  # Arguments of Mamba2.
    generation_fields: dict[str, Any] | None = None  # Of any generation_config.json.


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and not math.isnan(value)


def _is_limit(value: Any) -> bool:
    return (
        isinstance(value, (list, tuple))
        and len(value) == 2
        and all(map(_is_number, value))
        and value[0] <= value[1]
    )


class Fields:
    """Takes the fields of one JSON object. A default is that of the library which wrote it."""

    def __init__(self, fields: Mapping[str, Any], prefix: str = "") -> None:
        self._left, self._prefix = dict(fields), prefix

    def take(self, name: str, default: Any, is_right: Callable[[Any], bool], wanted: str) -> Any:
        value = self._left.pop(name, default)
        if not is_right(value):
            raise ValueError(f"{self._prefix}{name} is {value!r}, but eft needs {wanted}")
        return value

    def size(self, name: str, default: int) -> int:
        return int(
            self.take(
                name, default, lambda value: type(value) is int and 0 < value < 2**31, "a positive integer"
            )
        )

    def real(self, name: str, default: float) -> float:
        return float(
            self.take(
                name, default, lambda value: _is_number(value) and 0 <= value < math.inf, "a number from 0 up"
            )
        )

    def flag(self, name: str, default: bool | None) -> Any:
        return self.take(
            name, default, lambda value: type(value) is bool or value is default, "true or false"
        )

    def limit(self, name: str) -> tuple[float, float]:
        limit = self.take(name, None, lambda value: value is None or _is_limit(value), "[least, most]")
        return (0.0, math.inf) if limit is None else (float(limit[0]), float(limit[1]))

    def tokens(self, name: str, default: Any) -> tuple[int, ...]:
        def as_tuple(value: Any) -> tuple[Any, ...]:
            return () if value is None else tuple(value) if isinstance(value, (list, tuple)) else (value,)

        def is_right(value: Any) -> bool:
            return all(type(token) is int and abs(token) < 2**31 for token in as_tuple(value))

        return as_tuple(self.take(name, default, is_right, "a token's id, or a list of them"))

    def require(self, name: str, default: Any, *allowed: Any) -> None:
        self.take(name, default, lambda value: value in allowed, " or ".join(map(repr, allowed)))

    def finish(self, idle: Collection[str]) -> None:
        if unknown := sorted(self._left.keys() - set(idle)):
            raise ValueError(f"eft cannot honour {self._prefix}{unknown[0]}; if it has no effect, remove it")


def read_config(fields: Mapping[str, Any]) -> Config:
    if "model_type" in fields:
        return _read_transformers(fields)
    if "d_model" in fields:
        return _read_mamba_ssm(fields)
    raise ValueError("it has neither transformers' model_type nor mamba_ssm's d_model")


def _read_ssm_cfg(fields: Fields, width: int) -> dict[str, Any]:
    fields.require("layer", "Mamba1", "Mamba2")
    layer = {
        "d_state": fields.size("d_state", 128),
        "d_conv": fields.size("d_conv", 4),
        "expand": fields.real("expand", 2),
        "headdim": fields.size("headdim", 64),
        "ngroups": fields.size("ngroups", 1),
        "D_has_hdim": fields.flag("D_has_hdim", False),
        "rmsnorm": fields.flag("rmsnorm", True),
        "norm_before_gate": fields.flag("norm_before_gate", False),
        "dt_limit": fields.limit("dt_limit"),
        "bias": fields.flag("bias", False),
        "conv_bias": fields.flag("conv_bias", True),
    }
    fields.require("d_ssm", None, None, int(layer["expand"] * width))
    fields.finish(_IDLE_IN_SSM_CFG)
    return layer


def _read_mamba_ssm(given: Mapping[str, Any]) -> Config:
    fields = Fields(given)
    fields.require("d_intermediate", 0, 0)
    fields.require("attn_layer_idx", [], [], None)
    fields.require("rms_norm", True, True)
    width, vocabulary = fields.size("d_model", 2560), fields.size("vocab_size", 50277)
    ssm_cfg = fields.take("ssm_cfg", {}, lambda value: isinstance(value, dict), "an object")
    config = Config(
        fields=dict(given),
        is_mamba_ssm=True,
        width=width,
        depth=fields.size("n_layer", 64),
        tokens=vocabulary + -vocabulary % fields.size("pad_vocab_size_multiple", 8),
        vocabulary=vocabulary,
        eps=1e-5,
        residual_in_fp32=fields.flag("residual_in_fp32", True),
        is_tied=fields.flag("tie_embeddings", True),
        stop_tokens=(),
        layer=_read_ssm_cfg(Fields(ssm_cfg, "ssm_cfg."), width),
    )
    fields.finish(_IDLE_IN_MAMBA_SSM)
    return config


def _read_transformers(given: Mapping[str, Any]) -> Config:
    fields = Fields(given)
    fields.require("model_type", None, "mamba2")
    fields.require("hidden_act", "silu", "silu", "swish")
    width, vocabulary = fields.size("hidden_size", 4096), fields.size("vocab_size", 32768)
    layer = {
        "d_state": fields.size("state_size", 128),
        "d_conv": fields.size("conv_kernel", 4),
        "expand": fields.real("expand", 2),
        "headdim": fields.size("head_dim", 64),
        "ngroups": fields.size("n_groups", 8),
        "dt_limit": fields.limit("time_step_limit"),
        "bias": fields.flag("use_bias", False),
        "conv_bias": fields.flag("use_conv_bias", True),
    }
    heads = int(layer["expand"] * width) // layer["headdim"]
    fields.take(
        "num_heads", 128, lambda value: value == heads, f"expand * hidden_size / head_dim, which is {heads}"
    )
    config = Config(
        fields=dict(given),
        is_mamba_ssm=False,
        width=width,
        depth=fields.size("num_hidden_layers", 64),
        tokens=vocabulary,
        vocabulary=vocabulary,
        eps=fields.real("layer_norm_epsilon", 1e-5),
        residual_in_fp32=fields.flag("residual_in_fp32", True),
        is_tied=fields.flag("tie_word_embeddings", None),  # Release 4 leaves it out when it is true.
        stop_tokens=fields.tokens("eos_token_id", 2),
        layer=layer,
    )
    fields.finish(_IDLE_IN_TRANSFORMERS)
    return config
