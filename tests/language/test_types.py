"""Literals, promotion, operators and casts."""

import numpy as np
import pytest
from numpy import float16, float32, float64, int8, int16, int32, int64, uint8, uint32, uint64

import eft

from .harness import check, error_of, random, run

parametrize = pytest.mark.parametrize


@eft.jit
def half():
    return 0.5


# One run-time scalar of each type.
SCALARS = "\n".join(
    f"{short} = tl.full([], 1, tl.{name})"
    for short, name in dict(
        i1="int1", i8="int8", i16="int16", i32="int32", i64="int64", u8="uint8", u32="uint32", u64="uint64",
        f16="float16", bf16="bfloat16", f32="float32", f64="float64", e5="float8e5", e4="float8e4nv",
    ).items()
)  # fmt: skip

TYPES = {
    "int1": ["i1 + i1", "i1 & True", "f16 < 2", "not i1", "~i1"],
    "int8": ["i8 + i1", "i8 * 3", "-i8", "tl.where(i1, i8, 5)", "i8 >> 1", "tl.maximum(i8, 1)"],
    "int16": ["i8 + i16", "u8 + i16"],
    "int32": ["i1 + 1", "2**31 - 1", "-(2**31)", "tl.sum(i8[None])", "tl.max(u8[None])"],
    "int64": ["2**32", "-(2**31) - 1", "u32 + i64", "i64 * 2**40"],
    "uint8": ["u8 + i8", "u8 + 255"],
    "uint32": ["2**31", "i32 + u32", "tl.sum(i1[None])", "tl.cumsum(u8[None])", "tl.randint(1, i32)"],
    "uint64": ["2**63", "i64 + u64"],
    "float16": [
        *["f16 + bf16", "f16 + i64", "f16 * 2.0", "tl.where(i1, 0.5, f16)", "e5 + e4", "e5 * f16"],
        *["tl.sum(f16[None])", "tl.cumsum(f16[None])", "tl.maximum(f16, f16)", "tl.maximum(f16, 0.0)"],
        *["max(f16, 0.0)", "tl.clamp(f16, 0, 0.5)", "tl.fma(f16, 2.0, f16)", "f16 * half()"],
    ],
    "bfloat16": [
        *["bf16 + bf16", "bf16 * 2", "bf16 - 0.5", "tl.sum(bf16[None])", "tl.abs(bf16)"],
        *["tl.minimum(bf16, bf16)", "tl.cumsum(bf16[None])", "tl.max(bf16[None], 0, True)[0]"],
    ],
    "float32": [
        *["bf16 + i32", "f16 / f16", "bf16 % bf16", "f16 / 2", "i64 / i64", "i32 * 0.5", "f32 + f16", "3e38"],
        *["tl.max(f16[None])", "f32 * 1e300", "float('inf')", "tl.maximum(i8, 0.5)"],
    ],
    "float64": ["f64 + f32", "1e39", "1e-39", "i32 * 1e300", "f64 / 3"],
}


@parametrize("dtype, expression", [(dtype, each) for dtype, rows in TYPES.items() for each in rows])
def test_type_of(cpu, dtype, expression):
    code = f"{SCALARS}\nx = {expression}\ntl.store(out, x.dtype == tl.{dtype})\ntl.load(out)"
    check(cpu, code, True, scope={"half": half})


def test_a_number_is_weak_in_a_comparison_of_floats(device):
    x = float16([0.1, 0.2])
    check(device, "x == 0.1", x == float16(0.1), x=x)
    check(device, "x > 0.1", np.array([True]), x=float64([0.1000000001]))


def test_a_returned_number_stays_a_constexpr(device):
    check(device, "tl.arange(0, int(8 * half()))", np.arange(4, dtype=int32), scope={"half": half})


@parametrize(
    "code, expected",
    [
        ("tl.exp(tl.maximum(x, 0.0))", float32([1, np.e**2])),
        ("tl.maximum(x.to(tl.int32).to(tl.uint8), -1)", int32([255, 2])),
        ("tl.join(x * half(), x.to(tl.float32)).sum(1)", float32([-1.5, 3])),
        (
            "m = x * 1.0 / 1\nfor _ in range(2):\n    m = tl.maximum(x.to(tl.bfloat16), 0.0)\nm",
            float32([0, 2]),
        ),
    ],
)
def test_what_only_triton_3_6_accepts_keeps_its_meaning(device, code, expected):
    check(device, code, expected, rtol=1e-6, scope={"half": half}, x=float16([-1, 2]))


def test_a_mistake_after_such_code_is_the_one_reported(cpu, capsys):
    code = "tl.static_print('once')\ny = tl.exp(tl.maximum(x, 0.0))\nmisspelt"
    assert "'misspelt' is not defined" in error_of(cpu, code, x=float16([1]))
    assert capsys.readouterr().out == "once\n"


@parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_are_summed_in_fp32(device, dtype):
    x = float32([2048] + [1] * 511 + [-2048] + [0] * 511)
    x[256] = 2
    code = f"y = x.to(tl.{dtype})\n(tl.sum(y) + tl.cumsum(y)[1023]).to(tl.float32)"
    check(device, code, float32(1024), x=x)


def test_assignment_makes_a_number_strong(device):
    x = random(8, float16)
    check(device, "scale = 0.1\nx * scale", x.astype(float32) * float32(0.1), x=x)
    check(device, "scale: tl.constexpr = 0.1\nx * scale", x * float16(0.1), x=x)


def test_a_weak_float_is_rounded_once(device):
    x = random(8, float64)
    check(device, "x * 0.1", x * 0.1, x=x)


@parametrize("dtype", [int8, int16, int32, int64, uint8, uint32, uint64])
def test_integer_operators_wrap(device, dtype):
    a, b = random(64, dtype), random(64, dtype, 1)
    expected = (a + b) * a - (b ^ ~a) + (a | b) - (-a & b) + (a >> dtype(3)) + (b << dtype(2))
    check(device, "(a + b) * a - (b ^ ~a) + (a | b) - (-a & b) + (a >> 3) + (b << 2)", expected, a=a, b=b)


def test_division_truncates_at_run_time_and_floors_in_constexprs(device):
    a, b = int32([-7, 7, -7, 7]), int32([2, -2, -2, 2])
    check(device, "a // b", int32([-3, -3, 3, 3]), a=a, b=b)
    check(device, "a % b", np.fmod(a, b), a=a, b=b)
    check(device, "(-7 // 2) * 10 + -7 % 2", int32(-39))
    check(device, "a / b", float32(a / b), rtol=3e-7, a=a, b=b)


def test_float_remainder_is_fmod(device):
    a, b = random(64) * 100, random(64, seed=1)
    check(device, "a % b", np.fmod(a, b), a=a, b=b)


def test_right_shift_follows_the_left_operand(device):
    check(device, "a >> b", int32([-4]).view(uint32), a=int32([-8]), b=uint32([1]))
    check(device, "a >> b", uint32([2**30]), a=uint32([2**31]), b=int32([1]))


@parametrize("operator", ["<", "<=", ">", ">=", "==", "!="])
def test_comparisons_with_nan(device, operator):
    a, b = float32([0, 1, np.nan, -np.inf])[:, None], float32([0, 2, np.nan, -np.inf])[None, :]
    check(device, f"a {operator} b", eval(f"a {operator} b"), a=a, b=b)


def test_extremes_skip_nan_unless_asked(device):
    a, b = float32([np.nan, 1, np.nan, 3]), float32([2, np.nan, np.nan, 4])
    check(device, "tl.maximum(a, b)", np.fmax(a, b), a=a, b=b)
    check(device, "min(a, b)", np.fmin(a, b), a=a, b=b)
    check(device, "tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)", np.minimum(a, b), a=a, b=b)
    check(device, "tl.clamp(a, 1.5, 2.5)", float32([1.5, 1.5, 1.5, 2.5]), a=a)


def test_negation_flips_the_sign_of_a_zero(device):
    assert np.signbit(run(device, "-x", float32([0, 0]), x=float32([0, -0.0]))).tolist() == [True, False]


def test_where_discards_an_infinity(device):
    x = float32([1, 1000])
    check(device, "tl.where(x < 20, tl.exp(x), x)", float32([np.e, 1000]), rtol=1e-6, x=x)


@parametrize(
    "code, x, expected",
    [
        ("x.to(tl.int32)", float32([-1.9, 1.9]), int32([-1, 1])),
        ("x.to(tl.int1)", float32([0, 0.5]), np.array([False, True])),
        ("x.to(tl.int1)", int32([256, 0]), np.array([True, False])),
        ("x.to(tl.int32)", np.array([True, False]), int32([1, 0])),
        ("x.to(tl.int64)", uint32([2**31, 1]), int64([2**31, 1])),
        ("x.to(tl.bfloat16).to(tl.float32)", float32([1.007, 1.00390625]), float32([1.0078125, 1])),
        ("x.to(tl.float8e4nv).to(tl.float32)", float32([1000, -1.06]), float32([448, -1])),
        ("x.to(tl.float16, fp_downcast_rounding='rtz')", float32([1.0009, -1.0009]), float16([1, -1])),
        ("x.to(tl.float32, fp_downcast_rounding='rtz')", float32([1.5, 2]), float32([1.5, 2])),
        ("tl.cast(x, tl.int32, bitcast=True)", float32([1, -2]), float32([1, -2]).view(int32)),
        ("tl.load(x_ptr.to(tl.pointer_type(tl.int32)))", float32([1, 0]), float32(1).view(int32)),
        ("tl.load((x_ptr.to(tl.int64) + 4).to(x_ptr.dtype))", float32([1, 7]), float32(7)),
    ],
)
def test_casts(device, code, x, expected):
    check(device, code, expected, x=x)


@parametrize(
    "argument, expected",
    [(5, int32(5)), (2**31, int64(2**31)), (2**63, uint64(2**63)), (0.1, float32(0.1)), (True, np.True_)],
)
def test_arguments(device, argument, expected):
    check(device, "x", expected, x=argument)


def test_an_argument_of_one_is_a_constexpr_with_methods(device):
    check(device, "tl.arange(0, n) + n.to(tl.int64)", int64([1]), n=1)


def test_tuple_and_none_arguments(device):
    check(device, "t[0] * t[1][0] if z is None else z.missing", float32(7.5), t=(3, (2.5,)), z=None)


@parametrize(
    "claim",
    [
        "x.dtype.is_fp16() and x.dtype.is_floating() and not x.dtype.is_int() and not x.dtype.is_fp8()",
        "x_ptr.dtype.is_ptr() and x_ptr.dtype.element_ty is tl.float16 and x_ptr.type.element_ty == x.dtype",
        "x.type.is_block() and x.type.scalar == tl.float16 and x.type.shape == x.shape == (2, 4)",
        "x.numel == 8 and x.shape[-1].value == 4 and len(x.shape) == 2 and x.T.shape == [4, 2]",
        "x.dtype.primitive_bitwidth == 16 and x.dtype.fp_mantissa_width == 10",
        "x.dtype.exponent_bias == 15 and x.dtype.itemsize == 2",
        "tl.int8.get_int_min_value() == -128 and tl.uint64.get_int_max_value() == 2**64 - 1",
        "tl.core.get_int_dtype(16, signed=False) == tl.uint16 and tl.standard._log2(64) == 6",
        "isinstance(x, tl.tensor) and not isinstance(x, tl.tensor_descriptor)",
        "isinstance(3, tl.constexpr) and isinstance(x.shape, tuple) and isinstance(x.dtype, tl.dtype)",
        "hasattr(tl, 'gather') and not hasattr(tl, 'scatter') and getattr(tl, 'scatter', 3) == 3",
        "x.dtype != tl.float8e4b8 and str(x.dtype) == 'fp16' and f'{x}' == 'fp16[2, 4]'",
    ],
)
def test_what_types_know(cpu, claim):
    check(cpu, claim, True, x=random((2, 4), float16))


@parametrize(
    "expression",
    [
        "2**10 - 3 * 4 % 5 + (7 >> 1 | 8) - ~3",
        "-(2**2) + 0x1F + 0b11 + 1_000",
        "int(7.9 // 2 + -7.5 % 2 * 4 + 1e2)",
        "max(3, 9, 4) - min((5, 2)) + abs(-6) + len((1, 2) * 3)",
        "sum([i * j for i, j in zip(range(4), (5, 6, 7)) if i != 1])",
        "(1, 2, 3, 4)[::-1][1:][0] + (0 or 5) + (3 and 4)",
        "int(1 < 2 < 3) + int('b' in ('a', 'b')) + int(all([1, 0])) + int(any([0, 2]))",
        "len('a-b-c'.replace('-', ' ').split()) + int('silu'.startswith('si')) + (37).bit_length()",
    ],
)
def test_constexprs_follow_python(cpu, expression):
    check(cpu, expression, int32(eval(expression)))


def test_cumprod_widens_narrow_integers(device):
    x = np.full(4, 10, int8)
    check(device, "tl.cumprod(x, 0)", x.cumprod(dtype=int32), x=x)
    check(device, "tl.cumprod(x, 0, dtype=tl.int8)", x.cumprod(dtype=int8), x=x)


def test_cdiv_of_constants_is_a_constant(device):
    check(device, "tl.arange(0, tl.cdiv(100, 32)) + tl.cdiv(3, 2).to(tl.int64)", np.arange(2, 6))


def test_limits_of_torchs_dtypes_are_constants(cpu):
    torch = pytest.importorskip("torch")
    code = "tl.full([], torch.finfo(torch.float16).max + torch.iinfo(torch.int8).min, tl.float32)"
    check(cpu, code, float32(65504 - 128), scope={"torch": torch})
