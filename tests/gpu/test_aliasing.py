"""A program's accesses take effect in order, through whichever arguments they go.

The simulator runs each warp up to its next barrier, and those of odd programs in reverse, so two programs
show any barrier that is missing.
"""

import itertools

import numpy as np
import pytest
from language.harness import define

import eft
import eft.language as tl

from .harness import assert_equal, grid2, name

parametrize = pytest.mark.parametrize
N = 512


@eft.jit
def access(KIND: tl.constexpr, base, flips: tl.constexpr, value, N: tl.constexpr):
    """Returns what it read, or `value`."""
    i = tl.arange(0, N)
    pointers = base + (N - 1 - i if flips else i)
    if KIND == "load":
        value = tl.load(pointers)
    elif KIND == "store":
        tl.store(pointers, value)
    elif KIND == "add":
        tl.atomic_add(pointers, value, sem="relaxed")
    elif KIND == "exchange":
        value = tl.atomic_xchg(pointers, value, sem="relaxed")
    elif KIND == "load_block":
        value = tl.load(tl.make_block_ptr(base, (N,), (1,), (0,), (N,), (0,)))
    elif KIND == "store_descriptor":
        tl.make_tensor_descriptor(base, (N,), (1,), (N,)).store([0], value)
    elif KIND == "load_scalar":
        value += tl.load(base + 300)
    else:
        tl.store(base + 300, 7)
    return value


def follow(kind, memory, flips, value):
    """What `access` does, on a NumPy array."""
    view = memory[:N][::-1] if flips and kind in ("load", "store", "add", "exchange") else memory[:N]
    old = view.copy()
    if kind in ("store", "exchange", "store_descriptor"):
        view[:] = value
    elif kind == "add":
        view += value
    elif kind == "store_scalar":
        view[300] = 7
    elif kind == "load_scalar":
        return value + old[300]
    return old if kind in ("load", "exchange", "load_block") else value


@eft.jit
def two_accesses(a, b, out, rounds, FIRST: tl.constexpr, SECOND: tl.constexpr, N: tl.constexpr):
    start = tl.program_id(0) * 2 * N
    first = tl.arange(0, N)
    second = first * 3
    for _ in range(rounds):
        first = access(FIRST, a + start, False, first + 1, N)
        if rounds > 0:
            second = access(SECOND, b + start, True, second + 2, N)
    tl.store(out + start + tl.arange(0, N), first)
    tl.store(out + start + N + tl.arange(0, N), second)


KINDS = ["load", "store", "add", "exchange", "load_block", "store_descriptor", "load_scalar", "store_scalar"]


@parametrize("second", KINDS)
@parametrize("first", KINDS)
def test_each_access_follows_each_other(memory, first, second):
    for rounds, shift in [(1, 0), (3, 0), (3, 132)]:
        expected, results = memory.small((2, 2 * N), 1000).astype(np.int32), []
        data, out = memory.device.put(expected.ravel()), memory.empty((2, 2, N), tl.int32)
        two_accesses[(2,)](data, data[shift:], out, rounds, first, second, N)
        for row in expected:
            values = [np.arange(N), np.arange(N) * 3]
            for _ in range(rounds):
                values[0] = follow(first, row, False, values[0] + 1)
                values[1] = follow(second, row[shift:], True, values[1] + 2)
            results.append(values)
        assert_equal(memory.get(out), results)
        assert_equal(memory.device.get(data), expected.ravel())


@eft.jit
def transpose(x, y, N: tl.constexpr):
    tl.store(y + grid2(N, N), tl.trans(tl.load(x + grid2(N, N))))


@eft.jit
def reverse(x, y, N: tl.constexpr):
    i = tl.arange(0, N * N)
    tl.store(y + N * N - 1 - i, tl.load(x + i))


@eft.jit
def interleave(x, y, N: tl.constexpr):
    i = tl.arange(0, N * N // 2)
    tl.store(y + tl.arange(0, N * N), tl.interleave(tl.load(x + i), tl.load(x + N * N // 2 + i)))


@parametrize("n", [16, 32, 64])
@parametrize(
    "kernel, rearrange",
    [(transpose, np.transpose), (reverse, np.flip), (interleave, lambda x: x.reshape(2, -1).T)],
    ids=["transpose", "reverse", "interleave"],
)
def test_a_tile_is_rearranged_in_place(memory, kernel, rearrange, n):
    x = memory.random((n, n))
    data = memory.put(x)
    kernel[(1,)](data, data, n)
    assert_equal(memory.get(data).ravel(), rearrange(x).ravel())


@eft.jit
def double(x, y, N: tl.constexpr):
    i = tl.program_id(0) * 8 * N + tl.arange(0, N)
    tl.store(y + i, tl.load(x + i) * 2)


@parametrize("n", [32, 512])
@parametrize("source, target", [(0, 0), (0, 4), (0, 128), (128, 0)])
def test_an_element_wise_kernel_may_shift_its_tensor(memory, n, source, target):
    x = memory.small(16 * n, 1000).astype(np.int32)
    data, expected = memory.device.put(x), x.copy()
    double[(2,)](data[source:], data[target:], n)
    for start in (0, 8 * n):
        expected[start + target :][:n] = 2 * x[start + source :][:n]
    assert_equal(memory.device.get(data), expected)


@parametrize("source, target", [(np.int16, np.int32), (np.int32, np.int16), (np.int8, np.int64)], ids=name)
def test_views_of_one_tensor_may_differ_in_dtype(memory, source, target):
    x = memory.small(4096, 50).astype(source)
    data, expected = memory.device.put(x), x.copy()
    double[(1,)](data, eft.reinterpret(data, getattr(tl, target.__name__)), N)
    expected.view(target)[:N] = 2 * x[:N]
    assert_equal(memory.device.get(data), expected)


@eft.jit
def reverse_through_an_integer(x, N: tl.constexpr):
    i = tl.arange(0, N)
    y = x.to(tl.int64).to(tl.pointer_type(tl.float32))
    tl.store(y + N - 1 - i, tl.load(x + i))


def test_a_pointer_made_from_an_integer_may_be_any_argument(memory):
    x = memory.random(N)
    data = memory.put(x)
    reverse_through_an_integer[(1,)](data, N)
    assert_equal(memory.get(data), x[::-1])


@parametrize("source, target", [(0, 64), (1, 66), (66, 1), (65, 69)])
def test_any_two_of_many_arguments_may_overlap(memory, source, target):
    kernel = define(
        f"@eft.jit\ndef kernel({', '.join(f'p{i}' for i in range(70))}):\n"
        f"    i = tl.arange(0, {N})\n"
        f"    tl.store(p{target} + {N - 1} - i, tl.load(p{source} + i))\n"
    )["kernel"]
    x = memory.random(N)
    tensors = [memory.empty(1)] * 70
    tensors[source] = tensors[target] = memory.put(x)
    kernel[(1,)](*tensors)
    assert_equal(memory.get(tensors[source]), x[::-1])


@eft.jit
def reverse_two(a, b, c, d, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(b + N - 1 - i, tl.load(a + i))
    tl.store(d + N - 1 - i, tl.load(c + i) + 1)


def test_one_kernel_serves_every_way_of_overlapping(memory):
    for places in [*itertools.product(range(3), repeat=3)] * 2:
        a, b, c, d = 0, *places
        expected = memory.small((3, N), 1000)
        tensors = [memory.put(row, tl.int32) for row in expected]
        reverse_two[(1,)](tensors[a], tensors[b], tensors[c], tensors[d], N)
        expected[b] = expected[a, ::-1]
        expected[d] = expected[c, ::-1] + 1
        assert_equal(np.array([memory.get(tensor) for tensor in tensors]), expected)


@eft.jit
def fill_then_multiply(target, source, weights, out, steps, N: tl.constexpr):
    for step in range(steps):
        tl.store(target + step * N * N + tl.trans(grid2(N, N)), (grid2(N, N) % 5 + step).to(tl.float16))
    total = tl.zeros((N, N), tl.float32)
    for step in range(steps):
        tile = step * N * N + grid2(N, N)
        total += tl.dot(tl.load(source + tile), tl.load(weights + tile))
    tl.store(out + grid2(N, N), total)


def test_a_pipeline_copies_what_was_stored_through_an_alias(memory):
    weights, out = memory.small((4, 64, 64)), memory.empty((64, 64))
    data = memory.put(np.zeros((4, 64, 64)), tl.float16)
    fill_then_multiply[(1,)](data, data, memory.put(weights, tl.float16), out, 4, 64)
    filled = np.arange(64 * 64).reshape(64, 64).T % 5 + np.arange(4)[:, None, None]
    assert_equal(memory.get(out), (filled @ weights).sum(0))


COUNT_COMPILES = """
    import os
    import numpy as np
    import eft
    import eft.language as tl

    @eft.jit
    def add(x, y, out):
        i = tl.arange(0, 1024)
        tl.store(out + i, tl.load(x + i) + tl.load(y + i))

    x, y = (eft.to_device(np.ones(4096, "f")) for _ in range(2))
    for arguments in [(x, x, y), (x, x[1024:], y), (x, y, x), (x, x, x), (x, y, x[2048:]), (x, y, x[1024:])]:
        add[(1,)](*arguments)
        print(sum(name.endswith(".ptx") for name in os.listdir(os.environ["EFT_DUMP"])))
"""


def test_an_element_wise_update_in_place_needs_no_second_kernel(simulate, tmp_path):
    assert simulate(COUNT_COMPILES, EFT_DUMP=tmp_path).split() == ["1", "1", "1", "1", "2", "2"]
