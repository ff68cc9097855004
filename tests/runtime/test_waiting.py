"""Programs that wait for each other: cooperative grids on any device, and any grid on the CPU."""

import contextlib
import threading

import numpy as np
import pytest

import eft
import eft.language as tl
from eft.runtime.errors import KernelFault


@eft.jit
def rotate(count, values, out, ROUNDS: tl.constexpr = 1):
    """Each round every program takes its neighbour's value, between two barriers."""
    programs = tl.num_programs(0) * tl.num_programs(1)
    own = tl.program_id(0) + tl.program_id(1) * tl.num_programs(0)
    value = own
    for turn in range(2 * ROUNDS):
        if turn % 2 == 0:
            tl.store(values + own, value)
        else:
            value = tl.load(values + (own + 1) % programs, volatile=True)
        tl.atomic_add(count, 1)
        while tl.atomic_add(count, 0) < (turn + 1) * programs:
            pass
    tl.store(out + own, value)


def check_rotation(device, launch, programs, rounds=1, **options):
    count, values, out = (device.put(np.zeros(size, np.int32)) for size in (1, programs, programs))
    outcome = launch(count, values, out, rounds, **options)
    assert (device.get(out) == np.roll(np.arange(programs), -rounds)).all()
    return outcome


@pytest.mark.parametrize("grid", [(1,), (12,), (3, 4)])
def test_a_cooperative_grid_runs_at_once(device, grid):
    check_rotation(device, rotate[grid], np.prod(grid), 3, launch_cooperative_grid=True)


def test_a_tuned_or_compiled_kernel_stays_cooperative(device):
    tuned = eft.autotune([eft.Config({}, num_warps=n) for n in (1, 2)], [], reset_to_zero=["count"])(rotate)
    compiled = check_rotation(device, tuned[(8,)], 8, launch_cooperative_grid=True)
    check_rotation(device, compiled[(8, 1, 1)], 8)
    with pytest.raises(eft.OutOfResources, match="cooperative"):
        check_rotation(device, compiled[(60_000, 1, 1)], 60_000)


@pytest.mark.parametrize("grid", [(60_000,), (1, 70_000)])
def test_a_cooperative_grid_that_cannot_run_at_once_is_refused(device, grid):
    with pytest.raises(eft.OutOfResources, match="cooperative"):
        check_rotation(device, rotate[grid], np.prod(grid), launch_cooperative_grid=True)
    check_rotation(device, rotate[(2,)], 2, launch_cooperative_grid=True)


@eft.jit
def hold(started, flag):
    tl.atomic_add(started, 1)
    while tl.load(flag, volatile=True) == 0:
        pass


@contextlib.contextmanager
def busy_pool():
    started, flag = np.zeros((2, 1), np.int32)
    holder = threading.Thread(target=hold[(4,)], args=(started, flag))
    holder.start()
    while started[0] < 4:
        holder.join(0.001)
    try:
        yield
    finally:
        flag[0] = 1
        holder.join()


@pytest.mark.parametrize("cooperative", [False, True])
@pytest.mark.parametrize("programs", [2, 132])
def test_a_barrier_needs_no_threads(cpu, programs, cooperative):
    launch = rotate[(programs,)]
    check_rotation(cpu, launch, programs, 2, launch_cooperative_grid=cooperative, num_cpu_threads=1)
    with busy_pool():
        check_rotation(cpu, launch, programs, 2, launch_cooperative_grid=cooperative)


@eft.jit
def poll_in_a_range(count, seen):
    tl.atomic_add(count, 1)
    for _ in range(1 << 62):
        if tl.atomic_add(count, 0) == tl.num_programs(0):
            break
    tl.store(seen + tl.program_id(0), tl.atomic_add(count, 0))


@eft.jit
def poll_plainly(count, seen):
    tl.atomic_add(count, 1)
    while tl.load(count) < tl.num_programs(0):
        tl.debug_barrier()
    tl.store(seen + tl.program_id(0), tl.load(count))


@pytest.mark.parametrize("kernel", [poll_in_a_range, poll_plainly])
@pytest.mark.parametrize("cooperative", [False, True])
def test_other_loops_wait_too(kernel, cooperative):
    seen = np.zeros(5, np.int32)
    kernel[(5,)](np.zeros(1, np.int32), seen, launch_cooperative_grid=cooperative, num_cpu_threads=1)
    assert (seen == 5).all()


def test_a_fault_releases_the_programs_that_wait(cpu):
    count, values, out = (np.zeros(size, np.int32) for size in (1, 7, 8))
    with pytest.raises(KernelFault, match=r"program \(7, 0, 0\) writes offset 7 of 'values'"):
        rotate[(8,)](count, values, out, launch_cooperative_grid=True)


def test_a_barrier_across_too_many_programs_is_an_error(cpu):
    with pytest.raises(KernelFault, match=r"(?s)test_waiting.py:\d+.*deadlock.*cooperative"):
        check_rotation(cpu, rotate[(20_000,)], 20_000)
