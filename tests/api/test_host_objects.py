"""The parts of the language and the runtime that programs use outside kernels."""

import pickle

import numpy
import pytest

import eft
import eft.language as tl
from eft.runtime.cache import FileCacheManager
from eft.tools.tensor_descriptor import TensorDescriptor


@pytest.mark.parametrize("name", [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)])
def test_integer_types_agree_with_numpy(name):
    dtype, facts = getattr(tl, name), numpy.iinfo(name)
    assert (dtype.get_int_min_value(), dtype.get_int_max_value()) == (facts.min, facts.max)
    assert (str(dtype), dtype.primitive_bitwidth, dtype.is_floating()) == (name, facts.bits, False)


@pytest.mark.parametrize("name", ["float16", "float32", "float64"])
def test_float_types_agree_with_numpy(name):
    dtype, facts = getattr(tl, name), numpy.finfo(name)
    assert (dtype.fp_mantissa_width, dtype.exponent_bias) == (facts.nmant, facts.maxexp - 1)
    assert (dtype.codegen_name(), dtype.primitive_bitwidth, dtype.is_int()) == (name, facts.bits, False)


def test_types_are_keys_and_survive_pickling():
    table = {tl.bfloat16: 1, tl.pointer_type(tl.bfloat16): 2}
    assert [table[key] for key in pickle.loads(pickle.dumps(list(table)))] == [1, 2]


def test_a_constexpr_acts_as_its_value():
    six = tl.constexpr(6)
    assert [(20 // six).value, (six - 8).value, bool(six > 6), "abcdefg"[six]] == [3, -2, False, "g"]


def test_size_arithmetic():
    assert [eft.cdiv(size, 4) for size in (0, 1, 4, 5)] == [0, 1, 1, 2]
    assert [eft.next_power_of_2(size) for size in (0, 1, 3, 4, 2**40 + 1)] == [0, 1, 4, 4, 2**41]


def test_a_kernel_function_called_on_the_host_says_why_it_cannot_be():
    with pytest.raises(RuntimeError, match="tl.arange can only be called inside a kernel"):
        tl.arange(0, 4)


def test_a_descriptor_counts_strides_in_elements():
    assert TensorDescriptor.from_tensor(numpy.zeros((8, 64), "f2")[::2, :32], [4, 16]).strides == [128, 1]
    with pytest.raises(ValueError, match="for each axis"):
        TensorDescriptor.from_tensor(numpy.zeros((8, 64)), [16])


def test_a_kernel_sees_a_reinterpreted_tensor_as_the_new_type():
    torch = pytest.importorskip("torch")

    @eft.jit
    def store_one(target):
        tl.store(target, 1.0)

    bits = torch.zeros(1, dtype=torch.int32)
    store_one[(1,)](eft.reinterpret(bits, tl.float32))
    assert bits.item() == 0x3F800000


def test_a_group_of_cached_files_is_found_only_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("EFT_CACHE_DIR", str(tmp_path))
    writer, reader = FileCacheManager("key"), FileCacheManager("key")
    group = {name: writer.put(name.encode(), name) for name in ("a", "b")}
    writer.put_group("both", group)
    assert reader.get_group("both") == group and FileCacheManager("other").get_file("a") is None
    next(tmp_path.rglob("b")).unlink()
    assert reader.get_group("both") is None
