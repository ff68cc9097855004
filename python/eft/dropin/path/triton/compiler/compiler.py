"""Triton's way into its compiler that bypasses `jit`. Inductor is its main user; eft does not offer it."""

from typing import Any, NoReturn

from eft.runtime.jit import CompiledKernel

__all__ = ["CompiledKernel", "compile", "make_backend"]


def compile(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(
        "eft stands in for Triton here, and has no triton.compile or make_backend. To compile a kernel "
        "ahead of its launch, use kernel.warmup(*arguments, grid=grid) or the command `eft compile`. If "
        'torch called this, use torch.compile(..., backend="aot_eager") or run without the drop-in.'
    )


make_backend = compile
