"""Inline PTX that has no translation, which a GPU is given as it is; and the special registers."""

import numpy as np
import pytest
from numpy import float16, int32, uint8, uint32

import eft
import eft.language as tl

from .harness import check, define, error_of

THREAD = "tl.inline_asm_elementwise('mov.u32 $0, %tid.x;', '=r', [], tl.int32, True, 1)"
COUNT_DOWN = """{
    .reg .pred %p0;  // As eft names its own.
    .reg .b32 %r1;
    mov.u32 %r1, ${1:r};
    mov.u32 $0, 0;
again:
    add.s32 $0, $0, %r1;
    sub.s32 %r1, %r1, 1;
    setp.gt.s32 %p0, %r1, 0;
    @%p0 bra again;
}"""


@pytest.mark.parametrize("size", [1, 4, 96, 1024])
def test_a_loop_runs_for_each_element(gpu, size):
    x = np.arange(size, dtype=int32) % 7 + 1
    code = f"tl.inline_asm_elementwise({COUNT_DOWN!r}, '=r,r', [x], tl.int32, True, 1)"
    check(gpu, code, x * (x + 1) // 2, x=x)


def test_packs_ties_and_several_outputs(gpu):
    text = "bra.uni over; over: not.b32 $0, $0; mov.b32 $1, $4; mov.b32 $2, $5;"
    call = f"tl.inline_asm_elementwise({text!r}, '=r,=r,=r,0,r,r', [a, b], (tl.uint8, tl.float16), True, 4)"
    a, b = np.arange(512).astype(uint8), np.arange(512, dtype=float16)
    check(gpu, f"{call}[0]", ~a, a=a, b=b)
    check(gpu, f"{call}[1]", b, a=a, b=b)


def test_a_tied_input_is_also_translated(device):
    x = np.arange(8, dtype=int32)
    check(
        device, "tl.inline_asm_elementwise('add.s32 $0, $0, 3;', '=r,0', [x], tl.int32, True, 1)", x + 3, x=x
    )


def test_effects_keep_their_place_among_the_kernels_accesses(gpu):
    code = """
        at = tl.arange(0, 512)
        tl.store(x_ptr + 511 - at, at)
        text: tl.constexpr = "atom.global.add.u32 $0, [$1], 5;"
        tl.inline_asm_elementwise(text, "=r,l", [x_ptr + at], tl.int32, False, 1)
        tl.load(x_ptr + (at ^ 255))
    """
    check(gpu, code, (516 - (np.arange(512) ^ 255)).astype(int32), x=np.zeros(512, int32))


def test_threads_may_go_their_own_ways(gpu):
    """The store would be translated, were it alone, and one thread would then do it for all."""
    code = f"""
        thread = {THREAD}
        if thread % 3 == 0:
            seen = tl.load(x_ptr + thread, volatile=True)
            tl.inline_asm_elementwise(
                "st.global.b32 [$1], $2;", "=r,l,r", [x_ptr + thread, -seen], tl.int32, False, 1
            )
        tl.load(x_ptr + tl.arange(0, 128))
    """
    x = np.arange(128, dtype=int32)
    check(gpu, code, np.where(x % 3 == 0, -x, x), x=x)


def test_texts_that_differ_are_different_kernels(gpu):
    for number in 1, 2:
        text = f"bra.uni over; over: mov.u32 $0, {number};"
        check(gpu, f"tl.inline_asm_elementwise({text!r}, '=r', [], tl.uint32, True, 1)", uint32(number))


def test_it_counts_as_a_write(gpu):
    source = """
@eft.jit
def kernel(x):
    tl.inline_asm_elementwise("red.global.add.u32 [$1], 1;", "=r,l", [x], tl.int32, False, 1)
"""
    x = gpu.put(np.zeros(1, int32))
    assert define(source)["kernel"][(1,)](x, num_warps=2)._list_written() is None
    assert gpu.get(x) == 64


def test_the_cpu_names_the_instruction_and_its_line(cpu):
    code = f"""
        y = tl.inline_asm_elementwise('add.s32 $0, $1, 1;', '=r,r', [x], tl.int32, True, 1)
        tl.store(out, y + {THREAD})
    """
    message = error_of(cpu, code, x=int32(1))
    assert ".py:5: error: the PTX operand '%tid.x' has no value on the CPU" in message
    assert "run it on a GPU" in message


@pytest.mark.parametrize(
    ("constraints", "size", "message"),
    [
        ("=r", 4, "has 2 registers, but 1 constraints"),
        ("=r,n", 4, "the constraint 'n' is not supported"),
        ("=r,r", 6, "would also run on the padding"),
    ],
)
def test_misuse_is_refused(gpu, constraints, size, message):
    code = f"tl.inline_asm_elementwise('membar.gl;', {constraints!r}, [x], tl.int32, False, 1)"
    assert message in error_of(gpu, code, x=np.zeros(size, int32))


def test_text_that_the_assembler_refuses_is_blamed(gpu):
    code = "tl.inline_asm_elementwise('nonsense $0;', '=r', [], tl.int32, False, 1)"
    with pytest.raises(eft.EftError, match="nonsense"):
        check(gpu, code, int32(0))


@eft.jit
def special_registers(out):
    start = tl.extra.cuda.globaltimer()
    tl.store(out + tl.arange(0, tl.extra.cuda.num_warps()), tl.extra.cuda.num_threads())
    tl.store(out + 2, tl.extra.cuda.smid())
    while tl.extra.cuda.globaltimer() - start < 20_000:
        pass
    tl.store(out + 3, tl.extra.cuda.globaltimer() - start)


def test_special_registers(device):
    out = device.put(np.zeros(4, np.int64))
    special_registers[(1,)](out, num_warps=2)
    *threads, multiprocessor, nanoseconds = device.get(out)
    assert threads == [64, 64] and 0 <= multiprocessor < 1024 and 20_000 <= nanoseconds < 10**10


def test_polling_gives_up_when_its_time_is_over(device):
    code = "tl.atomic_poll(x_ptr + tl.arange(0, 2), 7, timeout_ns=20_000)"
    check(device, code, np.array([True, False]), x=int32([7, 0]))
