"""A loop that waits on a plain load sees the flag change."""

import re
import textwrap
import threading

import numpy as np
import pytest

from .harness import define

WAITS = {
    "scalar": "while tl.load(flags) == 0:\n    pass",
    "tile": "while tl.min(tl.load(flags + tl.arange(0, 4))) == 0:\n    pass",
    "float": "while tl.load(flags.to(tl.pointer_type(tl.float32))) == 0.0:\n    pass",
    "carried": "seen = tl.load(flags)\nwhile seen == 0:\n    seen = tl.load(flags)",
    "skipped": "if tl.load(flags) == 0:\n    while tl.load(flags) == 0:\n        pass",
    "counting": "spins = 0\nwhile tl.load(flags) == 0:\n    spins += 1\ntl.store(out + 1, spins)",
    "break": "while True:\n    if tl.load(flags):\n        break",
    "range": "for _ in range(1 << 62):\n    if tl.load(flags):\n        break",
    "each_in_turn": "for i in range(4):\n    while tl.load(flags + i) == 0:\n        pass",
    "look_back": "i = 3\nwhile i >= 0:\n    if tl.load(flags + i):\n        i -= 1",
    "look_back_by_sum": "i = 0\nwhile i < 4:\n    i += tl.load(flags + i) != 0",
    "round_robin": "i = 0\nwhile tl.load(flags + i % 4) == 0:\n    i += 1",
    "inner_sum": """
        ready = 0
        while ready < 4:
            ready = 0
            for i in range(4):
                ready += tl.load(flags + i) != 0
    """,
    "inner_scan": """
        is_ready = False
        while not is_ready:
            is_ready = True
            for i in range(4):
                if tl.load(flags + i) == 0:
                    is_ready = False
                    break
    """,
    "block_pointer": """
        block = tl.make_block_ptr(flags, (4,), (1,), (0,), (4,), (0,))
        while tl.min(tl.load(block)) == 0:
            pass
    """,
}
SEARCHES = {
    "scan": "i = 0\nwhile tl.load(flags + i) < 3:\n    i += 1",
    "scan_with_exits": """
        i = 0
        while True:
            if tl.load(flags + i) == 3:
                break
            if tl.load(flags + i) < 0:
                break
            i += 1
    """,
    "range": "i = 0\nfor j in range(8):\n    i = j\n    if tl.load(flags + j) == 3:\n        break",
    "bisection": """
        i, high = 0, 8
        while i < high:
            middle = (i + high) // 2
            if tl.load(flags + middle) < 3:
                i = middle + 1
            else:
                high = middle
    """,
}
ONE = np.float32(1).view(np.int32)


def kernel_of(*parts):
    body = "\n".join(textwrap.dedent(part).strip() for part in parts)
    return define(f"@eft.jit\ndef kernel(flags, out):\n{textwrap.indent(body, '    ')}\n")["kernel"]


def loads_in(compiled):
    return set(re.findall(r"ld(?:\.volatile)?\.global", compiled.asm["ptx"]))


@pytest.mark.parametrize("wait", WAITS)
def test_a_program_waits_for_the_host(wait):
    flags, out = np.zeros(4, np.int32), np.zeros(2, np.int32)
    kernel = kernel_of(WAITS[wait], "tl.store(out, 1)")
    kernel.warmup(flags, out, grid=(1,))
    waiter = threading.Thread(target=kernel[(1,)], args=(flags, out))
    waiter.start()
    waiter.join(0.03)
    was_early = out[0]
    flags[:] = ONE
    waiter.join()
    assert not was_early and out[0] == 1


@pytest.mark.parametrize("wait", WAITS)
def test_a_program_waits_for_another(device, wait):
    """The simulator runs programs one by one, so there the first raises the flags, and not the last."""
    raiser = 0 if device.is_simulated else 3
    kernel = kernel_of(
        f"""
        if tl.program_id(0) == {raiser}:
            tl.store(out, 7)
            for flag in tl.static_range(4):
                tl.atomic_xchg(flags + flag, {ONE})
        """,
        WAITS[wait],
        "tl.store(out + 2 + tl.program_id(0), tl.atomic_add(out, 0))",
    )
    out = device.put(np.zeros(6, np.int32))
    compiled = kernel[(4,)](device.put(np.zeros(4, np.int32)), out)
    assert list(device.get(out)[2:]) == [7] * 4
    assert not device.is_gpu or loads_in(compiled) == {"ld.volatile.global"}


@pytest.mark.parametrize("search", SEARCHES)
def test_a_search_keeps_its_plain_loads(gpu, search):
    out = gpu.put(np.zeros(1, np.int32))
    numbers = gpu.put(np.array([0, 0, 1, 1, 2, 3, 5, 8], np.int32))
    compiled = kernel_of(SEARCHES[search], "tl.store(out, i)")[(1,)](numbers, out)
    assert gpu.get(out)[0] == 5 and loads_in(compiled) == {"ld.global"}


def test_a_loop_that_may_not_end_is_kept(gpu):
    kernel = kernel_of("n = tl.load(flags)\nwhile n != 1:\n    n = tl.where(n % 2, 3 * n + 1, n // 2)")
    compiled = kernel[(1,)](gpu.put(np.array([27], np.int32)), None)
    assert "bra" in compiled.asm["ptx"]


def test_a_block_pointer_may_be_volatile(gpu):
    load = "tl.load(tl.make_block_ptr(flags, (4,), (1,), (0,), (4,), (0,)), volatile=True)"
    out = gpu.put(np.zeros(1, np.int32))
    compiled = kernel_of(f"tl.store(out, tl.sum({load}))")[(1,)](gpu.put(np.arange(4, dtype=np.int32)), out)
    assert gpu.get(out)[0] == 6 and loads_in(compiled) == {"ld.volatile.global"}
