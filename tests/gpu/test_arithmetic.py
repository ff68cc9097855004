"""Every element-wise operation and cast, in every dtype. A kernel stores a row for each operation."""

import numpy as np
import pytest

import eft
import eft.language as tl

from .formats import FLOATS, FP8, INTEGERS, decode, epsilon, rounded, storage
from .harness import apply_libdevice, assert_equal, assert_within, count_instructions, name

parametrize = pytest.mark.parametrize
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
N = 512


@eft.jit
def store_rows(out, rows, N: tl.constexpr):
    for row in tl.static_range(len(rows)):
        tl.store(out + row * N + tl.arange(0, N), rows[row])


@eft.jit
def apply(xs, ys, out, operations: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    store_rows(out, operations(tl.load(xs + i), tl.load(ys + i)), N)


def evaluate(memory, operations, x, y, dtype, expected, result=None):
    """Pairs each row that `operations` gives with the entry of `expected` in the same place."""
    out = memory.empty((len(expected), N), result or dtype)
    apply[(1,)](memory.put(x, dtype), memory.put(y, dtype), out, operations, N)
    return zip(expected, memory.get(out), expected.values())


def assert_rows(rows, relative=0.0, absolute=0.0):
    for operation, actual, expected in rows:
        print(operation)  # Shown on failure.
        if relative or absolute:
            assert_within(actual, expected, relative * abs(expected) + absolute)
        else:
            assert_equal(actual, expected)


def operands(memory, dtype):
    """Every pair of edge cases, then random numbers."""
    if dtype.is_floating():
        edges = np.array([0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, np.inf, -np.inf, np.nan])
    else:
        limits = np.iinfo(storage(dtype))
        edges = np.array([0, 1, 2, 7, limits.max, limits.max - 1, limits.min, limits.min + 1], storage(dtype))
        edges = np.concatenate([edges, ~edges[:4]])
    x, y = memory.random(N, dtype), memory.random(N, dtype)
    x[: edges.size**2], y[: edges.size**2] = np.repeat(edges, edges.size), np.tile(edges, edges.size)
    return x, y


def truncating_division(x, y):
    remainder = np.fmod(x, y)
    return (x - remainder) // y, remainder


@eft.jit
def integer_operations(x, y):
    return x + y, x - y, x * y, x & y, x | y, x ^ y, ~x, -x, tl.abs(x), tl.minimum(x, y), tl.maximum(x, y)


@parametrize("dtype", INTEGERS, ids=name)
def test_integer_arithmetic_wraps(memory, dtype):
    x, y = operands(memory, dtype)
    expected = {"+": x + y, "-": x - y, "*": x * y, "&": x & y, "|": x | y, "^": x ^ y, "~": ~x, "negate": -x}
    expected.update(abs=abs(x), minimum=np.minimum(x, y), maximum=np.maximum(x, y))
    assert_rows(evaluate(memory, integer_operations, x, y, dtype, expected))


@eft.jit
def divisions(x, y):
    return x // y, x % y, x // 8, x % 8, x // 7, x % 7


@parametrize("dtype", INTEGERS, ids=name)
def test_integer_division_truncates(memory, dtype):
    x, y = operands(memory, dtype)
    y[N // 2 :] >>= dtype.primitive_bitwidth - 5
    y[(y == 0) | ((y == ~y.dtype.type(0)) & (x == np.iinfo(x.dtype).min))] = 3
    expected = {}
    for label, divisor in [("y", y), ("8", x.dtype.type(8)), ("7", x.dtype.type(7))]:
        expected[f"// {label}"], expected[f"% {label}"] = truncating_division(x, divisor)
    assert_rows(evaluate(memory, divisions, x, y, dtype, expected))


@eft.jit
def shifts(x, y):
    return x << y, x >> y, x << 3, x >> 3, (x << 3) >> 3, (x + x) >> 1


@parametrize("dtype", INTEGERS, ids=name)
def test_shifts(memory, dtype):
    x, _ = operands(memory, dtype)
    y = (np.arange(N) % (dtype.primitive_bitwidth + 2)).astype(x.dtype)
    expected = {"<<": x << y, ">>": x >> y, "<< 3": x << 3, ">> 3": x >> 3}
    expected.update({"bits that << drops stay lost": (x << 3) >> 3, "so do carries": (x + x) >> 1})
    assert_rows(evaluate(memory, shifts, x, y, dtype, expected))


@eft.jit
def high_product(x, y):
    return (tl.umulhi(x, y),)


@parametrize("dtype", [tl.uint32, tl.uint64], ids=name)
def test_high_product(memory, dtype):
    x, y = operands(memory, dtype)
    high = (x.astype(object) * y.astype(object) >> dtype.primitive_bitwidth).astype(x.dtype)
    assert_rows(evaluate(memory, high_product, x, y, dtype, {"umulhi": high}))


@eft.jit
def comparisons(x, y):
    return x < y, x <= y, x > y, x >= y, x == y, x != y, x + y < x


@parametrize("dtype", INTEGERS + FLOATS, ids=name)
def test_comparisons(memory, dtype):
    x, y = operands(memory, dtype)
    expected = {"<": x < y, "<=": x <= y, ">": x > y, ">=": x >= y, "==": x == y, "!=": x != y}
    expected["of a sum"] = rounded(x + y, dtype) < x
    assert_rows(evaluate(memory, comparisons, x, y, dtype, expected, tl.int1))


@eft.jit
def logic(x, y):
    return x & y, x | y, x ^ y, ~x, x == y, x != y, x < y, x <= y, x + y, x * y, tl.where(x, y, ~y)


def test_booleans(memory):
    x, y = memory.random(N, tl.int1), memory.random(N, tl.int1)
    expected = {"&": x & y, "|": x | y, "^": x ^ y, "~": ~x, "==": x == y, "!=": x != y, "<": x < y}
    expected.update({"<=": x <= y, "+": x ^ y, "*": x & y, "where": x == y})
    assert_rows(evaluate(memory, logic, x, y, tl.int1, expected))


@eft.jit
def selections(x, y):
    i = tl.arange(0, x.shape[0])
    return tl.where(i % 3 == 0, x, y), tl.where(tl.program_id(0) == 0, y, x)


@parametrize("dtype", [tl.int8, tl.uint16, tl.int32, tl.uint64, *FLOATS, *FP8], ids=name)
def test_where(memory, dtype):
    x, y = memory.random(N, dtype), memory.random(N, dtype)
    expected = {"by element": np.where(np.arange(N) % 3 == 0, x, y), "by a scalar": y}
    assert_rows(evaluate(memory, selections, x, y, dtype, expected))


@eft.jit
def float_operations(x, y):
    low, high = tl.minimum(x, y, tl.PropagateNan.ALL), tl.maximum(x, y, tl.PropagateNan.ALL)
    return x + y, x - y, x * y, -x, tl.abs(x), x % y, tl.minimum(x, y), tl.maximum(x, y), low, high, x * 0.5


@parametrize("dtype", FLOATS, ids=name)
def test_float_arithmetic_is_correctly_rounded(memory, dtype):
    x, y = operands(memory, dtype)
    x[-64:] = rounded(x[-64:] * 4096, dtype)
    expected = {"+": x + y, "-": x - y, "*": x * y, "negate": -x, "abs": abs(x), "%": np.fmod(x, y)}
    expected.update(
        fmin=np.fmin(x, y), fmax=np.fmax(x, y), minimum=np.minimum(x, y), maximum=np.maximum(x, y)
    )
    expected["by a constant"] = x * 0.5
    expected = {operation: rounded(values, dtype) for operation, values in expected.items()}
    assert_rows(evaluate(memory, float_operations, x, y, dtype, expected))


@eft.jit
def inexact_operations(x, y):
    return x / y, x / 3.0, tl.fma(x, x, tl.abs(y))


@parametrize("dtype", FLOATS, ids=name)
def test_division_and_fma(memory, dtype):
    x, y = operands(memory, dtype)
    expected = {"/": x / y, "/ 3": x / 3, "fma": x * x + abs(y)}
    assert_rows(evaluate(memory, inexact_operations, x, y, dtype, expected), 2.5 * epsilon(dtype))


@eft.jit
def exact_functions(x, y):
    return tl.div_rn(x, y), tl.sqrt_rn(x), tl.floor(x), tl.ceil(x), tl.fma(x, y, -(x * y))


def test_exact_functions(memory):
    x, y = operands(memory, tl.float32)
    expected = {"div_rn": x / y, "sqrt_rn": np.sqrt(x), "floor": np.floor(x), "ceil": np.ceil(x)}
    expected["fma rounds once"] = x * y - rounded(x * y, tl.float32)
    expected = {operation: rounded(values, tl.float32) for operation, values in expected.items()}
    assert_rows(evaluate(memory, exact_functions, x, y, tl.float32, expected))


@eft.jit
def functions(x, y):
    powers = tl.exp(x), tl.exp2(x), tl.sigmoid(x), tl.sqrt(y), tl.rsqrt(y)
    return powers + (tl.log(y), tl.log2(y), tl.sin(x), tl.cos(x), tl.floor(x), tl.ceil(x))


@parametrize("dtype", [tl.float32, tl.float64], ids=name)
def test_functions(memory, dtype):
    x, y = operands(memory, dtype)
    y[-256:] = abs(y[-256:])
    expected = {"exp": np.exp(x), "exp2": np.exp2(x), "sigmoid": 1 / (1 + np.exp(-x)), "sqrt": np.sqrt(y)}
    expected.update(rsqrt=1 / np.sqrt(y), log=np.log(y), log2=np.log2(y), sin=np.sin(x), cos=np.cos(x))
    expected.update(floor=np.floor(x), ceil=np.ceil(x))
    assert_rows(evaluate(memory, functions, x, y, dtype, expected), 8 * epsilon(dtype), epsilon(dtype))


@eft.jit
def cast(source, target, ROUNDING: tl.constexpr, N: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(target + i, tl.load(source + i).to(target.dtype.element_ty, fp_downcast_rounding=ROUNDING))


def run_cast(memory, x, source, target, rounding=None, block=N):
    out = memory.empty(x.size, target)
    cast[(x.size // block,)](memory.put(x, source), out, rounding, block)
    return memory.get(out)


def numbers_to_cast(memory, source, target):
    if source == tl.int1:
        return memory.random(N, source)
    if source in FP8:
        x = decode(np.arange(N).astype(np.uint8), source)
        x[np.isinf(x)] = 0
    else:
        x, _ = operands(memory, source)
    if source in INTEGERS:
        x[N // 2 :] >>= (np.arange(N // 2) % source.primitive_bitwidth).astype(x.dtype)
        # float64 could not serve as the reference for rounding these twice.
        return x >> 11 if source.primitive_bitwidth == 64 and target in FLOATS[:3] + FP8 else x
    if source in FLOATS:
        x[N // 2 :] *= 2.0 ** memory.rng.integers(-26, 20, N // 2)
        x[128:192] = 1 + np.arange(64) % 4 * 2.0 ** -(np.arange(64) // 4)  # Ties, in each narrow format.
    if target in INTEGERS:  # Only numbers that fit.
        limits = np.iinfo(storage(target))
        x = rounded(x, source)
        x = np.where((x >= limits.min) & (x <= limits.max), x, 1.5)
    return rounded(x, source)


ALL_TYPES = [tl.int1, *INTEGERS, *FLOATS]
CASTS = [(a, b) for a in ALL_TYPES for b in ALL_TYPES if a != b]
CASTS += [pair for a in FP8 for b in FLOATS for pair in [(a, b), (b, a)]]


@parametrize("source, target", CASTS, ids=name)
def test_cast(memory, source, target):
    x = numbers_to_cast(memory, source, target)
    through_fp32 = target.is_floating() and target.primitive_bitwidth < 32
    expected = rounded(rounded(x, tl.float32) if through_fp32 else x, target)
    assert_equal(run_cast(memory, x, source, target), expected)


@parametrize("target", FLOATS[:3], ids=name)
@parametrize("source", [tl.int8, tl.uint8], ids=name)
@parametrize("block", [64, N])
def test_every_byte_widens_exactly(memory, source, target, block):
    x = (np.arange(N) * 37 + np.arange(N) // 256).astype(storage(source))
    assert_equal(run_cast(memory, x, source, target, block=block), x.astype(float))


@parametrize("target", [tl.float16, tl.bfloat16, *FP8], ids=name)
def test_narrowing_one_element_a_thread(memory, target):
    x = numbers_to_cast(memory, tl.float32, target)
    assert_equal(run_cast(memory, x, tl.float32, target, block=64), rounded(x, target))


@parametrize("target", [tl.float16, tl.bfloat16, tl.float8e5], ids=name)
def test_narrowing_toward_zero(memory, target):
    x = memory.random(N)
    assert_equal(run_cast(memory, x, tl.float32, target, "rtz"), rounded(x, target, np.trunc))


@parametrize("source", FLOATS, ids=name)
@parametrize("target", [tl.int32, tl.uint32, tl.int64, tl.uint64], ids=name)
def test_float_to_integer_saturates(memory, source, target):
    limits = np.iinfo(storage(target))
    x = np.resize([np.inf, -np.inf, np.nan, 1e30, -1e30, -0.75], N)
    expected = np.array([limits.max, limits.min, 0, limits.max, limits.min, 0], storage(target))
    assert_equal(run_cast(memory, x, source, target), np.resize(expected, N))


@eft.jit
def flip_sign_bit(source, target, BITS: tl.constexpr, N: tl.constexpr):
    x = tl.load(source + tl.arange(0, N))
    sign = tl.full([N], 1, BITS) << (BITS.primitive_bitwidth - 1)
    tl.store(target + tl.arange(0, N), (x.to(BITS, bitcast=True) ^ sign).to(x.dtype, bitcast=True))


@parametrize("dtype", FLOATS + FP8, ids=name)
@parametrize("signed", [False, True])
def test_bitcast(memory, dtype, signed):
    x, out = memory.random(N, dtype), memory.empty(N, dtype)
    flip_sign_bit[(1,)](memory.put(x, dtype), out, tl.core.get_int_dtype(dtype.primitive_bitwidth, signed), N)
    assert_equal(memory.get(out), -x)


@eft.jit
def divide(x, y, quotients, remainders, DIVISOR: tl.constexpr):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    a = tl.load(x + i)
    b = tl.load(y + i) if DIVISOR is None else tl.full([256], DIVISOR, a.dtype)
    tl.store(quotients + i, a // b)
    tl.store(remainders + i, a % b)


@parametrize("divisor", [None, 1, 7, 64, 2**62 + 1])
@parametrize("dtype", [tl.int64, tl.uint64], ids=name)
def test_wide_division_at_every_magnitude(memory, dtype, divisor):
    a, b = (
        memory.random(4096, dtype) >> memory.rng.integers(0, 64, 4096).astype(storage(dtype)) for _ in "ab"
    )
    b[:64] = (np.uint64(1) << np.arange(64, dtype=np.uint64)).astype(b.dtype)
    b = np.where(b == 0, b.dtype.type(3), b) if divisor is None else np.full_like(b, divisor)
    a[::4], a[1::8] = np.iinfo(a.dtype).max, (a - np.fmod(a, b))[1::8]
    quotients, remainders = memory.empty(4096, dtype), memory.empty(4096, dtype)
    divide[(16,)](memory.put(a, dtype), memory.put(b, dtype), quotients, remainders, divisor)
    assert_equal(memory.get(remainders), np.fmod(a, b))
    assert_equal(memory.get(quotients), (a - np.fmod(a, b)) // b)


@eft.jit
def divide_by_each(x, quotients, remainders, DIVISORS: tl.constexpr):
    for row in tl.static_range(len(DIVISORS)):
        i = row * 256 + tl.arange(0, 256)
        a = tl.load(x + i)
        b = tl.full([256], DIVISORS[row], a.dtype)
        tl.store(quotients + i, a // b)
        tl.store(remainders + i, a % b)


@parametrize("dtype", [tl.int8, tl.uint8, tl.int16, tl.uint16, tl.int32, tl.uint32], ids=name)
def test_division_by_constants(memory, dtype):
    """A reciprocal errs first beside the largest multiples of its divisor."""
    limits = np.iinfo(storage(dtype))
    divisors = {2**bits + step for bits in (1, 2, 3, 6, 7, 15, 16, 30, 31) for step in (-1, 0, 1)}
    divisors |= {-8, -7, 6, 10, 641, 10**9, limits.min, limits.max - 1, limits.max}
    divisors = tuple(sorted(d for d in divisors if d and limits.min <= d <= limits.max))
    b = np.array(divisors)[:, None]
    a = memory.rng.integers(limits.min, limits.max, (len(b), 256))
    a[:, :3] = limits.min, limits.max, 0
    a[:, 3:128] = np.hstack([a[:, :25] - np.fmod(a[:, :25], b) + step for step in range(-2, 3)])
    a = a.clip(limits.min, limits.max)
    quotients, remainders = memory.empty(a.shape, dtype), memory.empty(a.shape, dtype)
    divide_by_each[(1,)](memory.put(a, dtype), quotients, remainders, divisors)
    assert_equal(memory.get(remainders), np.fmod(a, b))
    assert_equal(memory.get(quotients), (a - np.fmod(a, b)) // b)


@eft.jit
def divide_positions(quotients, remainders, START: tl.constexpr, DIVISOR: tl.constexpr):
    i = tl.arange(0, 512)
    tl.store(quotients + i, (i + START) // DIVISOR)
    tl.store(remainders + i, (i + START) % DIVISOR)


@parametrize("start", [0, 5, -100, 2**30 - 1, 2**31 - 100])
@parametrize("divisor", [8, 7, -8])
def test_division_of_positions(memory, start, divisor):
    quotients, remainders = memory.empty(512, tl.int32), memory.empty(512, tl.int32)
    divide_positions[(1,)](quotients, remainders, start, divisor)
    a = (np.arange(512) + start).astype(np.int32).astype(np.int64)
    assert_equal(memory.get(remainders), np.fmod(a, divisor))
    assert_equal(memory.get(quotients), (a - np.fmod(a, divisor)) // divisor)


@eft.jit
def square_less_one(source, target):
    i = tl.arange(0, 256)
    x = tl.load(source + i)
    square = x * x
    tl.store(target + i, square - 1)
    tl.store(target + 256 + i, 1 - square)
    tl.store(target + 512 + i, square)


@parametrize("dtype", FLOATS, ids=name)
def test_fusion_can_be_forbidden(memory, dtype):
    """(1 + e)^2 rounds to 1 + 2e when e is this small, so only a fused sum keeps e^2."""
    e = 4 * epsilon(dtype)
    source, target = memory.put(np.full(256, 1 + e), dtype), memory.empty((3, 256), dtype)
    square_less_one[(1,)](source, target, enable_fp_fusion=False)
    assert_equal(memory.get(target).T, np.tile([2 * e, -2 * e, 1 + 2 * e], (256, 1)))
    if memory.device.is_gpu and dtype.primitive_bitwidth == 16:
        square_less_one[(1,)](source, target)
        assert_equal(memory.get(target)[:2].T, np.tile([2 * e + e * e, -2 * e - e * e], (256, 1)))


@eft.jit
def divide_rows(source, divisors, out):
    row = tl.program_id(0)
    at = row * 512 + tl.arange(0, 512)
    tl.store(out + at, tl.load(source + at) / tl.load(divisors + row))


def test_a_shared_divisor_of_any_size(memory):
    sizes = [0, 1e-44, 1e-39, 2.0**-126, 1e-20, 3, 1e20, 2.0**126, 1e38, 3.4e38, np.inf, np.nan]
    divisors = np.float32([*sizes, *np.negative(sizes)])
    with np.errstate(all="ignore"):
        x = np.float32(memory.random((len(divisors), 512)) * 10.0 ** memory.rng.integers(-44, 38, 512))
        x[:, :3] = 0, np.inf, np.nan
        expected = x / divisors[:, None]
        out = memory.empty(x.shape)
        divide_rows[(len(divisors),)](memory.put(x), memory.put(divisors), out)
        assert_within(memory.get(out), expected, 2 * np.spacing(abs(expected)))


@eft.jit
def wide_but_small(source, out, DIVISOR: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    x = tl.load(source + i).to(tl.int64)
    code = tl.where(x < 0, tl.full([N], -3, tl.int64), (i % 5).to(tl.int64))
    tl.store(out + i, x // DIVISOR)
    tl.store(out + N + i, x % DIVISOR)
    tl.store(
        out + 2 * N + i, (x < DIVISOR) + 2 * (x + 1 > x) + 4 * (code == 2) + 8 * (code < 5) + 16 * (code != 9)
    )
    tl.store(out + 3 * N + i, (x > 0) < (code == 2))


@parametrize("divisor", [-1, 1, 7, 64, 2**31 - 1, 2**31, 2**40])
def test_int64_that_fits_32_bits_keeps_its_meaning(memory, divisor):
    x, out = memory.random(256, tl.int32), memory.empty((4, 256), tl.int64)
    x[:4] = -(2**31), 2**31 - 1, 0, -1
    wide_but_small[(1,)](memory.put(x, tl.int32), out, divisor, 256)
    x = x.astype(np.int64)
    is_two = (x >= 0) & (np.arange(256) % 5 == 2)
    rest = np.fmod(x, divisor)
    expected = [(x - rest) // divisor, rest, (x < divisor) + 4 * is_two + 26, (x > 0) < is_two]
    assert_equal(memory.get(out), np.stack(expected))


@eft.jit
def divide_magnitudes(source, out, DIVISOR: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    x = tl.load(source + i) & 0x7FFFFFFF
    tl.store(out + i, x // DIVISOR)
    tl.store(out + N + i, x % DIVISOR)


@parametrize("divisor", [2, 3, 7, 56, 641, 3584, 2**30 + 1, 2**31 - 1])
def test_dividing_what_is_not_negative(memory, divisor):
    x, out = memory.random(256, tl.int32) & 0x7FFFFFFF, memory.empty((2, 256), tl.int32)
    last_multiple = (2**31 - 1) // divisor * divisor
    x[:5] = 0, divisor - 1, last_multiple - 1, last_multiple, 2**31 - 1
    divide_magnitudes[(1,)](memory.put(x, tl.int32), out, divisor, 256)
    assert_equal(memory.get(out), np.stack(np.divmod(x, divisor)))


@eft.jit
def divide_integer_rows(source, divisors, out, N: tl.constexpr):
    i, row = tl.arange(0, N), tl.program_id(0)
    x, divisor = tl.load(source + row * N + i) & 0x7FFFFFFF, tl.load(divisors + row)
    tl.store(out + 2 * row * N + i, x // divisor)
    tl.store(out + (2 * row + 1) * N + i, x % divisor)


def test_a_thread_divides_once_by_a_divisor_that_its_elements_share(memory, launched):
    sizes = np.array([1, 2, 3, 7, 49, 641, 65535, 65537, 2**30 - 1, 2**30, 2**30 + 1, 2**31 - 1])
    divisors = np.array([*sizes, *-sizes, -(2**31)])[:, None]
    x = memory.random((len(divisors), 256), tl.int32) & 0x7FFFFFFF
    last_multiple = (2**31 - 1) // abs(divisors) * abs(divisors)
    x[:, :3] = np.hstack([abs(divisors) - 1, abs(last_multiple - 1), last_multiple])
    x[:, 3:5] = 0, 2**31 - 1
    out = memory.empty((len(x), 2, 256), tl.int32)
    divide_integer_rows[(len(x),)](
        memory.put(x, tl.int32), memory.put(divisors, tl.int32), out, 256, num_warps=1
    )
    quotients, remainders = np.divmod(x, abs(divisors))
    assert_equal(memory.get(out), np.stack([quotients * np.sign(divisors), remainders], 1))
    if memory.device.is_gpu:
        assert count_instructions(launched, "\tdiv.") == 1


@eft.jit
def extrema_by_products(x, y):
    return x * (x <= y) + y * (y < x), x * (x >= y) + y * (y > x), x * (x > 0), x * (x <= 0)


@parametrize("dtype", [tl.int8, tl.int32, tl.uint32, tl.int64], ids=name)
def test_extrema_that_are_spelled_as_products(memory, dtype):
    x, y = operands(memory, dtype)
    expected = {"minimum": np.minimum(x, y), "maximum": np.maximum(x, y)}
    expected.update(positive=np.maximum(x, 0), negative=np.minimum(x, 0))
    assert_rows(evaluate(memory, extrema_by_products, x, y, dtype, expected))


@eft.jit
def unravel(source, out, start, DIVISOR: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    index = start + at
    tl.store(out + at, tl.load(source + 2048 + index // DIVISOR) * (index % DIVISOR))
    tl.store(out + 2048 + at, tl.load(source + 2048 + index % DIVISOR) * (index // DIVISOR))


@parametrize("start", [0, 48, 3, -1024])
@parametrize("divisor", [6, 49, 56, 768])
def test_neighbours_share_a_division_only_where_no_multiple_parts_them(memory, start, divisor):
    source = memory.small(4096, 100)
    out = memory.empty((2, 2048), tl.int32)
    unravel[(2,)](memory.put(source, tl.int32), out, start, divisor)
    index = start + np.arange(2048)
    rest = np.fmod(index, divisor)
    quotient = (index - rest) // divisor
    assert_equal(memory.get(out), [source[2048 + quotient] * rest, source[2048 + rest] * quotient])


@eft.jit
def divide_by_counts(source, counts, out, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(out + at, tl.load(source + at) / tl.load(counts + at))


@parametrize("dtype", [tl.int32, tl.uint64], ids=name)
def test_dividing_floats_by_integers_of_any_size(memory, dtype):
    x = memory.random(N)
    counts = memory.random(N, dtype) >> (np.arange(N) % dtype.primitive_bitwidth).astype(storage(dtype))
    x[:3], counts[:3] = [0, 1, -(2.0**-140)], 0
    out = memory.empty(N)
    divide_by_counts[(1,)](memory.put(x), memory.put(counts, dtype), out, N)
    with np.errstate(divide="ignore", invalid="ignore"):
        expected = x.astype(np.float64) / counts.astype(np.float32)
    assert_within(memory.get(out), expected, 2 * epsilon(tl.float32) * abs(expected))


@parametrize("function", ["lgamma", "j0", "y1", "cyl_bessel_i0", "erfcinv", "rcp_rz", "sqrt_ru"])
def test_functions_of_fp32_need_no_fp64(memory, launched, function):
    apply_libdevice[(1,)](memory.put(np.full(128, 0.5)), memory.empty(128), function, 128)
    if memory.device.is_gpu:
        assert count_instructions(launched, ".f64") == 0
