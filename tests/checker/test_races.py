"""Races between programs, which the checker finds on the CPU."""

import numpy as np
import pytest

import eft
import eft.language as tl
from eft.runtime.errors import KernelFault

pytestmark = pytest.mark.usefixtures("checked")


@eft.jit
def overlap(x, step, scale):
    offsets = tl.program_id(0) * step + tl.arange(0, 256)
    tl.store(x + offsets, offsets + tl.program_id(0) * scale)


def test_only_different_values_are_a_race():
    x = np.zeros(1024, np.int32)
    overlap[(4,)](x, 256, 3)
    overlap[(4,)](x, 250, 0)
    with pytest.raises(KernelFault) as caught:
        overlap[(2,)](x, 250, 3, num_cpu_threads=1)
    message = str(caught.value)
    assert "race: program (1, 0, 0), and program (0, 0, 0) on line 16," in message
    assert "store different values to offset 250 of 'x'" in message and "tl.store(x + offsets" in message


@eft.jit
def two_names(x, y):
    if tl.program_id(0) == 0:
        tl.store(x + 3, 1)
    else:
        tl.store(y, 2)


def test_arguments_that_overlap_can_race():
    x = np.zeros(8, np.int32)
    two_names[(2,)](x, x[4:])
    with pytest.raises(KernelFault, match="race"):
        two_names[(2,)](x, x[3:])


@eft.jit
def accumulate(total, locks, lock_count, MISTAKE: tl.constexpr):
    lock = locks + tl.program_id(0) % lock_count
    if MISTAKE == "early":
        tl.store(total, tl.load(total) + 1)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    if MISTAKE is None:
        tl.store(total, tl.load(total) + 1)
    tl.atomic_xchg(lock, 0)
    if MISTAKE == "late":
        tl.store(total, tl.load(total) + 1)


def test_a_lock_orders_stores():
    total = np.zeros(1, np.int32)
    accumulate[(200,)](total, np.zeros(2, np.int32), 1, None)
    assert total == 200


@pytest.mark.parametrize(("lock_count", "mistake"), [(2, None), (1, "early"), (1, "late")])
def test_the_wrong_lock_or_a_store_outside_it_does_not(lock_count, mistake):
    with pytest.raises(KernelFault, match="race"):
        accumulate[(4,)](np.zeros(1, np.int32), np.zeros(2, np.int32), lock_count, mistake, num_cpu_threads=1)
