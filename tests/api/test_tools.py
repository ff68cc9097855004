"""`triton.tools`."""

import numpy as np
import pytest

import eft
import eft.language as tl
from eft.tools.ragged_tma import atomic_add_ragged, create_ragged_descriptor, load_ragged, store_ragged
from eft.tools.tensor_descriptor import TensorDescriptor


@eft.jit
def move_slice(source, stored, added, loaded, start, size):
    block = load_ragged(source, start, size, [1, 2, 0], ragged_dim=1)
    tl.store(loaded + tl.arange(0, 64).reshape(1, 8, 8), block)
    store_ragged(stored, start, size, [0, 0, 0], block + 1, ragged_dim=1)
    atomic_add_ragged(added, start, size, [1, 1, 0], block + 1, ragged_dim=1)


def ragged(array, shape):
    descriptor = create_ragged_descriptor(np.zeros(shape, np.float32), [1, 8, 8], 1)
    descriptor.base = array
    return descriptor


def test_ragged_accesses_stay_within_their_slice(device):
    x = np.arange(320, dtype=np.float32).reshape(2, 20, 8)
    source, stored, added = (device.put(each) for each in (x, -x, -x))
    loaded = device.put(np.ones((8, 8), np.float32))
    move_slice[(1,)](*(ragged(each, x.shape) for each in (source, stored, added)), loaded, 3, 5)

    block = np.pad(x[1, 5:8], ((0, 5), (0, 0)))
    np.testing.assert_array_equal(device.get(loaded), block)
    expected = -x
    expected[0, 3:8] = block[:5] + 1
    np.testing.assert_array_equal(device.get(stored), expected)
    expected = -x
    expected[1, 4:8] += block[:4] + 1
    np.testing.assert_array_equal(device.get(added), expected)


@eft.jit
def copy_block(descriptor, out):
    tl.store(out + tl.arange(0, 4), descriptor.load([0]))


def test_a_descriptor_can_round_to_tf32(device):
    x = device.put(np.float32([1 + 2**-11, 1 + 3 * 2**-11, -1 - 2**-11 - 2**-20, np.nan]))
    out = device.put(np.zeros(4, np.float32))
    copy_block[(1,)](TensorDescriptor(x, [4], [1], [4], round_f32_to_tf32=True), out)
    np.testing.assert_array_equal(device.get(out), [1, 1 + 2**-9, -1 - 2**-10, np.nan])


def test_microscaling_formats():
    torch = pytest.importorskip("torch")
    from eft.tools.mxfp import MXFP4Tensor, MXScaleTensor

    numbers = MXFP4Tensor(torch.tensor([[0.25, 0.75, -2.5], [5.0, -5.1, 100.0]]))
    assert numbers.to(torch.float32).tolist() == [[0, 1, -2], [4, -6, 6]]
    packed = numbers.to_packed_tensor(1)
    assert packed.tolist() == [[0x20, 0x0C], [0xF6, 0x07]]
    assert numbers.unpack_packed_tensor(packed, 1, (2, 3)).equal(numbers.data)
    scales = MXScaleTensor(torch.tensor([0.3, 1.0, 5.0, -1.0])).to(torch.float32)
    np.testing.assert_array_equal(scales, [0.25, 1, 4, np.nan])
    assert set(MXScaleTensor(size=200).random(0.5, 2).to(torch.float32).tolist()) == {0.5, 1, 2}
