"""A tiled view of a tensor, made on the host. A kernel receives it as a `tl.tensor_descriptor`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass
class TensorDescriptor:
    """Strides count elements. Fields are read at each launch, so a config's `pre_hook` may change them."""

    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    padding: str = "zero"
    round_f32_to_tf32: bool = False

    def __post_init__(self) -> None:
        if not 0 < len(self.shape) == len(self.strides) == len(self.block_shape):
            raise ValueError(
                "a tensor descriptor needs one extent, stride and block extent for each axis, but got "
                f"shape {list(self.shape)}, strides {list(self.strides)}, block {list(self.block_shape)}"
            )
        if self.padding not in ("zero", "nan"):
            raise ValueError(f'a tensor descriptor pads with "zero" or "nan", not {self.padding!r}')
        if self.round_f32_to_tf32 and not str(self.base.dtype).endswith(("float32", "fp32")):
            raise ValueError(f"round_f32_to_tf32 is for a tensor of float32, not of {self.base.dtype}")

    @staticmethod
    def from_tensor(
        tensor: Any, block_shape: Sequence[int], padding: str = "zero", round_f32_to_tf32: bool = False
    ) -> TensorDescriptor:
        if hasattr(tensor, "stride"):
            strides = tensor.stride()
        else:  # NumPy's strides count bytes.
            strides = [stride // tensor.itemsize for stride in tensor.strides]
        return TensorDescriptor(tensor, tensor.shape, strides, block_shape, padding, round_f32_to_tf32)
