"""On the CPU, pointers that are chosen among several arguments, or made from integers."""

import ctypes
import mmap

import numpy as np
import pytest
from language.harness import define

import eft
import eft.language as tl
from eft.runtime.errors import KernelFault

# Each writes 7 to `count` elements: from `a` on if `pick` is 0, and from `b` on if it is 3.
CHOICES = {
    "conditional": "tl.store((b if pick else a) + i, 7, i < count)",
    "branch": """
        if pick:
            pointers = b + i
        else:
            pointers = a + i
        tl.store(pointers, 7, i < count)""",
    "swapped bases": """
        for _ in range(pick):
            a, b = b, a
        tl.store(a + i, 7, i < count)""",
    "swapped tiles": """
        pair = a + i, b + i
        while pick > 0:
            pair, pick = pair[::-1], pick - 1
        tl.store(pair[0], 7, i < count)""",
    "where": "tl.store(tl.where(pick > 0, b, a) + i, 7, i < count)",
    "where by lane": "tl.store(tl.where((i < count) == (pick > 0), b + i, a + i), 7, i < count)",
    "joined": """
        mask = (i < count)[:, None] & (tl.arange(0, 2) * 3 == pick)[None, :]
        tl.store(tl.join(a + i, b + i), 7, mask)""",
    "atomic": "tl.atomic_xchg((b if pick else a) + i, 7, i < count)",
    "cast": "tl.store((b if pick else a).to(tl.pointer_type(tl.uint32)) + i, 7, i < count)",
    "beside an integer": """
        bare = b.to(tl.int64).to(b.dtype)
        tl.store((bare if pick == 2 else b if pick else a) + i, 7, i < count)""",
    "block pointer": """
        first = tl.make_block_ptr(a, [count], [1], [0], [64], [0])
        second = tl.make_block_ptr(b, [count], [1], [0], [64], [0])
        tl.store(second if pick else first, tl.full([64], 7, tl.int32), boundary_check=[0])""",
    "descriptor": """
        first = tl.make_tensor_descriptor(a, [count], [1], [64])
        second = tl.make_tensor_descriptor(b, [count], [1], [64])
        (second if pick else first).store([0], tl.full([64], 7, tl.int32))""",
}


@pytest.mark.parametrize("choice", CHOICES)
def test_a_chosen_pointer_stays_in_its_own_storage_though_the_other_lies_next_to_it(choice):
    source = "@eft.jit\ndef kernel(a, b, pick, count):\n        i = tl.arange(0, 64)\n        "
    kernel = define(source + CHOICES[choice].strip())["kernel"]
    for pick, name in (0, "a"), (3, "b"):
        memory = (ctypes.c_int32 * 96)()
        a, b = (
            np.frombuffer((ctypes.c_int32 * 32).from_address(ctypes.addressof(memory) + start), np.int32)
            for start in (0, 128)
        )
        kernel[(1,)](a, b, pick, 32)
        expected = np.repeat([0, 7, 0] if pick else [7, 0, 0], 32)
        assert list(memory) == list(expected)
        with pytest.raises(KernelFault, match=f"writes offset 32 of '{name}'"):
            kernel[(1,)](a, b, pick, 48)
        assert list(memory) == list(expected)


@eft.jit
def ping_pong(a, b, turns):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    for _ in range(turns):
        tl.store(b + i, tl.load(a + i) + 1)
        a, b = b, a


def test_swapped_pointers_are_checked_on_every_trip():
    a, b = np.zeros(2048, np.float32), np.zeros(2048, np.float32)
    ping_pong[(2,)](a, b, 5)
    assert (a == 4).all() and (b == 5).all()
    with pytest.raises(KernelFault, match=r"program \(2, 0, 0\) reads offset 2048 of 'a'"):
        ping_pong[(100_000,)](a, b, 2)


@eft.jit
def touch(table, out, stride, HOW: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    pointers = tl.load(table).to(tl.pointer_type(tl.float32)) + i * stride
    if HOW == "load":
        tl.store(out + i, tl.load(pointers) + 1)
    elif HOW == "store":
        tl.store(pointers, tl.load(out + i) * 2)
    else:
        tl.atomic_add(pointers, 2.0)


PAGE = mmap.PAGESIZE
ACCESSES = ["load", "store", "atomic"]


def reach(address, how, count=1, stride=1):
    out = np.ones(count, np.float32)
    touch[(1,)](np.array([address], np.uint64), out, stride, how, count)
    return out


class Pages:
    """Fresh pages, with a letter for what each allows."""

    def __init__(self, modes):
        self.floats = np.frombuffer(mmap.mmap(-1, len(modes) * PAGE), np.float32)
        self.start = self.floats.ctypes.data
        protections = {"-": 0, "r": mmap.PROT_READ, "w": mmap.PROT_READ | mmap.PROT_WRITE}
        for page, mode in enumerate(modes):
            address = ctypes.c_void_p(self.start + page * PAGE)
            assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(PAGE), protections[mode]) == 0


@pytest.mark.parametrize("how", ACCESSES)
@pytest.mark.parametrize("count", [1, 256])
def test_an_integer_that_is_no_address_raises(how, count):
    for address in 0, 8192, 0xDEAD_BEEF_000, 1 << 62, (1 << 64) - 4096:
        with pytest.raises(KernelFault, match=f"address {address:#x}"):
            reach(address, how, count)


@pytest.mark.parametrize("how", ACCESSES)
def test_a_hole_between_good_pages_raises_only_if_it_is_touched(how):
    pages, words = Pages("w-w"), PAGE // 4
    reach(pages.start, how, words)
    reach(pages.start + 8, how, 2, 2 * words)
    with pytest.raises(KernelFault, match=f"address {pages.start + PAGE:#x}"):
        reach(pages.start, how, 3 * words)
    with pytest.raises(KernelFault, match=f"address {pages.start + 2 * PAGE - 4:#x}"):
        reach(pages.start + 2 * PAGE + 16, how, 256, -1)


def test_a_read_only_page_may_only_be_read():
    pages = Pages("wr")
    assert (reach(pages.start + PAGE - 512, "load", 256) == 1).all()
    for how in "store", "atomic":
        with pytest.raises(KernelFault, match=f"writes address {pages.start + PAGE:#x}"):
            reach(pages.start + PAGE - 512, how, 256)


def test_a_page_past_the_end_of_its_file_raises(tmp_path):
    with open(tmp_path / "data", "w+b") as file:
        file.truncate(PAGE)
        mapped = np.frombuffer(mmap.mmap(file.fileno(), PAGE), np.float32)
        reach(mapped.ctypes.data, "load")
        file.truncate(0)
        with pytest.raises(KernelFault):
            reach(mapped.ctypes.data, "load")


def test_a_table_of_good_addresses_works():
    x = np.arange(1 << 16, dtype=np.float32)
    assert (reach(x.ctypes.data, "load", x.size) == x + 1).all()
    reach(x.ctypes.data, "store", x.size)
    reach(x.ctypes.data, "atomic", x.size)
    assert (x == 4).all()


def test_an_integer_passed_as_a_pointer_is_checked_too():
    kernel = define("@eft.jit\ndef kernel(p: '*fp32', out):\n    tl.store(out, tl.load(p))")["kernel"]
    x, out = np.full(1, 5, np.float32), np.zeros(1, np.float32)
    kernel[(1,)](x.ctypes.data, out)
    assert out[0] == 5
    with pytest.raises(KernelFault):
        kernel[(1,)](1 << 40, out)
