"""Sums under a spin lock, whose loads a GPU starts before the branch that asks for them."""

import re

import numpy as np
import pytest

import eft
import eft.language as tl

from .harness import assert_equal

parametrize = pytest.mark.parametrize

PROGRAMS = 150


def loads_before_last_branch(launched):
    """Whether the last load comes before the `if` on the count, which is the last branch with a condition."""
    ptx = launched[-1].asm["ptx"]
    return ptx.rindex("ld.global") < [found.start() for found in re.finditer(r"@\S+ bra", ptx)][-1]


@eft.jit
def add_unless_first(lock, count, rows, total, length, SEM: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    row, pointers, inside = tl.load(rows + tl.program_id(0) * N + i), total + i, i < length
    while tl.atomic_cas(lock, 0, 1, sem=SEM) == 1:
        pass
    done = tl.load(count)
    if done != 0:
        row += tl.load(pointers, inside)
    tl.store(pointers, row, inside)
    tl.store(count, done + 1)
    tl.atomic_xchg(lock, 0)


@parametrize("sem", ["acq_rel", "acquire"])
@parametrize("n, length, warps", [(16, 11, 4), (1024, 1000, 4), (4096, 4096, 8)])
def test_the_first_program_ignores_what_the_sum_held(memory, launched, sem, n, length, warps):
    rows, total = memory.small((PROGRAMS, n)), memory.empty(length)
    lock, count = memory.put([0], tl.int32), memory.put([0], tl.int32)
    add_unless_first[(PROGRAMS,)](lock, count, memory.put(rows), total, length, sem, n, num_warps=warps)
    assert_equal(memory.get(total), rows.sum(0)[:length])
    assert_equal(memory.get(count), PROGRAMS)
    assert not memory.device.is_gpu or loads_before_last_branch(launched)


@eft.jit
def reset_then_add(lock, count, total, N: tl.constexpr):
    pointers, row = total + tl.arange(0, N), tl.full([N], 1, tl.float32)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    if tl.load(count) != 0:
        tl.store(total + N - 1 - tl.arange(0, N), tl.arange(0, N))
        row += tl.load(pointers)
    tl.store(pointers, row)
    tl.atomic_xchg(lock, 0)


def test_a_load_stays_behind_a_store_in_its_arm(memory):
    total = memory.empty(512)
    reset_then_add[(3,)](memory.put([0], tl.int32), memory.put([1], tl.int32), total, 512)
    assert_equal(memory.get(total), np.arange(512, 0, -1))


@eft.jit
def add_if_present(lock, place, source, total, STORES_TO_SOURCE: tl.constexpr, N: tl.constexpr):
    i, start = tl.arange(0, N), tl.load(place)
    pointers, row = source + start + i, tl.full([N], 1, tl.float32)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    if start >= 0:
        row += tl.load(pointers)
    if STORES_TO_SOURCE:
        tl.store(pointers, row, start >= 0)
    tl.store(total + i, row)
    tl.atomic_xchg(lock, 0)


@parametrize("stores_to_source", [False, True])
def test_a_load_that_only_its_branch_makes_safe_stays_there(memory, stores_to_source):
    lock, nowhere, total = memory.put([0], tl.int32), memory.put([-(1 << 44)], tl.int64), memory.empty(256)
    add_if_present[(1,)](lock, nowhere, memory.empty(256), total, stores_to_source, 256)
    assert_equal(memory.get(total), 1)


@eft.jit
def add_after_unlocking(lock, count, flag, total, length, UNLOCK: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    row, pointers, inside = tl.full([N], 1, tl.float32), total + i, i < length
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    if UNLOCK == "atomic":
        tl.atomic_xchg(lock, 0)
    elif UNLOCK == "store":
        tl.store(lock, 0)
    elif tl.load(count) == 0:
        tl.atomic_xchg(lock, 0)
    if tl.load(flag, volatile=True) != 0:
        row += tl.load(pointers, inside, row)
    tl.store(pointers, row, inside)


@parametrize("unlock", ["atomic", "store", "in a branch"])
def test_a_load_stays_behind_its_flag_once_the_lock_is_released(memory, launched, unlock):
    lock, count, flag = (memory.put([value], tl.int32) for value in (0, 0, 1))
    total = memory.put(np.arange(256))
    add_after_unlocking[(1,)](lock, count, flag, total, 256, unlock, 256)
    assert_equal(memory.get(total), np.arange(1, 257))
    assert not (memory.device.is_gpu and loads_before_last_branch(launched))


@eft.jit
def wait_for_ticket(tickets, out, TICKET: tl.constexpr):
    while tl.atomic_add(tickets, 1) < TICKET:
        pass
    tl.store(out, tl.load(tickets))


@parametrize("ticket", [0, 1, 5])
def test_a_spin_makes_each_try_once(memory, ticket):
    out = memory.empty(1, tl.int32)
    wait_for_ticket[(1,)](memory.put([0], tl.int32), out, ticket)
    assert_equal(memory.get(out), ticket + 1)
