"""An autotuned kernel with 60 parameters, as Mamba2's are, that does next to nothing: a test of launching."""

import triton
import triton.language as tl

STRIDES = tuple(range(57))


@triton.autotune([triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 256})], key=["s2", "s3"])
@triton.jit
def wide_kernel(
    source, out,
    s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11, s12, s13, s14, s15, s16, s17, s18,
    s19, s20, s21, s22, s23, s24, s25, s26, s27, s28, s29, s30, s31, s32, s33, s34, s35, s36, s37,
    s38, s39, s40, s41, s42, s43, s44, s45, s46, s47, s48, s49, s50, s51, s52, s53, s54, s55, s56,
    BLOCK: tl.constexpr,
):  # fmt: skip
    index = tl.arange(0, BLOCK)
    tl.store(out + index, tl.load(source + index, index < 128) + s56, index < 128)
