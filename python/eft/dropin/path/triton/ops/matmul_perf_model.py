"""What old matmul kernels, such as those of bitsandbytes, give to `prune_configs_by`."""

from __future__ import annotations

from typing import Any

from eft import Config, cdiv
from eft.runtime import driver

# A GPU loads an element in the time of about this many multiply-adds.
_LOAD_COST = 64


def early_config_prune(configs: list[Config], named_args: dict[str, Any], **kwargs: Any) -> list[Config]:
    """A split K is summed by atomics in the output's dtype, which only fp16 and fp32 can bear."""
    may_split = str(named_args["A"].dtype).rpartition(".")[2] in ("float16", "float32")
    return [config for config in configs if may_split or config.kwargs.get("SPLIT_K", 1) == 1]


def estimate_matmul_time(
    M: int, N: int, K: int, BLOCK_M: int, BLOCK_N: int, BLOCK_K: int, SPLIT_K: int = 1, **kwargs: Any
) -> float:
    """In no unit: it has only to rank configs."""
    active = driver.active
    processors = active.get_device_properties(active.get_current_device())["multiprocessor_count"]
    waves = cdiv(cdiv(M, BLOCK_M) * cdiv(N, BLOCK_N) * SPLIT_K, processors)
    depth = cdiv(K, BLOCK_K * SPLIT_K) * BLOCK_K
    area = BLOCK_M * BLOCK_N
    return float(waves * (depth * (area + _LOAD_COST * (BLOCK_M + BLOCK_N)) + _LOAD_COST * area * SPLIT_K))
