"""What the tests of `eft compile` compile. Nothing runs this file."""

import a_module_that_is_not_installed  # noqa: F401
import triton
import triton.language as tl

SCALE = tl.constexpr(3)


@triton.jit
def triple(x):
    return x * SCALE


@triton.jit
def widen(source, target, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    tl.store(target + offsets, triple(tl.load(source + offsets, mask=inside)), mask=inside)


@triton.autotune([triton.Config({"BLOCK": 64})], key=["depth"])
@triton.jit
def matmul(a, b, c, depth, BLOCK: tl.constexpr):
    rows, columns = tl.arange(0, BLOCK)[:, None], tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, depth, BLOCK):
        total += tl.dot(tl.load(a + rows * depth + k + columns), tl.load(b + (k + rows) * BLOCK + columns))
    tl.store(c + rows * BLOCK + columns, total)


@triton.jit
def show(VALUE: tl.constexpr):
    tl.static_print(VALUE)


@triton.jit
def apply(pair, bias, FUNCTION: tl.constexpr):
    x = FUNCTION(tl.load(pair[0]))
    if bias is not None:
        x += tl.load(bias)
    tl.store(pair[1], x)


@triton.jit
def copy_block(source, target):
    target.store([0, 0], source.load([0, 0]))
