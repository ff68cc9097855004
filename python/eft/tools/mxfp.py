"""The microscaling formats of `tl.dot_scaled`, as torch tensors with one code in each byte."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

_E2M1_SIZES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_E2M1_SIGN = 8
_E8M0_BIAS = 127
_E8M0_NAN = 255


class _Codes:
    """Made from floats, or from a size and then `random`."""

    def __init__(self, data: torch.Tensor | None = None, size: Any = None, device: Any = None) -> None:
        self.device = device
        if data is not None:
            self.device = data.device
            self.data = self._encode(data.float())
        elif size is not None:
            self.size = size if isinstance(size, tuple) else (size,)
        else:
            raise ValueError(f"a {type(self).__name__} needs either data or a size")

    def _encode(self, values: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def _decode(self) -> torch.Tensor:
        raise NotImplementedError

    def _draw(self, lowest: int, highest: int) -> Any:
        self.data = torch.randint(lowest, highest + 1, self.size, dtype=torch.uint8, device=self.device)
        return self

    def to(self, dtype: torch.dtype) -> torch.Tensor:
        return self._decode().to(dtype)


class MXFP4Tensor(_Codes):
    """Floats of four bits: a sign, two of exponent and one of mantissa."""

    def random(self) -> Any:
        return self._draw(0, 2 * _E2M1_SIGN - 1)

    def _encode(self, values: torch.Tensor) -> torch.Tensor:
        """Ties go to the even code, and NaN to the largest."""
        sizes = values.abs()
        codes = torch.full_like(values, len(_E2M1_SIZES) - 1, dtype=torch.uint8)
        for code in reversed(range(len(_E2M1_SIZES) - 1)):
            midpoint = (_E2M1_SIZES[code] + _E2M1_SIZES[code + 1]) / 2
            codes[sizes < midpoint if code % 2 else sizes <= midpoint] = code
        return codes + _E2M1_SIGN * values.signbit().to(torch.uint8)

    def _decode(self) -> torch.Tensor:
        sizes = torch.tensor(_E2M1_SIZES, device=self.data.device)
        return torch.cat([sizes, -sizes])[self.data.long()]

    def to_packed_tensor(self, dim: int) -> torch.Tensor:
        """Two codes to a byte along `dim`, the first in the low half."""
        codes = self.data.movedim(dim, -1)
        codes = torch.nn.functional.pad(codes, (0, codes.shape[-1] % 2))
        return (codes[..., 0::2] | codes[..., 1::2] << 4).movedim(-1, dim).contiguous()

    def unpack_packed_tensor(
        self, packed_tensor: torch.Tensor, dim: int, original_shape: Sequence[int]
    ) -> torch.Tensor:
        packed = packed_tensor.movedim(dim, -1)
        codes = torch.stack([packed & 15, packed >> 4], -1).flatten(-2)
        return codes[..., : original_shape[dim]].movedim(-1, dim).contiguous()


class MXScaleTensor(_Codes):
    """Powers of two, as their bare exponents."""

    def random(self, low: float | None = None, high: float | None = None) -> Any:
        lowest = 0 if low is None else int(math.log2(low)) + _E8M0_BIAS
        highest = _E8M0_NAN if high is None else int(math.log2(high)) + _E8M0_BIAS
        return self._draw(max(lowest, 0), min(highest, _E8M0_NAN - 1))

    def _encode(self, values: torch.Tensor) -> torch.Tensor:
        """Rounds down. What is not positive and finite becomes NaN."""
        exponents = (values.frexp().exponent - 1 + _E8M0_BIAS).clamp(0, _E8M0_NAN - 1)
        return exponents.where(values.isfinite() & (values > 0), _E8M0_NAN).to(torch.uint8)

    def _decode(self) -> torch.Tensor:
        return fp8e8m0_to_float32(self.data)


def fp8e8m0_to_float32(scale: torch.Tensor) -> torch.Tensor:
    return scale.view(torch.float8_e8m0fnu).float()
