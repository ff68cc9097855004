"""What a faulty kernel is told."""

import numpy as np
import pytest

import eft
import eft.language as tl
from eft.runtime.errors import CompileTimeAssertionFailure

from .harness import check, error_of, run

parametrize = pytest.mark.parametrize

INPUTS = dict(x=np.zeros(16, np.float32), i=np.zeros(16, np.int32), m=np.zeros((16, 16), np.float16), n=5)


@eft.jit
def forever(x):
    return forever(x + 1)


@eft.jit
def inconsistent(n):
    if n > 0:
        return 1
    return 1.5


@eft.jit
def loads(a, b):
    return a + tl.sum(tl.arange(0, 4))


@eft.jit
def widens(a, b):
    return a + b.to(tl.float64)


FAULTS = {
    "missing": "'missing' is not defined",
    "tl.lod(x_ptr)": "did you mean 'load'?",
    "tl.tanh(x)": "use tl.extra.libdevice.tanh",
    "tl.load(x_ptr, msk=True)": "tl.load has no parameter 'msk'",
    "tl.store(x_ptr)": "tl.store is missing its argument 'value'",
    "tl.sum(x, 0, axis=0)": "tl.sum is given 'axis' twice",
    "tl.exp(x, x)": "takes at most 1 positional",
    "size = 4\ntl.arange(0, size)": "must be a constexpr integer, but it is a run-time int32",
    "tl.arange(0, tl.cdiv(n, 2))": "must be a constexpr integer",
    "tl.arange(-2**31, 2**31 - 1)": "must fit in int32",
    "tl.zeros((2048, 1024), tl.int8)": "more than 1048576 elements",
    "tl.zeros([1] * 9, tl.int8)": "at most 8 axes",
    "tl.zeros(4, 'fp32')": "dtype must be a type",
    "tl.program_id(3)": "the grid has no axis 3",
    "x + tl.arange(0, 8)": "shapes [16] and [8] do not broadcast",
    "x.reshape(4, 8)": "cannot be reshaped",
    "m.permute(0, 0)": "is not an order",
    "x.T": "no two axes to swap",
    "tl.split(x)": "last extent of 2",
    "tl.sum(x, 1)": "there is no axis 1",
    "x**2": "** is not supported",
    "x // 2": "// is for integers",
    "i // i.to(tl.uint32)": "one is signed and the other is not",
    "i.to(tl.int8) + 300": "300 does not fit in int8",
    "x < 1 & x": "parenthesise comparisons",
    "n and n": "needs int1 operands",
    "float(n)": "write x.to(tl.float32)",
    "x + None": "if an argument may be None",
    "1 // 0": "division of a constexpr by zero",
    "name = 'a'\n0": "a string cannot be a run-time value",
    "tl.exp(m)": "tl.exp takes fp32 or fp64, but this is fp16[16, 16]",
    "x.to(tl.int64, bitcast=True)": "a bitcast keeps the width",
    "m.to(tl.float32, fp_downcast_rounding='rtz')": "is for casts to a narrower float",
    "x.to(tl.float8e4b8)": "tl.float8e4b8 is not supported",
    "tl.dot(m, m.to(tl.float32))": "operands of one dtype",
    "tl.dot(m, m.reshape(8, 32))": "cannot multiply shapes [16, 16] and [8, 32]",
    "tl.dot(m, m, m, out_dtype=tl.float32)": "but its accumulator is fp16[16, 16]",
    "tl.dot(m, m, out_dtype=tl.bfloat16)": "cannot give bf16",
    "tl.dot(m, m, input_precision='high')": 'use "ieee", "tf32"',
    "tl.load(n)": "tl.load needs a pointer",
    "tl.load(x_ptr, other=0.0)": "without a mask",
    "tl.store(x_ptr, x)": "the value has shape [16], but the pointers have shape []",
    "tl.store(x_ptr + i, x, i)": "a mask must be int1",
    "tl.atomic_or(x_ptr, 1)": "cannot act on fp32",
    "tl.store(tl.make_block_ptr(m_ptr, [16], [1], [0], [16], [0]), x)": "cannot store a run-time fp32[16]",
    "tl.make_tensor_descriptor(x_ptr, [4, 4], [1, 4], [4, 4])": "the last stride",
    "if x > 0:\n    pass\n0": "a condition must be a scalar",
    "if n:\n    y = 1\ny": "only one arm",
    "if n:\n    n = 1.0\n0": "'n' is fp32 after one arm",
    "a = 0\nfor j in range(n):\n    a += 1.0\n0": "'a' is int32 before this loop but fp32",
    "a = 0.0\nwhile n:\n    a += x\n0": "'a' is fp32 before this loop but fp32[16]",
    "for j in range(n):\n    y = j\ny": "it belongs to the loop",
    "for j in range(n):\n    pass\nj": "it belongs to the loop",
    "for j in tl.static_range(2):\n    if n:\n        break\nj": "'j' has no value here",
    "for j in range(n):\n    if j:\n        n = 0.5\n        break\nn": "'n' is fp32 after one arm",
    "for j in tl.static_range(n):\n    pass\n0": "needs constexpr integers",
    "for j in tl.static_range(10**9):\n    pass\n0": "would unroll more than",
    "while (n := n - 1) > 0:\n    pass\n0": ":= cannot change 'n'",
    "for j in range(4):\n    n: tl.constexpr = 2\n0": "'n' is declared again",
    "a, b, c = 1, 2\n0": "cannot unpack",
    "x[:] = 0\n0": "values are immutable",
    "forever(n)": "nested too deeply",
    "inconsistent(n)": "returns 1 on one path and 1.5 on another",
    "tl.reduce(i, 0, loads)": "only scalar arithmetic",
    "tl.reduce(x, 0, widens)": "does not match the input",
    "tl.device_print(x)": "the first argument must be a string",
    "tl.inline_asm_elementwise('add.rm.f32 $0, $1, $1;', '=f,f', [x], x.dtype, False, 1)": "'add.rm.f32 $0",
}


@parametrize("code", FAULTS)
def test_faults_are_explained(cpu, code):
    message = error_of(cpu, code, globals(), **INPUTS)
    assert FAULTS[code] in message
    assert ".py:" in message and "^" in message and "prelude" not in message


@parametrize(
    "code",
    [
        "min(n, seqlen_ptr - 3 * n)",
        "n * seqlen_ptr",
        "i < seqlen_ptr",
        "tl.cdiv(seqlen_ptr, 4)",
        "tl.where(n > 0, seqlen_ptr, 0)",
        "x_ptr + seqlen_ptr",
        "tl.exp(seqlen_ptr)",
        "tl.load(x_ptr + i, mask=i < 2, other=seqlen_ptr)",
        "for j in range(seqlen_ptr):\n    pass\n0",
        "p = seqlen_ptr\nfor j in range(n):\n    if j:\n        p += 1\n    y = p // 2\n0",
    ],
)
def test_a_pointer_used_as_a_number_names_its_parameter(cpu, code):
    assert "the parameter 'seqlen_ptr'" in error_of(cpu, code, seqlen=np.int64(7), **INPUTS)


@eft.jit
def inner(x):
    return 1 + tl.sum(x, axis=2)


@eft.jit
def outer(pointer):
    tl.store(pointer, inner(tl.arange(0, 4)))


def test_an_error_shows_its_line_and_its_callers(cpu):
    with pytest.raises(eft.CompilationError) as caught:
        outer[(1,)](cpu.put(np.zeros(1, np.int32)))
    assert str(caught.value).splitlines() == [
        f"{__file__}:{inner.fn.__code__.co_firstlineno + 2}: error: there is no axis 2 in a block of rank 1",
        "    return 1 + tl.sum(x, axis=2)",
        "               ^~~~~~~~~~~~~~~~~",
        f"{__file__}:{outer.fn.__code__.co_firstlineno + 2}: called from here",
        "    tl.store(pointer, inner(tl.arange(0, 4)))",
        "                      ^~~~~~~~~~~~~~~~~~~~~~",
        "hint: axes count from 0, or back from -1",
    ]
    check(cpu, "n + 1", np.int32(6), n=5)


def test_a_failed_static_assert_has_its_own_class(cpu):
    with pytest.raises(CompileTimeAssertionFailure, match="static assertion failed: 16 is too small"):
        run(cpu, "tl.static_assert(x.numel > 16, f'{x.numel} is too small')", None, **INPUTS)


def test_a_const_pointer_may_be_read_but_not_written():
    @eft.jit
    def copy(source: tl.const, target, choice, MIXES: tl.constexpr):
        place = target
        if MIXES and choice > 0:
            place = source
        tl.store(place + 1, tl.load(source))

    source, target = np.ones(2), np.zeros(2)
    copy[(1,)](source, target, 0, False)
    assert target.tolist() == [0, 1]
    with pytest.raises(eft.CompilationError, match=r"write through 'source'.*tl.const\n *tl.store\(place"):
        copy[(1,)](source, target, 0, True)
