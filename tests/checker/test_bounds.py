"""Accesses outside a tensor. Each expected offset is worked out from the kernel's own arithmetic."""

import inspect

import numpy as np
import pytest

import eft
import eft.language as tl
from eft.runtime.errors import KernelFault

pytestmark = pytest.mark.usefixtures("checked")


def fault_of(launch, *args, **kwargs):
    with pytest.raises(KernelFault) as caught:
        launch(*args, **kwargs)
    return str(caught.value)


class View:
    """Any strided view of a device's array, as another framework would offer it."""

    def __init__(self, device, storage, view):
        self.storage = device.put(storage)
        interface = dict(view.__array_interface__)
        interface["data"] = self.storage.data_ptr() + view.ctypes.data - storage.ctypes.data, False
        setattr(self, "__cuda_array_interface__" if device.is_gpu else "__array_interface__", interface)

    def __len__(self):
        return 1


@eft.jit
def matmul(a, b, c, n, k, MASKS_K: tl.constexpr, BLOCK: tl.constexpr = 32):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns, depths = tl.arange(0, BLOCK)[None, :], tl.arange(0, BLOCK)
    a += rows * k + depths[None, :]
    b += depths[:, None] * n + columns
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, k, BLOCK):
        left = k - start if MASKS_K else BLOCK
        a_block = tl.load(a, depths[None, :] < left if MASKS_K else None)
        b_block = tl.load(b, (columns < n) & (depths[:, None] < left if MASKS_K else True))
        total += tl.dot(a_block, b_block)
        a += BLOCK
        b += BLOCK * n
    tl.store(c + rows * n + columns, total, columns < n)


def test_a_matmul_with_no_mask_on_k_is_right_at_512_and_caught_at_500(device):
    def multiply(k, masks_k):
        a, b = np.ones((64, k), np.float16), np.ones((k, 24), np.float16)
        matmul[(2,)](device.put(a), device.put(b), c, 24, k, masks_k)
        return device.get(c)

    c = device.put(np.zeros((64, 24), np.float32))
    assert (multiply(512, False) == 512).all()
    lines, first = inspect.getsourcelines(matmul.fn)
    line = first + next(i for i, text in enumerate(lines) if "b_block = " in text)
    assert fault_of(multiply, 500, False).splitlines() == [
        f"{__file__}:{line}: error: out-of-bounds load: program (0, 0, 0) at index [20, 0] reads offset 12000"
        " of 'b', which has shape (500, 24) and strides (24, 1), and spans offsets 0 to 11999",
        "    " + lines[line - first].strip(),
        " " * 14 + "^" + "~" * 72,
        "hint: the mask does not cover axis 0 of the block, which runs past the end if 32 does not divide"
        " the size: add a term such as & (offsets < size)",
    ]
    assert (device.get(c) == 512).all()
    assert (multiply(500, True) == 500).all()


@eft.jit
def fill(x, shift, limit):
    offsets = tl.program_id(0) * 16 + tl.arange(0, 16) + shift
    tl.store(x + offsets, 1, offsets <= limit)


def test_a_view_is_narrower_than_its_storage(device):
    storage = device.put(np.zeros(128, np.int32))
    fill[(3,)](storage[32:72], 0, 39)
    message = fault_of(fill[(3,)], storage[32:72], 0, 40)
    assert "store: program (2, 0, 0) at index [8] writes offset 40 of 'x'" in message
    assert "by < and not <=" in message
    message = fault_of(fill[(3,)], storage[32:72], -2, 39)
    assert "at index [0] writes offset -2" in message and "before the tensor's start" in message
    assert "is empty" in fault_of(fill[(3,)], storage[32:32], 0, 39)
    assert device.get(storage).nonzero()[0].tolist() == list(range(32, 72))


def test_a_launch_that_passed_vouches_only_for_its_own_sizes(device):
    storage = device.put(np.zeros(128, np.int32))
    for _ in range(2):
        fill[(3,)](storage[:48], 0, 64)
        assert "offset 48" in fault_of(fill[(4,)], storage[:48], 0, 64)
        assert "offset 48" in fault_of(fill[(3,)], storage[:48], 16, 64)
        assert "offset 44" in fault_of(fill[(3,)], storage[:44], 0, 64)


@eft.jit
def gather(x, indices, out):
    lanes = tl.program_id(0) * 8 + tl.arange(0, 8)
    tl.store(out + lanes, tl.load(x + tl.load(indices + lanes)))


def test_addresses_from_memory_are_checked_at_every_launch(device):
    x, out = device.put(np.arange(100, dtype=np.int32)), device.put(np.zeros(32, np.int32))
    indices = np.arange(32)[::-1] * 3
    gather[(4,)](x, device.put(indices), out)
    assert device.get(out).tolist() == indices.tolist()
    indices[[13, 14, 30]] = 1 << 40, 100, -1
    message = fault_of(gather[(4,)], x, device.put(indices), out)
    assert f"program (1, 0, 0) at index [5] reads offset {1 << 40} of 'x'" in message
    gather[(4,)](x, device.put(np.full(32, 99)), out)
    assert (device.get(out) == 99).all()


@eft.jit
def touch(x, offset):
    tl.atomic_add(x + offset, 1)


VIEWS = [":, :, :3", ":, 1:3", "::2, ::2, ::2", "::-1, :, 1", ":, :1, :", "1:, :2, 1:4"]


@pytest.mark.parametrize("index", VIEWS)
def test_exactly_the_elements_of_a_strided_view_are_allowed(device, index):
    storage = np.arange(60, dtype=np.int32).reshape(3, 4, 5)
    view = eval(f"storage[{index}]").swapaxes(0, -1)
    x, allowed = View(device, storage, view), []
    for place in range(60):
        try:
            touch[(1,)](x, place - int(view.flat[0]))
            allowed.append(place)
        except KernelFault as fault:
            assert ("in a gap" in str(fault)) == (view.min() < place < view.max())
    assert allowed == sorted(view.ravel())


@eft.jit
def strided(x, stride, steps):
    offset = 0
    for _ in range(steps):
        offset += stride
    tl.store(x + tl.program_id(0) * stride + offset + tl.arange(0, 4), 1)


def test_an_offset_that_wraps_back_inside_is_caught(device):
    x = device.put(np.zeros(8, np.int32))
    message = fault_of(strided[(1,)], x, (1 << 30) + 1, 4)
    assert "32-bit offset wrapped in store" in message and ".to(tl.int64)" in message
    assert f"writes offset 4, in place of {(1 << 32) + 4}, of 'x'" in message
    assert not device.get(x).any()


@eft.jit
def hashed(x):
    tl.store(x + (tl.arange(0, 8) * 1640531527 >> 28 & 7), 1)


def test_a_hash_may_wrap(device):
    x = device.put(np.zeros(8, np.int32))
    hashed[(1,)](x)
    assert set(device.get(x).nonzero()[0]) == {i * 1640531527 >> 28 & 7 for i in range(8)}


@eft.jit
def alternate(long, short, steps):
    lanes = tl.arange(0, 8)
    here, there = tl.where(lanes < 4, long, short) + lanes, long + lanes
    for _ in range(steps):
        tl.store(there, 1)
        here, there = there, here


def test_a_pointer_that_may_come_from_either_argument_is_held_to_its_own(device):
    storage = device.put(np.zeros(16, np.int32))
    alternate[(1,)](storage[:8], storage[8:], 2)
    alternate[(1,)](storage[:8], storage[:6], 1)
    message = fault_of(alternate[(1,)], storage[:8], storage[:6], 2)
    assert "index [6] writes offset 6 of 'short'" in message


@eft.jit
def copy_window(x, out, CHECKED: tl.constexpr):
    window = tl.make_block_ptr(x, (5, 6), (6, 1), (0, 0), (6, 6), (1, 0))
    tl.store(out + tl.arange(0, 6), tl.sum(tl.load(window, boundary_check=CHECKED), 0))


def test_block_pointers_and_ragged_tiles(device):
    x, out = device.put(np.ones((5, 6), np.float32)), device.put(np.zeros(6, np.float32))
    copy_window[(1,)](x, out, (0,))
    assert (device.get(out) == 5).all()
    message = fault_of(copy_window[(1,)], x, out, ())
    assert "index [5, 0] reads offset 30" in message and "boundary_check" in message


@eft.jit
def read_wide(x, out):
    tl.store(out, tl.load(x.to(tl.pointer_type(tl.int64)) + 1))


def test_an_element_must_fit_whole(device):
    out = device.put(np.zeros(1, np.int64))
    read_wide[(1,)](device.put(np.zeros(16, np.int8)), out)
    assert "reads offset 1 of 'x'" in fault_of(read_wide[(1,)], device.put(np.zeros(15, np.int8)), out)


@eft.jit
def wait(flags, index):
    while tl.load(flags + index, volatile=True) == 0:
        pass


def test_a_fault_ends_a_loop_that_would_wait_for_ever(device):
    assert "reads offset 4" in fault_of(wait[(1,)], device.put(np.ones(4, np.int32)), 4)


@eft.jit
def follow(table):
    tl.store(tl.load(table).to(tl.pointer_type(tl.int32)), 7)


def test_pointers_made_from_integers_are_said_to_be_unchecked(device, recwarn):
    x = device.put(np.zeros(1, np.int32))
    for _ in range(2):
        follow[(1,)](device.put(np.array([x.data_ptr()])))
    assert device.get(x) == 7
    [warning] = recwarn
    assert "test_bounds.py:" in str(warning.message) and "made from an integer" in str(warning.message)


@eft.jit
def by_height(x):
    tl.store(x + tl.program_id(1), 1)


def test_a_grid_launched_in_slices_names_the_true_program(device):
    if device.is_simulated:
        pytest.skip("65,540 blocks take too long")
    assert "program (0, 65538, 0)" in fault_of(by_height[(1, 65540)], device.put(np.zeros(65538, np.int8)))
