"""What a launch makes of each kind of Python value."""

import array
import collections
import dataclasses
import enum
import types

import numpy as np
import pytest

import eft
import eft.language as tl
from eft.runtime.errors import KernelFault
from eft.tools.tensor_descriptor import TensorDescriptor

from .kernels import double, fresh, put


@eft.jit
def check_type(value, EXPECTED: tl.constexpr):
    tl.static_assert(value.dtype == EXPECTED)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (0, tl.int32),
        (-(2**31), tl.int32),
        (2**31, tl.int64),
        (-(2**63), tl.int64),
        (2**63, tl.uint64),
        (True, tl.int1),
        (0.5, tl.float32),
        (np.int64(7), tl.int32),
        (np.float32(2), tl.float32),
        (np.bool_(True), tl.int1),
        (np.zeros(()), tl.pointer_type(tl.float64)),
        (np.zeros(1, bool), tl.pointer_type(tl.int1)),
        (np.zeros(1, np.float16), tl.pointer_type(tl.float16)),
        (np.zeros(1, np.uint16), tl.pointer_type(tl.uint16)),
        (np.zeros(1, np.int64), tl.pointer_type(tl.int64)),
        (array.array("b", [1]), tl.pointer_type(tl.int8)),
        (bytearray(1), tl.pointer_type(tl.uint8)),
    ],
    ids=str,
)
def test_an_argument_has_tritons_type(value, dtype):
    check_type[(1,)](value, dtype)
    with pytest.raises(eft.CompilationError):
        check_type[(1,)](value, tl.bfloat16)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(-5, "i8"), (1, "i8"), (2**40 + 3, "i8"), (2**64 - 1, "u8"), (True, "?"), (-0.75, "f8")],
)
def test_a_number_arrives_whole(device, value, dtype):
    out = device.put(np.zeros(1, dtype))
    put[(1,)](out, value)
    assert device.get(out)[0].item() == value


def test_an_annotation_overrides_the_type(device):
    @eft.jit
    def annotated(out, big: tl.int64, exact: tl.float64, small: "tl.uint8", half: tl.float16, real: float):
        tl.static_assert(small.dtype == tl.uint8 and real.dtype == tl.float32)
        tl.store(out, big << 40)
        tl.store(out + 1, exact)
        tl.store(out + 2, small)
        tl.store(out + 3, half)
        tl.store(out + 4, real)

    out = device.put(np.zeros(5))
    annotated[(1,)](out, 1, 0.1, 200, 0.1, 3)
    assert device.get(out).tolist() == [2**40, 0.1, 200, float(np.float16(0.1)), 3]
    with pytest.raises(OverflowError, match="'small'.*256 does not fit uint8"):
        annotated[(1,)](out, 1, 0.1, 256, 0.1, 3)


def test_only_facts_about_an_integer_choose_its_kernel():
    out, plain, blind = np.zeros(1), fresh(put), fresh(put, do_not_specialize=["value"])
    kernels = [plain[(1,)](out, value) for value in (32, 48, 33, 35, 1)]
    assert kernels[0] is kernels[1] and kernels[2] is kernels[3] and len(set(kernels)) == 3
    assert len({blind[(1,)](out, value) for value in (32, 33, 1, -1)}) == 1


def test_equal_constants_of_different_types_are_not_confused():
    @eft.jit
    def halve(out, VALUE: tl.constexpr):
        tl.store(out, tl.full((), 3, tl.int32) * VALUE + 2**24)

    out = np.zeros(1)
    for value, expected in (1, 2**24 + 3), (1.0, 2**24 + 4), (1, 2**24 + 3):
        halve[(1,)](out, value)
        assert out[0] == expected


def test_tuples_recurse(device):
    Pair = collections.namedtuple("Pair", "scale shift")

    @eft.jit
    def affine(pointers, pair, nothing):
        if nothing is None:
            tl.store(pointers[1][0], tl.load(pointers[0]) * pair.scale + pair.shift)

    x, out = device.put([5.0]), device.put([0.0])
    affine[(1,)]((x, (out,)), Pair(3, 1), None)
    assert device.get(out)[0] == 16


def test_constants_may_be_objects_and_functions():
    @dataclasses.dataclass(frozen=True)
    class Settings:
        scale: int

    class Mode(enum.Enum):
        PLAIN = 0
        NEGATED = 1

    @eft.jit
    def square(x):
        return x * x

    @eft.jit
    def apply(out, function, SETTINGS: tl.constexpr, MODE: tl.constexpr):
        value = function(tl.load(out)) * SETTINGS.scale
        tl.store(out, -value if MODE == Mode.NEGATED else value)

    out = np.array([3.0])
    first = apply[(1,)](out, square, Settings(2), Mode.PLAIN)
    assert apply[(1,)](out, square, Settings(2), Mode.PLAIN) is first
    apply[(1,)](out, square, Settings(1), Mode.NEGATED)
    assert out[0] == -((2 * 18**2) ** 2)
    with pytest.raises(TypeError, match="'SETTINGS'.*hashable"):
        apply[(1,)](out, square, {"scale": 2}, Mode.PLAIN)


def test_a_descriptor_is_read_at_each_launch(device):
    @eft.jit
    def corner(source, out):
        tl.store(out, tl.sum(source.load([2, 4])))

    x = np.arange(40, dtype=np.float32).reshape(5, 8)
    descriptor, out = TensorDescriptor.from_tensor(device.put(x), [2, 4]), device.put(np.zeros(1))
    for rows in 2, 8:
        descriptor.block_shape = [rows, 4]
        corner[(1,)](descriptor, out)
        assert device.get(out)[0] == x[2 : 2 + rows, 4:].sum()


class Packed:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldPacked:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = lambda: array.__dlpack__(), array.__dlpack_device__


class Interfaced:
    def __init__(self, array):
        self.array, self.__array_interface__ = array, array.__array_interface__

    def __len__(self):
        return len(self.array)


@pytest.mark.parametrize("wrap", [Packed, OldPacked, Interfaced, memoryview])
def test_each_protocol_shares_memory(wrap):
    x, out = np.arange(20, dtype=np.int16), np.zeros(20, np.float32)
    double[(1,)](wrap(x[3:]), wrap(out[1:]), 17)
    assert out.tolist() == [0, *range(6, 40, 2), 0, 0]
    with pytest.raises(KernelFault):
        double[(1,)](wrap(x), wrap(out), 21)


@pytest.mark.parametrize("obeys", [True, False])
def test_a_store_never_goes_to_a_producers_copy(obeys):
    x = np.zeros(4)

    class Copier:
        __dlpack_device__ = x.__dlpack_device__

        def __dlpack__(self, copy=None, **options):
            if copy is False and obeys:
                raise BufferError("only a copy can be exported")
            return x.__dlpack__(copy=True, **options)

    with pytest.raises((BufferError, ValueError), match="only a copy" if obeys else "read-only array 'out'"):
        put[(1,)](Copier(), 1.0)


def test_a_producer_that_would_rather_copy_is_asked_not_to():
    x = np.zeros(1)

    class Wary:
        __dlpack_device__ = x.__dlpack_device__

        def __dlpack__(self, copy=None, max_version=None):
            return x.__dlpack__(copy=copy is not False)

    put[(1,)](Wary(), 5.0)
    assert x[0] == 5


def test_the_cuda_array_interface_shares_memory(gpu):
    class Foreign:
        def __init__(self, array, **extra):
            data = array.data_ptr(), False
            self.__cuda_array_interface__ = {"shape": array.shape, "typestr": "<f4", "data": data, **extra}

    x, out = gpu.put(np.arange(8, dtype=np.float32)), gpu.put(np.zeros(8, np.float32))
    double[(1,)](Foreign(x, stream=1), Foreign(out), 8)
    assert gpu.get(out).tolist() == list(range(0, 16, 2))


@pytest.mark.parametrize(
    "cut",
    [
        lambda x: x[2:3],
        lambda x: memoryview(x[2:3]),
        lambda x: np.lib.stride_tricks.as_strided(x[2:4], (1,)),
    ],
    ids=["slice", "memoryview", "as_strided"],
)
def test_a_view_may_reach_into_its_base(cut):
    x, out = np.arange(8.0), np.zeros(8)
    double[(1,)](cut(x), out, 6)
    assert out.tolist() == [4, 6, 8, 10, 12, 14, 0, 0]
    with pytest.raises(KernelFault):
        double[(1,)](cut(x), out, 7)


def test_a_foreign_view_on_a_gpu_has_its_whole_allocation_for_storage(gpu):
    whole = gpu.put(np.zeros(1024, np.float32))
    address = whole[100:].data_ptr()
    interface = {"shape": (4,), "typestr": "<f4", "data": (address, False)}
    for view in (
        types.SimpleNamespace(__cuda_array_interface__=interface),
        types.SimpleNamespace(data_ptr=lambda: address, dtype="float32"),
    ):
        memory = eft.runtime.arrays.describe(view)
        assert memory.start <= whole.data_ptr() and memory.end >= whole.data_ptr() + 4096


def test_a_read_only_array_is_read_but_never_written():
    frozen, out = np.ones(4), np.zeros(4)
    frozen.flags.writeable = False
    double[(1,)](frozen, out, 4)
    with pytest.raises(ValueError, match="read-only array 'out'"):
        double[(1,)](out, frozen, 4)
    assert out.tolist() == [2] * 4 and frozen.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("value", "error", "words"),
    [
        (object(), TypeError, "not a object"),
        (2**64, OverflowError, "64 bits"),
        (-(2**63) - 1, OverflowError, "64 bits"),
        (np.zeros(2, np.complex64), TypeError, "complex64"),
        (np.zeros(2, ">f4"), TypeError, "big-endian"),
        (np.zeros(2, object), TypeError, "object"),
        (np.zeros(9, np.uint8)[1:].view(np.float32), ValueError, "multiple of the size"),
    ],
    ids=range(7),
)
def test_a_bad_argument_is_named(value, error, words):
    with pytest.raises(error, match=f"argument 'value' of .*put.*{words}"):
        put[(1,)](np.zeros(1), value)


def test_a_device_array_slices_without_copying(device):
    whole = device.put(np.arange(12, dtype=np.int32).reshape(4, 3))
    double[(1,)](whole[3:], whole[1:2], 3)
    assert device.get(whole).tolist() == [[0, 1, 2], [18, 20, 22], [6, 7, 8], [9, 10, 11]]
    assert eft.to_device(array.array("f", [1, 2]), device.name).numpy().tolist() == [1, 2]
