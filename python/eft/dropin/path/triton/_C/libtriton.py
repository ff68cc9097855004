"""cuBLAS, by way of torch."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any


class CublasLt:
    def __init__(self, workspace: Any) -> None:
        """torch has a workspace of its own."""

    def matmul(self, a: Any, b: Any, c: Any) -> None:
        """c = a @ b.T"""
        import torch

        if a.element_size() > 1:
            torch.mm(a, b.T, out=c)
        else:
            one = torch.ones((), device=a.device)
            torch._scaled_mm(a, b.T, one, one, out_dtype=c.dtype, out=c)


nvidia = SimpleNamespace(cublas=SimpleNamespace(CublasLt=CublasLt))
